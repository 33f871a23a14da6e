"""Joining the detections of overlapping tiles into those of the picture."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from hf_iod.boxes import box_iou
from hf_iod.detections import Array, Detections
from hf_iod.tiles import Window

_EDGE = 0.01  # of a tile's side; a box that ends this near to a seam is cut by it
_SAME_OBJECT_IOU = 0.5
_CUT_WEIGHT = 0.5  # of a cut box's score, when an object's best view is chosen


def join_tiles(
    found: Sequence[Detections], windows: Sequence[Window], size_wh: tuple[int, int]
) -> Detections:
    """`found` are in pixels of their own tiles. An object gets the box of its best view.

    Where a seam cuts that box, it is extended by the object's other views.
    """
    frames = np.array(windows, float)
    tile = np.repeat(np.arange(len(found)), [len(each.scores) for each in found])
    joined = Detections.joined(found)
    boxes, scores = joined.boxes_xyxy + frames[tile][:, [0, 1, 0, 1]], joined.scores
    is_seam = frames != [0, 0, *size_wh]
    margin = _EDGE * (frames[:, 2:] - frames[:, :2]).max()
    cut = is_seam[tile] & (np.abs(boxes - frames[tile]) < margin)
    quality = np.where(cut.any(1), _CUT_WEIGHT, 1) * scores
    views = Detections(joined.labels, quality, boxes)
    inner = frames + is_seam * [margin, margin, -margin, -margin]
    chosen, object_boxes = [], []
    for group in _objects(views, cut.any(1), tile, frames):
        members = np.array(group)
        best = members[quality[members].argmax()]
        alike = members[joined.labels[members] == joined.labels[best]]
        extent = [*boxes[alike, :2].min(0), *boxes[alike, 2:].max(0)]
        box = np.where(cut[best], extent, boxes[best])
        if cut[best].any() and ((inner[:, :2] <= box[:2]) & (box[2:] <= inner[:, 2:])).all(1).any():
            # A tile saw all of it, and more around, so that one's verdict counts.
            whole = members[~cut[members].any(1)]
            if not len(whole):
                continue
            best = whole[scores[whole].argmax()]
            box = boxes[best]
        chosen.append(best)
        object_boxes.append(box)
    return Detections.of(joined.labels[chosen], scores[chosen], object_boxes)


def _objects(views: Detections, is_cut: Array, tile: Array, frames: Array) -> list[list[int]]:
    """Groups of views, at most one from each tile, that agree where their tiles overlap."""
    links, of_tile = [], [np.flatnonzero(tile == index) for index in range(len(frames))]
    for pair in combinations(range(len(frames)), 2):
        corners = frames[list(pair)]
        low, high = corners[:, :2].max(0), corners[:, 2:].min(0)
        if (low >= high).any():
            continue
        first, second = (of_tile[index] for index in pair)
        clipped = (views.boxes_xyxy[i].clip([*low, *low], [*high, *high]) for i in (first, second))
        iou = box_iou(*clipped)
        for i, j in zip(*np.nonzero(iou > _SAME_OBJECT_IOU), strict=True):
            weaker, stronger = sorted((first[i], second[j]), key=lambda view: views.scores[view])
            # A part of an object is often taken for another class.
            if is_cut[weaker] or views.labels[weaker] == views.labels[stronger]:
                links.append((iou[i, j] * views.scores[weaker], weaker, stronger))
    groups = [[view] for view in range(len(tile))]
    for _, weaker, stronger in sorted(links, reverse=True):
        if set(tile[groups[weaker]]).isdisjoint(tile[groups[stronger]]):
            groups[stronger] += groups[weaker]
            for view in groups[weaker]:
                groups[view] = groups[stronger]
    return list({id(group): group for group in groups}.values())
