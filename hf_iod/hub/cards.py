"""A revision's model card, written from its manifest."""

import json
import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from hf_iod.hub.history import Manifest
from hf_iod.metrics.scores import forgetting

_PACKAGE = Path(__file__).parents[1]
# A wheel carries model_cards/ inside the package; a checkout has it beside the package.
TEMPLATES = next(
    p for p in (_PACKAGE / "model_cards", _PACKAGE.parent / "model_cards") if p.is_dir()
)
_FIGURES = {
    "map50": "mAP50",
    "map": "COCO AP",
    "u_recall": "U-Recall",
    "unknown_ap": "Unknown AP50",
}


def escape(text: object) -> str:
    """Text that stays text in Markdown: its marks become character references."""
    return re.sub(r"[^\w ,\-]|(?<!\w)_|_(?![^\W_])", lambda m: _reference(m[0]), str(text))


def _reference(character: str) -> str:
    return f"&#{ord(character)};" if character.isascii() else character


def render_card(manifest: Manifest, repo_id: str | None) -> str:
    latest = manifest.tasks[-1]
    on_hub = manifest.base.commit is not None
    card = ModelCard.from_template(
        _metadata(manifest, repo_id),
        template_path=str(TEMPLATES / "template.md"),
        title=escape(repo_id or f"An hf-iod {manifest.method} detector"),
        source=json.dumps(repo_id or "path/to/this/folder"),
        revision=manifest.revisions[-1],
        method=manifest.method,
        method_card=_method_card(manifest.method),
        base=f"`{manifest.base.id}` at commit `{manifest.base.commit}`"
        if on_hub
        else "a local base",
        base_classes=len(manifest.base_classes),
        tasks=[
            (name, ", ".join(map(escape, task.classes)), task.train_images)
            for name, task in zip(manifest.revisions, manifest.tasks, strict=True)
        ],
        held_out=escape(latest.held_out),
        metrics=latest.metrics,
        figures=_figures(manifest),
        classes=[(escape(name), *rest) for name, *rest in class_rows(manifest)],
        forgetting=measured_forgetting(manifest),
        settings={"image_size": manifest.input_format.longest_side} | latest.options,
        notes=map(escape, latest.notes),
    )
    return str(card)


def class_rows(manifest: Manifest) -> list[tuple[str, str, float | None, float | None]]:
    """Each learned class with its revision, its AP50 then, and its AP50 now if it was measured."""
    now = _per_class(manifest)[-1]
    return [
        (name, revision, then.get(name), now.get(name))
        for revision, task, then in zip(
            manifest.revisions, manifest.tasks, _per_class(manifest), strict=True
        )
        for name in task.classes
    ]


def measured_forgetting(manifest: Manifest) -> float | None:
    """Only figures from the same images, in the same measure, can be compared."""
    keys = [(t.dataset, t.held_out, (t.metrics or {}).get("ap")) for t in manifest.tasks]
    pairs = zip(keys, _per_class(manifest), strict=True)
    return forgetting([per_class for key, per_class in pairs if key == keys[-1]])


def _per_class(manifest: Manifest) -> list[dict[str, float]]:
    return [(task.metrics or {}).get("per_class", {}) for task in manifest.tasks]


def _figures(manifest: Manifest) -> dict[str, Any]:
    metrics = manifest.tasks[-1].metrics or {}
    return {label: metrics[key] for key, label in _FIGURES.items() if metrics.get(key) is not None}


def _method_card(method: str) -> str:
    text = (TEMPLATES / f"{method}.md").read_text(encoding="utf-8")
    return re.sub(r"^#", "##", text, flags=re.MULTILINE)


def _metadata(manifest: Manifest, repo_id: str | None) -> ModelCardData:
    results = [
        EvalResult(
            task_type="object-detection",
            dataset_type="custom",
            dataset_name=f"Held-out images of {manifest.revisions[-1]}",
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
        base_model_relation="adapter" if on_hub else None,
        tags=["hf-iod", "incremental-learning", manifest.method],
        model_name=(repo_id or "hf-iod").split("/")[-1],
        eval_results=results or None,
    )
