"""Results as text for a terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

from hf_iod.options import DEFAULT_THRESHOLD

_SUMMARY = {
    "map50": "mean",
    "map50_previous": "mean, earlier classes",
    "map50_current": "mean, latest task",
    "map": "COCO AP",
    "map75": "COCO AP75",
    "u_recall": "U-Recall",
    "unknown_ap": "unknown AP50",
    "wi": "WI",
    "a_ose": "A-OSE",
}
_TASK_COLUMNS = {"old": "old", "new": "new", "map50": "all", "forgetting": "forgetting"}
_TASK_COLUMNS |= {key: _SUMMARY[key] for key in list(_SUMMARY)[3:]} | {"seconds": "seconds"}


def table(rows: Sequence[Sequence[str]]) -> str:
    """Names to the left, figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    )


def figure(key: str, value: float | None) -> str:
    digits = {"wi": 4, "a_ose": 0, "seconds": 0}.get(key, 1)
    return "-" if value is None else f"{value:.{digits}f}"


def scores_table(scores: Mapping[str, Any]) -> str:
    if not scores["per_class"] and "u_recall" not in scores:
        return "Not scored: no held-out image has an object of the model's classes."
    keys = "per_class", "precision", "recall"
    rows = [["class", "AP50", "precision", "recall", "objects"]]
    for name in scores["per_class"]:
        rows.append(
            [name, *(figure("", scores[k][name]) for k in keys), str(scores["support"][name])]
        )
    by_task = scores.get("map50_previous") is not None
    rows.append([""] * 5)
    for key in (key for key in _SUMMARY if key in scores and (by_task or "map50_" not in key)):
        rows.append([_SUMMARY[key], figure(key, scores[key]), "", "", ""])
    counts = f"{scores['images']} images, {sum(scores['support'].values())} objects"
    lines = [
        table(rows),
        "",
        f"{counts}. Precision and recall are at a threshold of {DEFAULT_THRESHOLD}.",
    ]
    if absent := [name for name, count in scores["support"].items() if not count]:
        lines.append(fill(f"Not scored, with no box in these images: {', '.join(absent)}.", 100))
    return "\n".join(lines)


def info_table(info: Mapping[str, Any]) -> str:
    about = (
        f"{info['method']} on {info['base']}, {info['image_size']} px, {info['bytes'] / 1e6:.1f} MB"
    )
    lines = [about, "", *(f"{name}: {change}" for name, change in info["changes"].items()), ""]
    rows = [["class", "trained in", "AP50", "objects", "images"]]
    for name in (name for name in info["classes"] if name in info["trained_in"]):
        score = info["scores"].get(name, {})
        counts = (str(score.get(key) or "-") for key in ("objects", "images"))
        rows.append([name, info["trained_in"][name], figure("", score.get("ap50")), *counts])
    lines.append(table(rows))
    if info["base_classes"]:
        lines += ["", fill(f"The base's own: {', '.join(info['base_classes'])}.", 100)]
    return "\n".join(lines)


def classes_line(result: Mapping[str, Any]) -> str:
    return fill(f"{result['revision']} has the classes: {', '.join(result['classes'])}", 100)


def tasks_table(results: Mapping[str, Any]) -> str:
    """The papers' columns: `old` is task 1's classes, and `new` is all that came later."""
    tasks = results["tasks"]
    keys = [key for key in _TASK_COLUMNS if key in tasks[0]]
    rows = [[task["revision"], *(figure(key, task[key]) for key in keys)] for task in tasks]
    return table([["AP50 after", *map(_TASK_COLUMNS.__getitem__, keys)], *rows])


def dataset_table(report: Mapping[str, Any]) -> str:
    rows = [[report["format"], *report["images"]], ["images", *map(str, report["images"].values())]]
    rows += [[f"  {name}", *map(str, counts.values())] for name, counts in report["boxes"].items()]
    lines = [table(rows), ""]
    if report["unused_classes"]:
        lines.append(f"declared, but with no box: {', '.join(report['unused_classes'])}")
    lines += [f"{note}: {count}" for note, count in report["notes"].items()]
    lines += [f"skipped {problem}" for problem in report["skipped"]]
    return "\n".join([*lines, f"A picture of the labels: {report['picture']}"])


def predictions_table(results: Sequence[Mapping[str, Any]]) -> str:
    def found(result: Mapping[str, Any]) -> str:
        counts = Counter(detection["label"] for detection in result["detections"])
        return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"

    def place(result: Mapping[str, Any]) -> str:
        when = f", frame {result['frame']} at {result['time']:.2f} s" if "frame" in result else ""
        return result["image"] + when

    return "\n".join(f"{place(result)}: {found(result)}" for result in results)


def analysis_table(report: Mapping[str, Any]) -> str:
    rows = [[f"box recall, {side}", figure("", value)] for side, value in report["recall"].items()]
    rows += [
        [f"mean energy, {kind}", f"{value:.2f}"] for kind, value in report["mean_energy"].items()
    ]
    return table(rows) if rows else "These images have no objects."
