"""The base's own classes, as a head."""

from hf_iod.methods.append_only.heads.interface import Head, Proposals
from hf_iod.modeling.features import Features


class BaseHead(Head):
    def propose(self, features: Features) -> Proposals:
        queries = features.decode(self.shared.detector.transformer)
        return Proposals(self, features, queries.base_logits, queries.boxes, queries.objectness)
