"""The gate of heads that format versions 2 and 3 saved: a one-class check of their detections.

If DINOv2 finds a box like its class's examples, it takes the object from the base's classes and
from those of format version 1; if not, it is suppressed. Boxes are one image's, as normalized xyxy.
The constants are part of those formats.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_iod.boxes import box_area, box_ioa, box_iou, xyxy_to_cxcywh
from hf_iod.methods.append_only.configuration import GateRecord
from hf_iod.methods.append_only.heads.interface import Proposals
from hf_iod.methods.append_only.pooling import dinov2_similarity
from hf_iod.modeling.nms import greedy_nms
from hf_iod.modeling.postprocess import SAME_OBJECT_IOU

# To a class's prototype, where its typical example has 1.
MIN_SIMILARITY, MIN_POOLED_SIMILARITY = 0.7, 0.6
SHARPNESS = 20.0
MIN_SCORE = 0.05  # lower scores are not worth the time that a crop takes
CONFIDENT_SCORE = 0.25  # from here on, a verified detection takes the object in full
SMALL_PIXELS = 64  # the side of an object whose crop is more blur than likeness

Similarity = Callable[[Tensor], Tensor]  # from boxes [N, 4] to [N, outputs]


@dataclass(frozen=True)
class Verifier:
    """A crop tells similar species apart, but takes time and needs a large object.

    An expert also has the whole image's tokens. Pooled in a box they cost nothing and work at any
    size, but they are coarser.
    """

    of_crops: Similarity
    of_pooled_tokens: Similarity | None
    size_wh: tuple[int, int]

    def __call__(self, boxes: Tensor, scores: Tensor, contested: Tensor | None) -> Tensor:
        """[N, outputs], from 0 to 1, for the boxes whose `scores` are positive."""
        if self.of_pooled_tokens is None:
            return self._by_crops(boxes, scores)
        verdicts = verdict(self.of_pooled_tokens(boxes), MIN_POOLED_SIMILARITY)
        if contested is None:
            return verdicts
        is_large = box_area(boxes * torch.tensor(self.size_wh * 2).to(boxes)) > SMALL_PIXELS**2
        asked = contested & is_large & (verdicts.amax(1) * scores > MIN_SCORE)
        return verdicts * torch.where(asked[:, None], self._by_crops(boxes, scores * asked), 1)

    def _by_crops(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """Boxes on the same object share one crop."""
        iou = box_iou(boxes, boxes)
        cropped = greedy_nms(scores, iou > SAME_OBJECT_IOU)
        index = cropped.nonzero()[:, 0]
        similarity = self.of_crops(boxes[index])
        table = similarity.new_zeros(len(boxes), similarity.shape[1]).index_put(
            (index,), similarity
        )
        return verdict(table, MIN_SIMILARITY)[(iou * cropped).argmax(1)]


def verdict(similarity: Tensor, least: float) -> Tensor:
    """A soft threshold, from 0 to 1."""
    return torch.sigmoid(SHARPNESS * (similarity - least))


class Gate:
    def __init__(self, head: Any, record: GateRecord) -> None:
        self.head, self.record = head, record
        prototypes = torch.zeros(len(record.prototypes), head.record.dinov2_width)
        head.register_buffer("prototypes", prototypes)

    def weights(self, proposals: Proposals) -> Tensor:
        """Far from its own domain, an expert's scores mean nothing."""
        if not self.record.min_similarity:
            return torch.ones_like(proposals.is_candidate, dtype=torch.float32)
        similarity = self._pooled_similarity(proposals.described("dinov2"))
        return verdict(similarity.amax(-1, keepdim=True), self.record.min_similarity)

    def overrule(self, own: Proposals, older: list[Proposals]) -> None:
        for image, boxes in enumerate(own.corners):
            base = [
                BaseQueries(each.corners[image], each.scores[image].amax(1), each.weights[image])
                for each in older
            ]
            verify = self._verifier(own, image) if self.head.rule.gated else None
            apply(verify, boxes, own.logits[image], own.weights[image], base)

    def _verifier(self, own: Proposals, image: int) -> Verifier:
        head, features = self.head, own.features
        assert head.helper
        dinov2 = head.shared.dinov2(head.helper)

        def of_crops(boxes_xyxy: Tensor) -> Tensor:
            embeddings = dinov2.embed_crops(features, image, xyxy_to_cxcywh(boxes_xyxy))
            similarity = embeddings @ head.get_buffer("prototypes").float().T
            return _nearest_by_output(similarity, self.record.prototypes, head.record.outputs)

        def of_tokens(boxes_xyxy: Tensor) -> Tensor:
            boxes = xyxy_to_cxcywh(boxes_xyxy).expand(len(own.boxes), -1, -1)
            return self._pooled_similarity(head.describe("dinov2", features, boxes)[image])

        return Verifier(of_crops, of_tokens if head.finds_own_boxes else None, features.size_wh)

    def _pooled_similarity(self, descriptors: Tensor) -> Tensor:
        similarity = dinov2_similarity(descriptors, self.head.means("dinov2"))
        return _nearest_by_output(similarity, self.head.mean_owners, self.head.record.outputs)

    def add_prototype(self, output: int, embeddings: Tensor) -> None:
        """Their mean direction, scaled so that a typical example's product with it is 1."""
        total, old = embeddings.sum(0), self.head.get_buffer("prototypes")
        # Each example is compared with the mean of the others: with itself in, it looks too near.
        similarities = (normalize(total - embeddings) * embeddings).sum(1)
        typical = similarities.median().clamp(0.1, 0.75) if len(embeddings) > 1 else 0.5
        new = normalize(total[None]) / typical
        self.head.register_buffer("prototypes", torch.cat([old, new.to(old)]))
        self.record.prototypes.append(output)


