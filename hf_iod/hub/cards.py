"""A revision's model card, written from its manifest."""

import re
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from hf_iod.hub.bundled import bundled
from hf_iod.hub.manifest import Manifest
from hf_iod.hub.records import (
    Score,
    class_records,
    describe_revisions,
    has_lora,
    measured_forgetting,
)

TEMPLATES = bundled("model_cards")
_FIGURES = {
    "map50": "mAP50",
    "map": "COCO AP",
    "u_recall": "U-Recall",
    "unknown_ap": "Unknown AP50",
}
_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~$@\#] | ^[-+]
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word, an underscore is plain
    | &(?=\#?\w+;)                # a character reference
    | :(?=//) | (?<=www)\.        # a link
    """,
    re.VERBOSE | re.IGNORECASE,
)


def escape(text: object) -> str:
    """Text that stays text in Markdown: a backslash goes before whatever would be markup."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def render_card(manifest: Manifest, repo_id: str | None) -> str:
    latest = manifest.tasks[-1]
    on_hub = manifest.base.commit is not None
    card = ModelCard.from_template(
        _metadata(manifest, repo_id),
        template_path=str(TEMPLATES / "template.md"),
        title=escape(repo_id or f"An hf-iod {manifest.method} detector"),
        source=repo_id or "path/to/this/folder",
        revision=manifest.revisions[-1],
        method=manifest.method,
        has_lora=has_lora(manifest),
        method_card=_method_card(manifest.method),
        base=f"`{manifest.base.id}` at commit `{manifest.base.commit}`"
        if on_hub
        else "a local base",
        base_classes=len(manifest.kept_base_classes),
        tasks=[
            (name, escape(changes), task.train_images or "")
            for (name, changes), task in zip(
                describe_revisions(manifest).items(), manifest.tasks, strict=True
            )
        ],
        held_out=escape(latest.held_out),
        metrics=latest.metrics,
        figures=_figures(manifest),
        classes=[
            (escape(name), revision, *map(_score_in_words, scores))
            for name, revision, *scores in class_records(manifest)
        ],
        forgetting=measured_forgetting(manifest),
        settings={k: escape(v) for k, v in latest.options.items() if v is not None}
        | {"image_size": ", ".join(dict.fromkeys(str(f.image_size) for f in manifest.framings))},
        notes=map(escape, latest.notes),
    )
    return str(card)


def _score_in_words(score: Score | None) -> str:
    if score is None:
        return "not measured"
    counts = f" ({score.objects} objects, {score.images} images)" if score.objects else ""
    return f"{score.ap50:.1f}{counts}"


def _figures(manifest: Manifest) -> dict[str, Any]:
    metrics = manifest.tasks[-1].metrics or {}
    return {label: metrics[key] for key, label in _FIGURES.items() if metrics.get(key) is not None}


def _method_card(method: str) -> str:
    text = (TEMPLATES / f"{method}.md").read_text(encoding="utf-8")
    return re.sub(r"^#", "##", text, flags=re.MULTILINE)


def _metadata(manifest: Manifest, repo_id: str | None) -> ModelCardData:
    images = (manifest.tasks[-1].metrics or {}).get("images")
    results = [
        EvalResult(
            task_type="object-detection",
            dataset_type="custom",
            dataset_name=f"{images or 'The'} held-out images of {manifest.revisions[-1]}",
            metric_type=label.lower().replace(" ", "-"),
            metric_name=label,
            metric_value=round(value, 2),
        )
        for label, value in _figures(manifest).items()
    ]
    on_hub = manifest.base.commit is not None
    return ModelCardData(
        library_name="transformers",
        pipeline_tag="object-detection",
        base_model=manifest.base.id if on_hub else None,
        base_model_relation="adapter" if on_hub and has_lora(manifest) else None,
        tags=["hf-iod", "incremental-learning", manifest.method],
        model_name=(repo_id or "hf-iod").split("/")[-1],
        eval_results=results or None,
    )
