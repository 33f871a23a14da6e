"""Results as text for a terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

from hf_iod.detections import DEFAULT_THRESHOLD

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
    digits = {"wi": 4, "count": 2, "threshold": 2, "a_ose": 0, "seconds": 0}.get(key, 1)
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
    levels = {scores["thresholds"][name] for name in scores["per_class"]} or {DEFAULT_THRESHOLD}
    level = "each class's own threshold" if len(levels) > 1 else f"a threshold of {levels.pop():g}"
    lines = [table(rows), "", f"{counts}. Precision and recall are at {level}."]
    if absent := [name for name, count in scores["support"].items() if not count]:
        lines.append(fill(f"Not scored, with no box in these images: {', '.join(absent)}.", 100))
    return "\n".join(lines)


def evaluation_tables(scores: Mapping[str, Any]) -> str:
    kinds = [["error", "count", "costs, in AP50"]]
    kinds += [[k, str(e["count"]), figure("", e["cost"])] for k, e in scores["errors"].items()]
    pictures = [["pictures", "that have it", "missed", "clean", "flagged", "error of the count"]]
    for name, each in [
        *scores["pictures"]["per_class"].items(),
        ("any class", scores["pictures"]["any"]),
    ]:
        counts = (str(each[key]) for key in ("with_objects", "missed", "clean", "flagged"))
        pictures.append([name, *counts, figure("count", each["count_error"])])
    parts = [scores_table(scores), table(kinds), table(pictures)]
    if scores["unfamiliar"]:
        parts.append(
            f"{scores['unfamiliar']} of the pictures are unlike those that it learned from."
        )
    return "\n\n".join(parts)


def thresholds_table(result: Mapping[str, Any]) -> str:
    rows, notes = [["class", "threshold", "precision", "recall", "objects"]], []
    for name, each in result["classes"].items():
        figures = (figure(key, each.get(key)) for key in ("threshold", "precision", "recall"))
        rows.append([name, *figures, str(each["objects"])])
        notes += [f"{name}: {each['note']}."] * bool(each["note"])
    return "\n".join([table(rows), *[""] * bool(notes), *notes])


def comparison_table(result: Mapping[str, Any]) -> str:
    def pair(measure: Mapping[str, Any]) -> str:
        return " -> ".join(figure("", measure[side]) for side in ("before", "after"))

    rows = [["class", "AP50", "95% interval", "", "precision", "recall", "objects"]]
    for name, each in result["classes"].items():
        interval = " to ".join(f"{end:+.1f}" for end in each["ap50"]["interval"] or ())
        shown = pair(each["precision"]), pair(each["recall"]), str(each["objects"])
        rows.append([name, pair(each["ap50"]), interval, each["verdict"], *shown])
    heading = f"{' -> '.join(result['revisions'])}, on {result['images']} images"
    return "\n\n".join([heading, table(rows), fill(comparison_verdict(result), 100)])


def comparison_verdict(result: Mapping[str, Any]) -> str:
    limit, unmeasured = f"more than {result['max_drop']:g} points of AP50", result["not_measured"]
    verdict = f"Passed: no class lost {limit}."
    if result["dropped"]:
        verdict = f"Failed: {', '.join(result['dropped'])} lost {limit}."
    if unmeasured:
        verdict += f" Not measured, with no object in these images: {', '.join(unmeasured)}."
    return verdict


def selection_lines(chosen: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(f"{place_of(each)}: {each['reason']}" for each in chosen)


def student_tables(result: Mapping[str, Any]) -> str:
    parts = ["Agreement with the teacher, on held-out pictures:", scores_table(result["agreement"])]
    if result["metrics"]:
        parts += ["Against the labels of the held-out splits:", scores_table(result["metrics"])]
    return "\n\n".join(parts)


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
    if info["thresholds"]:
        own = ", ".join(f"{name} {value:g}" for name, value in info["thresholds"].items())
        lines += ["", fill(f"Thresholds: {own}.", 100)]
    if info["teacher"]:
        lines += [
            "",
            "Distilled from {revision} of the model {fingerprint}.".format(**info["teacher"]),
        ]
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
    def spread(sides: Sequence[int]) -> str:
        return "{1} ({0} to {2})".format(*sides)

    rows = [[report["format"], *report["images"], "side in px"]]
    rows.append(["images", *map(str, report["images"].values()), spread(report["picture_sides"])])
    for name, counts in report["boxes"].items():
        rows.append([f"  {name}", *map(str, counts.values()), spread(report["object_sides"][name])])
    lines = [table(rows), ""]
    if report["crowds"]:
        lines.append(f"boxes marked as crowds, which are not learned or scored: {report['crowds']}")
    for split, copies in report["duplicates"].items():
        if copies:
            lines.append(
                f"duplicates across splits, in {split}: {len(copies)}, such as {copies[0]}"
            )
    if report["unused_classes"]:
        lines.append(f"declared, but with no box: {', '.join(report['unused_classes'])}")
    lines += [f"{note}: {count}" for note, count in report["notes"].items()]
    lines += [f"skipped {problem}" for problem in report["skipped"]]
    return "\n".join([*lines, f"A picture of the labels: {report['picture']}"])


def counts_line(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n} {name}" for name, n in Counter(counts).most_common()) or "nothing"


def place_of(result: Mapping[str, Any]) -> str:
    when = f", frame {result['frame']} at {result['time']:.2f} s" if "frame" in result else ""
    return result["image"] + when


def prediction_line(result: Mapping[str, Any]) -> str:
    counts = counts_line(Counter(detection["label"] for detection in result["detections"]))
    return f"{place_of(result)}: {counts}" + " (an unfamiliar picture)" * bool(result["unfamiliar"])


def analysis_table(report: Mapping[str, Any]) -> str:
    rows = [[f"box recall, {side}", figure("", value)] for side, value in report["recall"].items()]
    rows += [
        [f"mean energy, {kind}", f"{value:.2f}"] for kind, value in report["mean_energy"].items()
    ]
    return table(rows) if rows else "These images have no objects."
