"""Plots. They use no global state, so the demo can draw them on any thread."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from hf_iod.detections import Array
from hf_iod.metrics.voc import Curve

_MAX_CLASSES = 30  # in the confusion matrix and the curves
_MAX_NUMBERS = 400  # cells of the AP matrix that are worth labelling


def _plain(name: str) -> str:
    """A class's name stays text: matplotlib reads $ as mathematics, and hides labels after _."""
    return "\u200b" + name.replace("$", r"\$")


def ap_matrix(per_class: Sequence[Mapping[str, float]], classes: Sequence[str]) -> Figure:
    """AP50 of each class after each task. An empty cell was not learned yet, or not measured."""
    classes = [name for name in classes if any(name in scores for scores in per_class)]
    size = max(4.0, 2.6 + 0.7 * len(per_class)), 1.3 + 0.3 * max(len(classes), 3)
    figure = Figure(size, dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.set_title("AP50 by class, after each task", fontsize=11)
    if not classes:
        return _empty(figure, axes, "Nothing was measured")
    table = np.array([[scores.get(name, np.nan) for scores in per_class] for name in classes])
    axes.imshow(table, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    axes.set_xticks(range(len(per_class)), [f"task-{n + 1}" for n in range(len(per_class))])
    axes.set_yticks(range(len(classes)), [_plain(name[:30]) for name in classes])
    for (row, column), value in np.ndenumerate(table) if table.size <= _MAX_NUMBERS else ():
        if not np.isnan(value):
            colour = "white" if value > 55 else "black"
            axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, size=9)
    return figure


def confusion_matrix(
    counts: Mapping[tuple[str | None, str | None], int], classes: Sequence[str]
) -> Figure:
    """`counts` are by true and detected class; None is the background."""
    mistakes = Counter[str | None]()
    for pair, count in counts.items():
        mistakes.update(dict.fromkeys(pair, count * (pair[0] != pair[1])))
    involved = [name for name in classes if name in mistakes]
    worst = set(sorted(involved, key=lambda name: -mistakes[name])[:_MAX_CLASSES])
    names = [*(name for name in involved if name in worst), None]
    table = np.array([[counts.get((true, found), 0) for found in names] for true in names])
    side = max(5.6, 2.2 + 0.32 * len(names))
    figure = Figure((side, side), dpi=110, layout="constrained")
    axes, labels = figure.subplots(), [_plain((name or "background")[:24]) for name in names]
    shares = table / np.maximum(table.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    title = "Confusion matrix" + f", the {len(worst)} worst classes" * (len(worst) < len(involved))
    axes.set(title=title, xlabel="detected as", ylabel="labelled as")
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), labels)
    for row, column in zip(*table.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, table[row, column], ha="center", va="center", color=colour, size=9)
    return figure


def precision_recall(curves: Mapping[str, Curve]) -> Figure:
    worst = sorted(curves, key=lambda name: curves[name].average_precision())[:_MAX_CLASSES]
    figure = Figure((6.4, 5.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    title = "Precision and recall" + f", the {len(worst)} worst classes" * (
        len(worst) < len(curves)
    )
    axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    for index, name in enumerate(name for name in curves if name in worst):
        recall, precision = curves[name].recall, curves[name].precision
        style: Any = {"color": f"C{index % 10}", "linestyle": ("-", "--", ":")[index // 10]}
        points = np.append(0, recall), np.append(precision.max(initial=0), precision)
        axes.plot(*points, label=_plain(name[:24]), **style)
    if worst:
        figure.legend(loc="outside right center", fontsize=9)
    return figure


def scatter_panels(panels: Mapping[str, tuple[list[str], Array]]) -> Figure:
    figure = Figure((6.5 * len(panels), 5.5), dpi=100, layout="constrained")
    names = sorted({name for labels, _ in panels.values() for name in labels})
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    for axes, (title, (labels, points)) in zip(
        figure.subplots(1, len(panels)), panels.items(), strict=True
    ):
        axes.set(title=f"t-SNE of object queries: {title}", xticks=[], yticks=[])
        for index, name in enumerate(names):
            mine = points[[label == name for label in labels]]
            style = {"color": palette(index % palette.N), "marker": "o^sx"[index // palette.N % 4]}
            axes.scatter(*mine.T, s=12, label=_plain(name), **style)
    if names:
        handles, texts = axes.get_legend_handles_labels()
        figure.legend(handles, texts, loc="outside right center", ncols=1 + len(names) // 28)
    return figure


def strength_bars(strengths: Mapping[str, Mapping[str, float]]) -> Figure:
    figure = Figure((10, 4.5), dpi=100, layout="constrained")
    axes = figure.subplots()
    axes.set(title="Adapter strength by layer and task", ylabel="Frobenius norm of the update")
    if not strengths:
        return _empty(figure, axes, "This model has no adapters")
    layers = list(dict.fromkeys(layer for by_layer in strengths.values() for layer in by_layer))
    width = 0.8 / len(strengths)
    for index, (name, by_layer) in enumerate(strengths.items()):
        places = [layers.index(layer) - 0.4 + (index + 0.5) * width for layer in by_layer]
        axes.bar(places, list(by_layer.values()), width, label=name)
    axes.set_xticks(range(len(layers)), layers, rotation=45, ha="right")
    figure.legend(loc="outside right center")
    return figure


def energy_histogram(energies: Mapping[str, Sequence[float]]) -> Figure:
    figure = Figure((7, 4.5), dpi=100, layout="constrained")
    axes = figure.subplots()
    axes.set(title="Energy of the surest query on each object", xlabel="energy", ylabel="density")
    if not (everything := [value for values in energies.values() for value in values]):
        return _empty(figure, axes, "No object was found")
    bins = np.histogram_bin_edges(everything, 30).tolist()
    for kind, values in energies.items():
        if values:
            axes.hist(values, bins, density=True, alpha=0.6, label=f"{kind} ({len(values)})")
    axes.legend()
    return figure


def _empty(figure: Figure, axes: Any, message: str) -> Figure:
    axes.set_axis_off()
    axes.text(0.5, 0.5, message, ha="center")
    return figure
