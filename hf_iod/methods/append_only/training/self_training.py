"""Self-training: an expert's own detections, as labels of pictures that have none."""

from collections.abc import Sequence
from dataclasses import replace

from hf_iod.boxes import box_size
from hf_iod.data.records import Box, Sample
from hf_iod.detections import Detections
from hf_iod.metrics.scores import score_detections

SURE, DOUBTFUL = 0.5, 0.25  # a score between the two makes a box neither object nor background


def labelled_by(detections: Sequence[Detections], pictures: Sequence[Sample]) -> list[Sample]:
    """Those of the pictures that have a sure detection."""
    samples = []
    for found, picture in zip(detections, pictures, strict=True):
        own = found.select((found.scores > DOUBTFUL) & (box_size(found.boxes_xyxy).min(1) > 1))
        rows = zip(own.labels, own.scores.tolist(), own.boxes_xyxy.tolist(), strict=True)
        boxes = tuple(
            Box(name, x0, y0, x1 - x0, y1 - y0, crowd=score <= SURE)
            for name, score, (x0, y0, x1, y1) in rows
        )
        if not all(box.crowd for box in boxes):
            samples.append(replace(picture, boxes=boxes))
    return samples


def quality_of(
    detections: Sequence[Detections], samples: Sequence[Sample], classes: list[str]
) -> float:
    return score_detections(detections, [s.boxes for s in samples], classes, "coco")["map"] or 0.0
