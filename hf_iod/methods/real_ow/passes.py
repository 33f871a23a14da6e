"""The transformer with REAL-OW's adapters, and the passes that can be made through it."""

import threading
from typing import Any

import torch
from torch import Tensor, nn

from hf_iod.detectors.detector import Detector
from hf_iod.detectors.transformer import Queries
from hf_iod.methods.real_ow.adapters import GENERAL, AdapterSet, activate_all, normalised
from hf_iod.modeling.features import Features
from hf_iod.modeling.heads import GrowingHead

_GATES_IN_USE = threading.Lock()  # PEFT keeps an adapter's scale on its layer


class Passes(nn.Module):
    """`forward` returns the queries of every pass, one after the other, the latest task's last."""

    def __init__(self, detector: Detector, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        # An untrained transformer is trained in place, and stored with the model.
        self.transformer = detector.transformer.fork()
        self.transformer.trained_whole = detector.backbone_only
        in_backbone = detector.backbone.attention_pattern(settings["placement"])
        self.general_in_backbone = in_backbone is not None
        self.general = AdapterSet(
            detector.backbone if in_backbone else self.transformer,
            GENERAL,
            settings["general_rank"],
            in_backbone or self.transformer.attention_pattern("encoder", settings["placement"]),
        )
        self.specific: list[AdapterSet] = []
        self.gates = nn.ParameterList()
        self.proposal_head = (
            GrowingHead(self.transformer.width) if self.transformer.two_stage else None
        )

    def extra_repr(self) -> str:
        return self.settings["specific_passes"]

    def grow(self, class_count: int) -> None:
        pattern = self.transformer.attention_pattern("decoder", self.settings["placement"])
        name, rank = f"task{len(self.specific) + 1}", self.settings["specific_rank"]
        self.specific.append(AdapterSet(self.transformer, name, rank, pattern))
        activate_all(self.transformer)
        gates = 0.5 + torch.rand(len(self.specific[-1].layers))
        self.gates.append(nn.Parameter(gates, requires_grad=False))
        if self.proposal_head:
            self.proposal_head.grow(class_count, self.transformer.proposal_weight())

    @property
    def separate(self) -> bool:
        return self.settings["specific_passes"] == "each"

    def strengths(self) -> Tensor:
        """[tasks, layers]: each specific adapter's gate times its norm."""
        pairs = zip(self.gates, self.specific, strict=True)
        return torch.stack([normalised(gates) * adapters.up_norms() for gates, adapters in pairs])

    def proposal_logits(self, tokens: Tensor, task: int) -> Tensor:
        assert self.proposal_head, "only a two-stage family has proposals"
        return (self.proposal_head.tasks[task] if self.separate else self.proposal_head)(tokens)

    def decode(self, maps: list[Tensor], task: int = -1, encoded: Any = None) -> Queries:
        """One pass: with that task's specific adapters alone, or else with all of them."""

        def rank(tokens: Tensor, _: Tensor) -> Tensor:
            return self.proposal_logits(tokens, task).amax(-1)

        with _GATES_IN_USE:
            for gates, adapters in zip(self.gates, self.specific, strict=True):
                in_use = not self.separate or adapters is self.specific[task]
                adapters.scale(normalised(gates) if in_use else None)
            try:
                return self.transformer(maps, rank, None, encoded)
            finally:
                for adapters in self.specific:
                    adapters.scale(None)  # a layer must not keep this step's graph

    def forward(self, maps: list[Tensor]) -> Queries:
        latest = self.decode(maps)
        earlier = range(len(self.specific) - 1 if self.separate else 0)
        passes = [*(self.decode(maps, task, latest.encoded) for task in earlier), latest]
        return Queries.of(lambda n: torch.cat([getattr(each, n) for each in passes], 1))

    def read_latest(self, features: Features) -> Queries:
        return self.decode(features.maps)
