"""COCO's average precision, through faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

from faster_coco_eval import COCO, COCOeval_faster

from hf_iod.data.records import Box
from hf_iod.detections import Array, Detections

# COCO has no `difficult`, but ignores an object whose area is past its range, in the same way.
_IGNORED_AREA = 1e11


def precisions(
    detections: Sequence[Detections], objects: Sequence[Sequence[Box]], classes: Sequence[str]
) -> dict[str, Array]:
    """Each class's AP at the ten IoU thresholds from 0.5 to 0.95."""
    ids = {name: index for index, name in enumerate(classes, 1)}
    truth = [
        _entry(
            image, ids[b.name], b.xyxy, _IGNORED_AREA if b.difficult else 1, iscrowd=int(b.crowd)
        )
        for image, boxes in enumerate(objects, 1)
        for b in boxes
        if b.name in ids
    ]
    found = [
        _entry(image, ids[label], box, 1, iscrowd=0, score=score)
        for image, d in enumerate(detections, 1)
        for label, score, box in zip(
            d.labels, d.scores.tolist(), d.boxes_xyxy.tolist(), strict=True
        )
        if label in ids
    ]
    sets = (_dataset(entries, len(objects), ids) for entries in (truth, found))
    evaluation = COCOeval_faster(*sets, "bbox", print_function=lambda *_: None)
    evaluation.params.maxDets = [max((len(d.scores) for d in detections), default=0) + 1]
    evaluation.evaluate()
    evaluation.accumulate()
    table = evaluation.eval["precision"][:, :, :, 0, -1]  # [IoU, recall, class]; all areas
    return {name: table[:, :, index].mean(1) for index, name in enumerate(classes)}


def _entry(image: int, category: int, xyxy: Sequence[float], area: float, **more: Any) -> dict:
    x0, y0, x1, y1 = xyxy
    bbox = [x0, y0, x1 - x0, y1 - y0]
    return {"image_id": image, "category_id": category, "bbox": bbox, "area": area, **more}


def _dataset(entries: list[dict], images: int, ids: dict[str, int]) -> Any:
    return COCO(
        {
            "images": [{"id": image} for image in range(1, images + 1)],
            "categories": [{"id": index, "name": name} for name, index in ids.items()],
            # Ids start at 1: the evaluator reads a match with id 0 as no match.
            "annotations": [entry | {"id": index} for index, entry in enumerate(entries, 1)],
        }
    )
