"""What a benchmark leaves in its folder."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from hf_iod.display.plots import ap_matrix
from hf_iod.display.tables import tasks_table
from hf_iod.hub.history import Manifest
from hf_iod.metrics.scores import forgetting, mean_ap

Results = dict[str, Any]
RESULTS = "results.json"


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


def write_results(results: Results, folder: Path) -> None:
    partial = folder / f"{RESULTS}.partial"
    partial.write_text(json.dumps(results, indent=1))
    partial.replace(folder / RESULTS)
    text = "\n".join([tasks_table(results), "", *results["notes"], ""])
    (folder / "results.txt").write_text(text, encoding="utf-8")
    tasks = results["tasks"]
    classes = list(dict.fromkeys(name for task in tasks for name in task["per_class"]))
    summary = ["old", "new", "map50", "forgetting"]
    with (folder / "matrix.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(["after", *map(_cell, classes), "old", "new", "all", "forgetting"])
        for task in tasks:
            values = [*map(task["per_class"].get, classes), *map(task.get, summary)]
            writer.writerow([task["revision"], *("" if v is None else f"{v:.2f}" for v in values)])
    ap_matrix([task["per_class"] for task in tasks], classes).savefig(folder / "matrix.png")


def _cell(text: str) -> str:
    """A spreadsheet would run a name such as =A1 as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
