"""A benchmark's figures after each task."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from hf_iod.hub.manifest import Manifest
from hf_iod.metrics.scores import forgetting, mean_ap

Results = dict[str, Any]


def results_of(manifest: Manifest, seconds: dict[str, float], notes: list[str]) -> Results:
    tasks = manifest.tasks
    rows: list[Results] = []
    for revision, task in zip(manifest.revisions, tasks, strict=True):
        metrics = task.metrics or {}
        later = [name for each in tasks[1:] for name in each.classes]
        rows.append(
            {
                "revision": revision,
                **task.model_dump(
                    include={"classes", "train_images", "trained_parameters", "notes"}
                ),
                **metrics,
                "old": mean_ap(metrics["per_class"], tasks[0].classes),
                "new": mean_ap(metrics["per_class"], later),
                "forgetting": forgetting(
                    [row["per_class"] for row in rows] + [metrics["per_class"]]
                ),
                "seconds": seconds.get(revision),
            }
        )
    about = {"method": manifest.method, "base": manifest.base.id, "held_out": tasks[-1].held_out}
    return about | {"notes": notes, "tasks": rows}


def mean_results(runs: Sequence[Results], seeds: Sequence[int]) -> Results:
    def mean(values: Sequence[Any]) -> Any:
        if isinstance(values[0], dict):
            return {key: mean([value[key] for value in values]) for key in values[0]}
        numeric = all(isinstance(value, int | float) for value in values)
        return fmean(values) if numeric else values[0]

    by_task = list(zip(*(run["tasks"] for run in runs), strict=True))
    tasks = [mean(rows) for rows in by_task]
    for task, rows in zip(tasks, by_task, strict=True):
        spread = len(rows) > 1 and task["map50"] is not None
        task["map50_stdev"] = stdev(row["map50"] for row in rows) if spread else None
    return runs[0] | {"seeds": list(seeds), "tasks": tasks}
