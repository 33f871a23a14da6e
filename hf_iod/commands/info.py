"""`info`: what a model holds."""

from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.hub.loading import open_history
from hf_iod.hub.records import class_records, describe_revisions
from hf_iod.inference.options import RevisionOptions


def info(model: PathLike, **options: Any) -> dict[str, Any]:
    """The model's `classes` and `revisions`, its base, its latest scores and its size."""
    history = open_history(model, RevisionOptions.parse(options).revision)
    manifest, records = history.manifest, class_records(history.manifest)
    return {
        "classes": manifest.classes,
        "revisions": manifest.revisions,
        "fingerprint": manifest.fingerprint(),
        "method": manifest.method,
        "base": manifest.base.id,
        "base_classes": manifest.kept_base_classes,
        "image_size": max(framing.image_size for framing in manifest.framings),
        "framings": {
            name: manifest.framing_of(columns[-1]).model_dump(include={"image_size", "tile"})
            for name, columns in manifest.state().columns.items()
        },
        "thresholds": manifest.state().thresholds,
        "teacher": manifest.settings.get("teacher"),
        "bytes": sum(map(len, history.weights.values())),
        "changes": describe_revisions(manifest),
        "trained_in": {record.name: record.revision for record in records},
        "scores": {
            record.name: score._asdict()
            for record in records
            if (score := record.latest or record.when_learned)
        },
    }
