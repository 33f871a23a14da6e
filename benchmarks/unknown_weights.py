"""Fits the weights of append-only's unknown score, and ablates each of its signals.

Each MODEL's task 1 must have been learned from `training_images_only(DATA)`, as by
`python -m benchmarks.ablate DATA --out DIR`. The dataset's other classes are the unknown objects.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torchvision.ops import nms

from benchmarks.training_split import training_images_only
from hf_iod.boxes import box_iou, cxcywh_to_xyxy
from hf_iod.data.records import Box
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.display.tables import figure, table
from hf_iod.inference.predictor import Predictor
from hf_iod.methods.append_only import unknowns
from hf_iod.methods.auto import open_model
from hf_iod.metrics.scores import score_detections
from hf_iod.training.batches import normalized_boxes

Image = tuple[Tensor, dict[str, Tensor], Tensor]  # candidate boxes, their signals, unknown objects
BOXES_FITTED = 25  # an image's likeliest objects


@torch.no_grad()
def collect(folder: Path, data: str) -> list[Image]:
    model, corpus, images = open_model(folder, "task-1"), training_images_only(data), []
    others = set(corpus.classes) - set(model.state.columns)
    detector = Predictor(model)
    for sample in corpus.splits["test"]:
        with patch.object(unknowns, "signals", wraps=unknowns.signals) as spy:
            detector(sample.image, unknown=True)
        queries, chosen, _ = spy.call_args.args
        truth = cxcywh_to_xyxy(normalized_boxes(sample.only(others)))
        images.append((queries.boxes[chosen], unknowns.signals(*spy.call_args.args), truth))
    return images


def fit(datasets: list[list[Image]], names: list[str]) -> dict[str, float]:
    """Each dataset counts alike, however many unknown objects it has."""
    rows, targets, weights = [], [], []
    for images in datasets:
        objects = sum(len(truth) for *_, truth in images)
        for boxes, signals, truth in images:
            prior = signals["expert objectness"] + signals["base objectness"] / 2 + signals["size"]
            kept = nms(boxes, prior, 0.55)[:BOXES_FITTED]
            rows.append(torch.stack([signals[name][kept] for name in names], 1))
            targets.append((box_iou(boxes[kept], truth) > 0.5).any(1))
            weights.append(torch.full((len(kept),), 100 / objects))
    regression = LogisticRegression(C=10, fit_intercept=False, max_iter=1000)
    regression.fit(torch.cat(rows), torch.cat(targets), torch.cat(weights))
    return {name: round(float(w), 1) for name, w in zip(names, regression.coef_[0], strict=True)}


def unknown_ap(images: list[Image], weights: dict[str, float]) -> float:
    detections, objects = [], []
    for boxes, signals, truth in images:
        scores = sum(weight * signals[name] for name, weight in weights.items()).sigmoid()
        kept = nms(boxes, scores, 0.55)
        detections.append(Detections.of([UNKNOWN] * len(kept), scores[kept], boxes[kept]))
        objects.append([Box(UNKNOWN, a, b, c - a, d - b) for a, b, c, d in truth.tolist()])
    return score_detections(detections, objects, [], unknown=True)["unknown_ap"]


def report(datasets: list[list[Image]], titles: list[str]) -> None:
    names = list(datasets[0][0][1])
    fits = {"all signals": fit(datasets, names)}
    fits |= {f"without {n}": fit(datasets, [m for m in names if m != n]) for n in names[:-1]}
    fits |= {f"fitted on {t}": fit([d], names) for t, d in zip(titles, datasets, strict=True)}
    rows = [[k, *(figure("", unknown_ap(d, w)) for d in datasets)] for k, w in fits.items()]
    print(fits["all signals"], table([["unknown AP", *titles], *rows]), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", metavar="MODEL DATA")
    args = parser.parse_args()
    pairs = list(zip(args.pairs[::2], args.pairs[1::2], strict=True))
    datasets = [collect(Path(model), data) for model, data in pairs]
    report(datasets, [Path(data).name for _, data in pairs])


if __name__ == "__main__":
    main()
