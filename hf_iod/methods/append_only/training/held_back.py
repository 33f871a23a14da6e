"""Trying a head, by itself, on training images that it was not trained on."""

from collections.abc import Sequence

import numpy as np
import torch

from hf_iod.data.records import Sample
from hf_iod.detections import Detections
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.training.calibration import (
    Calibration,
    centred_on_best_f1,
    platt_scaling,
)
from hf_iod.metrics.scores import score_detections
from hf_iod.metrics.voc import match
from hf_iod.modeling.features import Features
from hf_iod.modeling.postprocess import MAX_DETECTIONS, one_label_each
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.trainer import Trainer


def detect_with(
    head: LearnedHead, store: FeatureStore, samples: Sequence[Sample], title: str = "calibrating"
) -> list[Detections]:
    names = {output: name for name, output in head.record.columns.items()}

    def read(sample: Sample, features: Features) -> Detections:
        proposals = head.propose(features)
        scores, boxes = proposals.scores[0].cpu(), proposals.corners[0].cpu()
        no_base = torch.zeros(scores.shape[1], dtype=torch.bool)
        found = one_label_each(scores, boxes, no_base).best(MAX_DETECTIONS)
        labels = [names[output] for output in found.labels.tolist()]
        return Detections.of(
            labels, found.scores, found.boxes_xyxy * torch.tensor(sample.size_wh * 2)
        )

    return store.map(read, samples, title)


def calibration_of(
    detections: Sequence[Detections], samples: Sequence[Sample], classes: Sequence[str]
) -> Calibration:
    rows = []
    for found, sample in zip(detections, samples, strict=True):
        for name in classes:
            own = found.select(found.labels == name)
            verdicts = match(own.boxes_xyxy, list(sample.only({name}).boxes))
            rows.append(np.stack([own.scores, *verdicts], 1))
    scores, hits, misses = torch.from_numpy(np.concatenate(rows)).T
    objects = sum(b.must_be_found for s in samples for b in s.only(classes).boxes)
    calibration, _ = platt_scaling(logits := scores.logit(1e-6), hits, hits + misses)
    return centred_on_best_f1(calibration, logits, hits, hits + misses, objects)


def report_scores(
    trainer: Trainer, detections: Sequence[Detections], samples: Sequence[Sample], head: LearnedHead
) -> None:
    objects = [sample.boxes for sample in samples]
    trainer.scores.update(score_detections(detections, objects, list(head.record.columns)))
