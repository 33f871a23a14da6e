"""Self-training: a model's detections, as labels of pictures that have none."""

from collections.abc import Sequence
from dataclasses import replace

from hf_iod.boxes import box_size
from hf_iod.data.records import Box, Sample
from hf_iod.detections import DEFAULT_THRESHOLD, Detections
from hf_iod.metrics.scores import score_detections

MIN_SCORE = 0.25  # of a detection that becomes a label, whose target is then scaled by its score


def labelled_by(detections: Sequence[Detections], pictures: Sequence[Sample]) -> list[Sample]:
    samples = []
    for found, picture in zip(detections, pictures, strict=True):
        own = found.select((found.scores > MIN_SCORE) & (box_size(found.boxes_xyxy).min(1) > 1))
        rows = zip(own.labels, own.scores.tolist(), own.boxes_xyxy.tolist(), strict=True)
        boxes = tuple(
            Box(name, x0, y0, x1 - x0, y1 - y0, certainty=score)
            for name, score, (x0, y0, x1, y1) in rows
        )
        samples.append(replace(picture, boxes=boxes))
    return samples


def sure_part(sample: Sample) -> Sample:
    """With only the boxes that a user would have been shown."""
    return replace(sample, boxes=tuple(b for b in sample.boxes if b.certainty > DEFAULT_THRESHOLD))


def quality_of(
    detections: Sequence[Detections], samples: Sequence[Sample], classes: list[str]
) -> float:
    return score_detections(detections, [s.boxes for s in samples], classes, "coco")["map"] or 0.0
