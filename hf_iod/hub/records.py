"""What a manifest says of each class and each revision, for the card, `info` and the demo."""

from typing import Any, NamedTuple

from hf_iod.hub.manifest import BASE, STUDENT, Manifest
from hf_iod.metrics.scores import forgetting


class Score(NamedTuple):
    ap50: float
    objects: int | None  # format version 1 recorded no counts
    images: int | None


class ClassRecord(NamedTuple):
    name: str
    revision: str  # that last trained it
    when_learned: Score | None
    latest: Score | None  # if the latest revision was scored on it


def class_records(manifest: Manifest) -> list[ClassRecord]:
    """For each class that was learned."""
    latest = manifest.tasks[-1].metrics if manifest.tasks else None
    return [
        ClassRecord(
            name,
            manifest.revisions[column.task - 1],
            _score(manifest.tasks[column.task - 1].metrics, column.name),
            _score(latest, name),
        )
        for name, (*_, column) in manifest.state().columns.items()
        if column.task != BASE
    ]


def _score(metrics: dict[str, Any] | None, name: str) -> Score | None:
    if not metrics or name not in metrics["per_class"]:
        return None
    return Score(
        metrics["per_class"][name], metrics.get("support", {}).get(name), metrics.get("images")
    )


def has_lora(manifest: Manifest) -> bool:
    """Append-only has it only in the branches of format version 1, which record a rank."""
    if manifest.method == "append-only":
        structures = (manifest.tasks[n - 1].structure for n in manifest.state().tasks)
        return any(head.get("rank") for each in structures for head in each.get("heads", []))
    return manifest.method != STUDENT and bool(manifest.settings.get("lora", True))


def describe_revisions(manifest: Manifest) -> dict[str, str]:
    """What each revision changed, in words."""
    descriptions, known = {}, set[str]()
    for revision, task in zip(manifest.revisions, manifest.tasks, strict=True):
        changes = {
            "reverted to": [f"task-{task.reverts_to}"] if task.reverts_to else [],
            "dropped": task.dropped,
            "renamed": [f"{old} to {new}" for old, new in task.renamed.items()],
            "switched on": [f"{len(task.base_classes)} base classes"] if task.base_classes else [],
            "added": [name for name in task.classes if name not in known],
            "updated": [name for name in task.classes if name in known],
            "set the thresholds of": [] if task.classes else list(task.thresholds),
        }
        parts = (f"{verb} {', '.join(names)}" for verb, names in changes.items() if names)
        descriptions[revision] = "; ".join(parts)
        known = set(manifest.until(revision).learned_classes)
    return descriptions


def ap_by_revision(manifest: Manifest) -> list[dict[str, float]]:
    """Each revision's AP50 of the model's present classes, under their present names."""
    names: dict[str, str] = {name: name for name in manifest.classes}  # then, to now
    active, rows = manifest.state().tasks, []
    for number, task in reversed(list(enumerate(manifest.tasks, 1))):
        per_class = (task.metrics or {}).get("per_class", {}) if number in active else {}
        rows.append({names[name]: ap for name, ap in per_class.items() if name in names})
        if number in active:
            before = {new: old for old, new in task.renamed.items()}
            names = {before.get(then, then): now for then, now in names.items()}
            names = {then: now for then, now in names.items() if then not in task.dropped}
    return rows[::-1]


def measured_forgetting(manifest: Manifest) -> float | None:
    """Only figures from the same images, in the same measure, can be compared."""
    keys = [(t.dataset, t.held_out, (t.metrics or {}).get("ap")) for t in manifest.tasks]
    pairs = zip(keys, ap_by_revision(manifest), strict=True)
    return forgetting([per_class for key, per_class in pairs if key == keys[-1]])