def _nearest_by_output(similarity: Tensor, owners: list[int], outputs: int) -> Tensor:
    """[..., outputs], from similarities [..., prototypes] to prototypes of the outputs `owners`."""
    is_own = torch.tensor(owners)[:, None] == torch.arange(outputs)
    return (similarity[..., None] * is_own.to(similarity)).amax(-2).clamp(min=0)


class BaseQueries(NamedTuple):
    """The queries of the base's classes, or of a task of format version 1."""

    boxes: Tensor  # [Q, 4]
    scores: Tensor  # [Q], of each query's best class
    weights: Tensor  # [Q, outputs]


def apply(
    verify: Verifier | None, boxes: Tensor, logits: Tensor, weights: Tensor, base: list[BaseQueries]
) -> None:
    """Change a head's score `weights` [Q, outputs], and the base's, in place."""
    probabilities = logits.float().sigmoid()
    scores = probabilities * weights
    best = scores.amax(1)
    if verify is None:  # nothing can be verified, so a score counts for no more than it is
        for other in base:
            other.weights.mul_(1 - _best_on(other.boxes, boxes, best)[:, None])
        return
    checked, contested = best > MIN_SCORE, torch.zeros_like(best, dtype=torch.bool)
    for other in base:
        on_base = (box_iou(boxes, other.boxes) > 0.1) & (other.scores > CONFIDENT_SCORE)
        contested = contested | on_base.any(1)
    verified = torch.where(checked[:, None], verify(boxes, best * checked, contested), MIN_SCORE)
    weights.mul_(verified)
    if not base:
        return
    best, labels = (verified * scores).max(1)
    distinct = greedy_nms(best, box_iou(boxes, boxes) > 0.5)
    shares = distinct * (verified * (scores / CONFIDENT_SCORE).clamp(max=1)).amax(1)
    is_label = labels[:, None] == torch.arange(scores.shape[1], device=labels.device)
    for other in base:
        # The base's score passes to the class, so that the object is renamed and never lost.
        inherited = is_label * (shares * _best_on(boxes, other.boxes, other.scores))[:, None]
        weights.copy_(weights.maximum(inherited / probabilities.clamp(min=MIN_SCORE)))
        taken = _best_on(other.boxes, boxes, shares)
        # A box on a part of such an object, or on a group of them, is verified by itself.
        covered = (box_ioa(other.boxes, boxes) * shares).sum(1) > 0.5
        asked = covered & (taken < 0.5) & (other.scores > CONFIDENT_SCORE)
        taken = torch.where(asked, verify(other.boxes, other.scores * asked, None).amax(1), taken)
        other.weights.mul_(1 - taken[:, None])


def _best_on(boxes: Tensor, others: Tensor, values: Tensor) -> Tensor:
    """For each box, the highest value among the `others` on the same object."""
    return ((box_iou(boxes, others) > 0.5) * values).amax(1)
