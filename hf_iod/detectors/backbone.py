"""The frozen backbone, made fast."""

import re
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from hf_iod.detectors.runtime import FrozenNetwork

# In these, a BatchNorm that is declared right after a convolution also runs right after it.
_FOLDABLE = ("resnet", "hgnet")
_PROBE_SIDE = 64


class Backbone(FrozenNetwork):
    """Pixels to the last `levels` feature maps, finest first."""

    def __init__(self, network: nn.Module, channels: list[int], levels: int, kind: str) -> None:
        super().__init__()
        self.network = network
        self.channels = list(channels)[-levels:]
        self.is_convolutional = any(name in kind for name in _FOLDABLE)
        if self.is_convolutional:
            fold_batch_norms(network)
            network.to(memory_format=torch.channels_last)

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        if self.is_convolutional:
            pixel_values = pixel_values.contiguous(memory_format=torch.channels_last)
        output = self.network(pixel_values)
        return list(getattr(output, "feature_maps", output))[-len(self.channels) :]

    def allow_runtime(self, digest: str) -> None:
        if self.is_convolutional:  # attention may get adapters, or pad by the size
            super().allow_runtime(digest)

    @cached_property
    @torch.no_grad()
    def strides(self) -> list[int]:
        probe = next(self.parameters()).new_zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE)
        return [_PROBE_SIDE // level.shape[2] for level in self(probe)]

    def attention_pattern(self, placement: str) -> str | None:
        """A pattern for the q, k or v projections, or None for a backbone without attention."""
        names = {"q": "query|q_proj", "k": "key|k_proj", "v": "value|v_proj"}
        pattern = rf".*\.({'|'.join(names[letter] for letter in placement)})"
        return (
            pattern
            if any(re.fullmatch(pattern, name) for name, _ in self.named_modules())
            else None
        )


def fold_batch_norms(network: nn.Module) -> None:
    """Multiply each frozen BatchNorm into the convolution before it."""
    for parent in list(network.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm).__name__.endswith("BatchNorm2d"):
                state = norm.state_dict()
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight,
                    conv.bias,
                    state["running_mean"],
                    state["running_var"],
                    getattr(norm, "eps", 1e-5),
                    state["weight"],
                    state["bias"],
                )
                setattr(parent, name, nn.Identity())
