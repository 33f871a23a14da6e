"""A linear classifier on the base's own queries."""

from torch import Tensor, nn

from hf_iod.boxes import box_iou, cxcywh_to_xyxy
from hf_iod.detectors.pinning import Pin
from hf_iod.detectors.transformer import Queries
from hf_iod.methods.append_only.configuration import HeadRecord
from hf_iod.methods.append_only.heads.interface import Proposals, Shared
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.heads.network import rows_of
from hf_iod.methods.append_only.pooling import backbone_width, describe_decoder, describe_queries
from hf_iod.modeling.features import Features


class LinearHead(LearnedHead):
    def __init__(self, record: HeadRecord, shared: Shared, helper: Pin | None) -> None:
        super().__init__(record, shared, helper)
        self._decoder_width = shared.detector.transformer.width + 1
        inputs = self._decoder_width + backbone_width(shared.detector.backbone.channels[-3:-1])
        self.classifier = nn.Linear(inputs, record.outputs).requires_grad_(False)

    def queries(self, features: Features) -> Queries:
        return features.decode(self.shared.detector.transformer)

    def _inputs(self, features: Features) -> Tensor:
        queries = self.queries(features)
        return features.once("described queries", lambda: describe_queries(queries, features.maps))

    def find(self, features: Features) -> tuple[Tensor, ...]:
        queries = self.queries(features)
        logits = self.classifier(self._inputs(features).to(self.classifier.weight))
        return logits, queries.boxes, queries.objectness

    def describe_queries(self, name: str, proposals: Proposals) -> Tensor:
        """All but DINOv2's are parts of what the classifier reads."""
        if name == "dinov2":
            return super().describe_queries(name, proposals)
        start = 0 if name == "decoder" else self._decoder_width
        stop = start + self.statistics[name].mean.shape[1]
        return proposals.of_candidates(self._inputs(proposals.features)[..., start:stop])

    def describe(self, name: str, features: Features, boxes: Tensor) -> Tensor:
        """ "decoder" is that of the base's nearest query."""
        if name != "decoder":
            return super().describe(name, features, boxes)
        queries = self.queries(features)
        iou = box_iou(cxcywh_to_xyxy(boxes), cxcywh_to_xyxy(queries.boxes.float()))
        nearest = (iou + (iou > 0.5) * queries.objectness[:, None].sigmoid()).argmax(2, True)
        return rows_of(describe_decoder(queries), nearest)
