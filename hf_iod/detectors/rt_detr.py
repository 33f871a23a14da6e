"""RT-DETR and RT-DETRv2: two stages, on a square image."""

from itertools import count
from typing import Any

from torch import Tensor, nn

from hf_iod.detectors.transformer import Queries, Transformer, sigmoid_queries
from hf_iod.errors import OptionError


def _cast_references(decoder: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    """The library caches anchors by dtype, and those made under CUDA's autocast are float32."""
    kwargs["reference_points"] = kwargs["reference_points"].to(next(decoder.parameters()).dtype)


class RtDetr(Transformer):
    square_input = True

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        # Anchors and positions follow the input, so that any image size works.
        network.config.anchor_image_size = None
        for module in network.modules():
            if hasattr(module, "eval_size"):
                module.eval_size = None
        network.model.decoder.register_forward_pre_hook(_cast_references, with_kwargs=True)
        strides, queries = network.config.feat_strides, network.config.num_queries
        self.min_side = next(
            side for side in count(32, 32) if sum((side // s) ** 2 for s in strides) >= queries
        )

    def check_image_size(self, longest_side: int) -> None:
        if longest_side % 32 or longest_side < self.min_side:
            raise OptionError(
                f"--image-size {longest_side}: this base needs a multiple of 32 that is large "
                f"enough for {self.network.config.num_queries} proposals."
            )

    def proposal_heads(self) -> tuple[nn.Module, nn.Module]:
        return self.network.model.enc_score_head, self.network.model.enc_bbox_head

    def box_projections(self) -> str:
        last = getattr(self.network, "eval_idx", self.network.config.decoder_layers - 1)
        return rf"network\.model\.(decoder\.bbox_embed\.{last}|enc_bbox_head)\..*"

    def read(self, output: Any, layer_outputs: list[Tensor]) -> Queries:
        boxes, logits = output.intermediate_reference_points, output.intermediate_logits
        *earlier, queries = map(sigmoid_queries, layer_outputs, boxes.unbind(1), logits.unbind(1))
        queries.earlier_layers = earlier
        return queries
