"""Which pictures of a pool are worth a person's time.

Each pick stands for the most of the pool that earlier picks do not, and that is new to the model.
That is weighed by what it has to teach: doubted objects, of classes that those picks have few of.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from hf_iod.detections import Detections

MIN_SCORE = 0.1
_ANY_PICTURE = 0.25  # what one with no doubt in it is worth, beside the usual one's 1
_BANDWIDTH = 0.5  # of the mean squared distance between two pictures
_MAX_TARGETS = 2000


def picks(
    found: Sequence[Detections], copies_of: Callable[[int], np.ndarray]
) -> Iterator[tuple[int, str]]:
    """Indices, best first, with the reason. `copies_of` gives a mask of a picture's near-copies."""
    classes = sorted({label for each in found for label in each.labels})
    doubts = np.sqrt([[_doubt(each, name) for name in classes] for each in found])
    descriptors = np.array([each.descriptor for each in found])
    targets = slice(None, None, math.ceil(len(found) / _MAX_TARGETS))
    novelty = np.array([each.novelty or 1 for each in found[targets]], np.float32).clip(max=2)
    distances = cdist(descriptors, descriptors[targets], "sqeuclidean").astype(np.float32)
    uncovered = np.exp(-distances / (_BANDWIDTH * distances.mean() + 1e-12))
    have = np.ones(len(classes))
    is_left = np.ones(len(found), bool)
    while is_left.any():
        gains = np.log1p(doubts / have)
        worth = gains.sum(1) / (gains.sum(1).mean() + 1e-12)
        merit = uncovered @ novelty * np.sqrt(_ANY_PICTURE + worth)
        best = int(np.where(is_left, merit, -1).argmax())
        name = classes[gains[best].argmax()] if worth[best] > _ANY_PICTURE else None
        yield best, _reason(found[best], name)
        have += doubts[best]
        uncovered = (uncovered - uncovered[best]).clip(min=0)
        is_left &= ~copies_of(best)
        is_left[best] = False


def _doubt(found: Detections, name: str) -> float:
    """1 for each object that is as likely there as not."""
    scores = found.scores[found.labels == name]
    return float((4 * scores * (1 - scores)).sum())


def _reason(found: Detections, name: str | None) -> str:
    reasons = ["unlike what the model has learned from"] * bool(found.unfamiliar)
    if name:
        reasons.append(f"uncertain about {name}")
    return "; ".join(reasons) or "unlike the pictures picked before it"
