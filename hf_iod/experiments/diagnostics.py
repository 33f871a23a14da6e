"""What the papers look at inside a model: box recall, features, energies and adapter strengths."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from hf_iod.boxes import box_iou, cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.detections import Array
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.pinning import fetch
from hf_iod.learning.evaluation import store_for
from hf_iod.metrics.voc import boxes_xyxy_of
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.training.run import Run

FEATURE_IOU = 0.75  # as in Dual-Path's figure 2
MAX_POINTS = 2000
_BASE, _ADAPTED = "frozen base", "with adapters"


@dataclass
class Findings:
    """For the base and for the model: a record for each labelled object."""

    found: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    features: dict[str, list[tuple[str, Array]]] = field(default_factory=lambda: defaultdict(list))
    energies: dict[str, list[float]] = field(default_factory=lambda: {"known": [], "unknown": []})

    def recall(self) -> dict[str, float]:
        """Class-agnostic recall at 0.5, in percent."""
        return {side: 100 * fmean(found) for side, found in self.found.items() if found}

    def mean_energy(self) -> dict[str, float]:
        return {kind: fmean(values) for kind, values in self.energies.items() if values}

    def embeddings(self) -> dict[str, tuple[list[str], Array]]:
        return {side: _embedded(self.features[side]) for side in (_BASE, _ADAPTED)}


@torch.no_grad()
def examine(model: IncrementalDetector, samples: Sequence[Sample], run: Run) -> Findings:
    store, findings, base = store_for(model, run), Findings(), model.detector
    if model.adapts_backbone:
        pinned = model.history.manifest.base
        base = Detector(fetch(pinned), pinned.id).to(run.device)
    known = set(model.history.manifest.classes)
    for sample, features in store.stream(samples, "analysing"):
        objects = [box for box in sample.boxes if not box.crowd]
        truth = boxes_xyxy_of(objects) / (sample.size_wh * 2)

        def best(boxes: Tensor, truth: Array = truth) -> list[tuple[float, int]]:
            iou = box_iou(truth, cxcywh_to_xyxy(boxes).cpu().numpy())
            return list(zip(iou.max(1).tolist(), iou.argmax(1).tolist(), strict=True))

        plain = (
            features if base is model.detector else Features(features.pixel_values, base.backbone)
        )
        sides = {_BASE: [plain.decode(base.transformer)]}
        sides[_ADAPTED] = [features.decode(path) for path in model.adapted_paths()] or sides[_BASE]
        for side, passes in sides.items():
            hidden = passes[-1].hidden[0].cpu().numpy()
            for box, (iou, query) in zip(objects, best(passes[-1].boxes[0]), strict=True):
                findings.features[side] += [(box.name, hidden[query].copy())] * (iou > FEATURE_IOU)
        findings.found[_BASE] += [iou > 0.5 for iou, _ in best(sides[_BASE][0].boxes[0])]
        logits, boxes = model(features.pixel_values).to_tuple()[:2]
        findings.found[_ADAPTED] += [iou > 0.5 for iou, _ in best(boxes[0])]
        energy = -logits[0].logsumexp(-1).cpu().numpy()
        on_object = box_iou(truth, cxcywh_to_xyxy(boxes[0]).cpu().numpy()) > 0.5
        for box, queries in zip(objects, on_object, strict=True):
            if queries.any():
                kind = "known" if box.name in known else "unknown"
                findings.energies[kind].append(float(energy[queries].min()))
    return findings


def _embedded(points: list[tuple[str, Array]]) -> tuple[list[str], Array]:
    points = subsample(points, MAX_POINTS)
    if len(points) < 4:
        return [], np.zeros((0, 2))
    tsne = TSNE(perplexity=min(30, (len(points) - 1) / 3), random_state=0)
    return [name for name, _ in points], tsne.fit_transform(np.stack([x for _, x in points]))


def adapter_strengths(model: IncrementalDetector) -> dict[str, dict[str, float]]:
    """For each adapter, in each task that trained it: the Frobenius norm of its update by layer."""
    strengths: dict[str, dict[str, float]] = {}
    gates = model.adapter_gates()
    before: dict[str, Tensor] = {}
    for revision in model.history.manifest.revisions:
        tensors = model.history.until(revision).tensors()
        squares: dict[str, Any] = defaultdict(lambda: defaultdict(float))
        for name, up in tensors.items():
            parts = re.fullmatch(r"(.*)\.lora_B\.(\w+)\.weight", name)
            if parts and not (name in before and torch.equal(before[name], up)):
                down = tensors[name.replace("lora_B", "lora_A")]
                squares[parts[2]][_layer_of(parts[1])] += (
                    (up.flatten(1) @ down.flatten(1)).square().sum().item()
                )
        for adapter, layers in squares.items():
            factors = gates[adapter].abs().tolist() if adapter in gates else [1.0] * len(layers)
            pairs = zip(sorted(layers, key=_natural), factors, strict=True)
            strengths[f"{revision} {adapter}"] = {n: gate * layers[n] ** 0.5 for n, gate in pairs}
        before = tensors
    return strengths


def _layer_of(path: str) -> str:
    part = next((p for p in ("backbone", "decoder", "encoder") if f".{p}." in path), None)
    numbers = re.findall(r"(?:layers|blocks)\.(\d+)\.", path.split("network.")[-1])
    return (
        f"{part} {'.'.join(numbers[: 2 if part == 'backbone' else 1])}"
        if part and numbers
        else "other"
    )


def _natural(name: str) -> tuple[int, list[int]]:
    order = ["backbone", "encoder", "decoder", "other"]
    return order.index(name.split()[0]), [int(number) for number in re.findall(r"\d+", name)]
