"""The interface between the methods and a detector family: feature maps in, queries out.

A family's own `forward` does the work. Its backbone is replaced by a stub that hands over maps
computed earlier, and hooks on its proposal heads let a caller steer the top-k selection. What the
stub and the hooks need travels in a context variable, so threads can share a model.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

Ranker = Callable[[Tensor, Tensor], Tensor]
"""First-stage features [B, T, D] and the base's own ranking [B, T] to a new ranking [B, T]."""

PER_QUERY = ("hidden", "boxes", "base_logits", "objectness")


@dataclass
class Queries:
    """One pass of a transformer. Boxes are (cx, cy, w, h), as fractions of the image."""

    hidden: Tensor  # [B, Q, D]
    boxes: Tensor  # [B, Q, 4]
    base_logits: Tensor  # [B, Q, labels]; their sigmoid is the base's own score
    objectness: Tensor  # [B, Q]; the base's logit that there is any object
    earlier_layers: list["Queries"] = field(default_factory=list)  # only when training
    tokens: Tensor | None = None  # [B, T, D], two-stage families only, like the next two
    token_boxes: Tensor | None = None  # [B, T, 4]
    token_ranking: Tensor | None = None  # [B, T]
    encoded: Any = None  # lets another pass skip the encoder

    @staticmethod
    def of(part: Callable[[str], Tensor]) -> "Queries":
        """Queries from a function that gives each of their PER_QUERY tensors by name."""
        return Queries(part("hidden"), part("boxes"), part("base_logits"), part("objectness"))

    def select(self, index: Tensor) -> "Queries":
        """Some of the queries, the same in every image."""
        return Queries.of(lambda name: getattr(self, name)[:, index])

    def encoder_features(self) -> Tensor:
        """[B, positions, C]; of the coarsest level, where the encoder returns maps."""
        state = self.encoded.last_hidden_state
        return state if isinstance(state, Tensor) else state[-1].flatten(2).mT


@dataclass
class Pass:
    """The state of one call."""

    transformer: "Transformer"
    maps: list[Tensor]
    ranker: Ranker | None
    guide: "Transformer | None"
    layer_outputs: list[Tensor] = field(default_factory=list)
    tokens: Tensor | None = None
    ranking: Tensor | None = None
    proposal_deltas: Tensor | None = None
    guided: "tuple[Queries, Pass] | None" = None


_PASS: ContextVar[Pass] = ContextVar("transformer pass")


class MapsStub(nn.Module):
    """In a backbone's place. `wrap` gives the maps the form that it would have returned."""

    def __init__(self, wrap: Callable[[list[Tensor]], Any]) -> None:
        super().__init__()
        self._wrap = wrap

    def forward(self, *_: Any, **__: Any) -> Any:
        call = _PASS.get()
        return self._wrap(call.maps[call.transformer.levels])


