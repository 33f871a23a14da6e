"""Box geometry, for NumPy arrays and PyTorch tensors alike.

A box is the last axis of an array, in one of two forms:

- xyxy: the top-left and bottom-right corners. Coordinates are continuous and start at 0, so a
  box's width is x1 - x0. Detections and metrics use it, in pixels of the upright image.
- cxcywh: the centre and the size. A model's `pred_boxes` use it, normalized to the range 0 to 1.
"""

from typing import Any, TypeVar

Boxes = TypeVar("Boxes", bound=Any)


def cxcywh_to_xyxy(boxes: Boxes) -> Boxes:
    result = boxes[..., [0, 1, 0, 1]]
    result[..., :2] -= boxes[..., 2:] / 2
    result[..., 2:] += boxes[..., 2:] / 2
    return result


def xyxy_to_cxcywh(boxes: Boxes) -> Boxes:
    result = boxes[..., [0, 1, 2, 3]]
    result[..., :2] = (boxes[..., :2] + boxes[..., 2:]) / 2
    result[..., 2:] = box_size(boxes)
    return result


def box_size(boxes_xyxy: Boxes) -> Boxes:
    """[..., 2]: width and height."""
    return boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]


def box_area(boxes_xyxy: Boxes) -> Boxes:
    return box_size(boxes_xyxy).prod(-1)


def box_iou(first_xyxy: Boxes, second_xyxy: Boxes) -> Boxes:
    """[..., N, M]: intersection over union. It is 0 for boxes of no area."""
    shared = _intersection(first_xyxy, second_xyxy)
    union = box_area(first_xyxy)[..., None] + box_area(second_xyxy)[..., None, :] - shared
    return shared / union.clip(min=1e-12)


def box_ioa(first_xyxy: Boxes, second_xyxy: Boxes) -> Boxes:
    """[N, M]: intersection over the first box's area, which is how much of it lies inside."""
    return _intersection(first_xyxy, second_xyxy) / box_area(first_xyxy)[:, None].clip(min=1e-12)


def _intersection(first: Boxes, second: Boxes) -> Boxes:
    width, height = (
        first[..., None, axis + 2].clip(max=second[..., None, :, axis + 2])
        - first[..., None, axis].clip(min=second[..., None, :, axis])
        for axis in (0, 1)
    )
    return width.clip(min=0) * height.clip(min=0)