def with_masks(maps: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [(level, torch.ones_like(level[:, 0], dtype=torch.bool)) for level in maps]


def _record_layer(module: nn.Module, inputs: Any, output: Tensor) -> None:
    _PASS.get().layer_outputs.append(output)


def _rank_proposals(module: nn.Module, inputs: tuple[Tensor], scores: Tensor) -> Tensor:
    call = _PASS.get()
    call.tokens, call.ranking = inputs[0], call.transformer.own_ranking(scores)
    if call.ranker is None:
        return scores
    call.ranking = call.ranker(call.tokens, call.ranking)
    return call.ranking.detach()[..., None].expand_as(scores)


def _place_proposals(module: nn.Module, inputs: Any, deltas: Tensor) -> Tensor | None:
    call = _PASS.get()
    call.proposal_deltas = deltas
    if call.guide is None:
        return None
    ranking = call.ranking
    assert ranking is not None, "every family scores its proposals before it places them"
    with torch.no_grad():
        call.guided = call.guide.run(call.maps, lambda tokens, own: ranking)
    return call.guided[1].proposal_deltas


class Transformer(nn.Module):
    """Everything of a detector after its backbone. A family subclasses this."""

    square_input: ClassVar[bool] = False
    default_image_size: int = 640
    # Patterns for PEFT, over the names of this module's children.
    projections: ClassVar[str] = (
        r".*\.(encoder|decoder)\..*layers\.\d+\.(self_attn|encoder_attn|mlp)\.(\w+|layers\.\d)"
    )
    trained_whole: bool = False  # set where no weight is pretrained
    min_side: int = 32  # of an image that the network can run on
    levels: slice  # those of the backbone's maps that the network reads
    # Where the backbone's layers lie: in what `backbone_of` gives, and in the stock model.
    backbone_paths = "", "model.backbone.model."

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.width: int = network.config.d_model
        self.replace_backbone()
        for layer in network.model.decoder.layers:
            layer.register_forward_hook(_record_layer)
        if heads := self.proposal_heads():
            heads[0].register_forward_hook(_rank_proposals)
            heads[1].register_forward_hook(_place_proposals)

    @staticmethod
    def backbone_of(network: Any) -> nn.Module:
        """Pixels to maps. It must be asked for before the family takes the network."""
        return network.model.backbone.model

    def replace_backbone(self) -> None:
        self.levels = slice(-len(self.network.model.backbone.intermediate_channel_sizes), None)
        self.network.model.backbone = MapsStub(with_masks)

    @property
    def two_stage(self) -> bool:
        return self.proposal_heads() is not None

    def proposal_heads(self) -> tuple[nn.Module, nn.Module] | None:
        """The first stage's score head and box head, where there is a first stage."""
        return None

    def own_ranking(self, proposal_scores: Tensor) -> Tensor:
        return proposal_scores.amax(-1)

    def proposal_weight(self) -> Tensor:
        """One direction in the first stage's features that ranks about as the base does."""
        heads: Any = self.proposal_heads()
        return heads[0].weight.mean(0)

    def box_projections(self) -> str:
        """A pattern for the further layers that are adapted where the boxes may change too."""
        raise NotImplementedError

    def attention_pattern(self, part: str, placement: str) -> str:
        """The q, k or v projections of the "encoder" or the "decoder"."""
        # In deformable attention, the query only makes the sampling offsets and their weights.
        names = {"q": "q_proj|sampling_offsets", "k": "k_proj|attention_weights"}
        names["v"] = "v_proj|value_proj"
        return rf".*\.{part}\..*\.({'|'.join(names[letter] for letter in placement)})"

    def check_image_size(self, longest_side: int) -> None:
        """Raise OptionError if the family cannot run at this size."""

    def maps_needed(self) -> int | None:
        """How many of the backbone's last maps are read, if not all."""
        return None

    def read(self, output: Any, layer_outputs: list[Tensor]) -> Queries:
        """Queries from the network's output and its decoder layers' outputs."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: frozen parameters would not stop BatchNorm from moving."""
        return super().train(False)

    @contextmanager
    def with_dropout(self) -> Iterator[None]:
        """Training mode for the attention layers alone, which hold the dropout and no BatchNorm."""
        layers = [layer for layer in self.modules() if hasattr(layer, "self_attn")]
        try:
            for layer in layers:
                layer.train()
            yield
        finally:
            self.eval()

    def fork(self) -> Self:
        """A copy that shares every weight, ready for adapters of its own."""
        shared = {id(tensor): tensor for tensor in chain(self.parameters(), self.buffers())}
        return copy.deepcopy(self, shared)

    def forward(
        self,
        maps: list[Tensor],
        ranker: Ranker | None = None,
        guide: "Transformer | None" = None,
        encoded: Any = None,
    ) -> Queries:
        """Decode maps. With a `guide`, every box is the guide's, for the proposals ranked here."""
        queries, call = self.run(maps, ranker, guide, encoded)
        if guide is not None:
            with torch.no_grad():
                guided = call.guided[0] if call.guided else guide(maps)
            queries.boxes, queries.earlier_layers = guided.boxes, []
        return queries

    def run(
        self,
        maps: list[Tensor],
        ranker: Ranker | None = None,
        guide: "Transformer | None" = None,
        encoded: Any = None,
    ) -> tuple[Queries, Pass]:
        call = Pass(self, maps, ranker, guide)
        token = _PASS.set(call)
        try:
            no_pixels = maps[-1].new_zeros(len(maps[-1]), 3, 1, 1)
            output = self.network(no_pixels, **{"encoder_outputs": encoded} if encoded else {})
        finally:
            _PASS.reset(token)
        queries = self.read(output, call.layer_outputs)
        if (state := output.get("encoder_last_hidden_state")) is not None:
            queries.encoded = BaseModelOutput(state)
        if call.tokens is not None:
            queries.tokens, queries.token_ranking = call.tokens, call.ranking
            queries.token_boxes = output.enc_outputs_coord_logits.sigmoid()
        return queries, call


def sigmoid_queries(hidden: Tensor, boxes: Tensor, logits: Tensor) -> Queries:
    """Queries of a family whose class head is a sigmoid."""
    return Queries(hidden, boxes, logits, logits.amax(-1))
