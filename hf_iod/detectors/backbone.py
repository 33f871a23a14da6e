"""The frozen backbone, made fast."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from hf_iod.detectors.conversion import FrozenNetwork

# In these, a BatchNorm that is declared right after a convolution also runs right after it.
_FOLDABLE = ("resnet", "hgnet")
_PROBE_SIDE = 64
POOLED_LEVELS = 3  # strides 8, 16 and 32 are kept, also where the transformer reads fewer


class Stages(FrozenNetwork):
    """A run of a convolutional backbone's stages. It returns the output of those at `taps`."""

    is_convolutional = returns_maps = True

    def __init__(self, stages: Sequence[nn.Module], taps: Sequence[int], channels: int = 3) -> None:
        super().__init__()
        self.network, self.taps, self.input_channels = nn.ModuleList(stages), list(taps), channels

    def forward(self, x: Tensor) -> list[Tensor]:
        x, outputs = x.contiguous(memory_format=torch.channels_last), []
        for index, stage in enumerate(self.network):
            x = stage(x)
            outputs += [x] * (index in self.taps)
        return outputs


class Backbone(FrozenNetwork):
    """Pixels to feature maps, finest first: the last `levels` that the network gives, or all."""

    returns_maps, int8 = True, "without bf16"

    def __init__(self, network: nn.Module, levels: int | None, kind: str) -> None:
        super().__init__()
        self.network, self._levels = network, levels and max(levels, POOLED_LEVELS)
        self._whole: tuple[Stages, ...] = ()  # in the network's place, if that gives too few maps
        self.is_convolutional = any(name in kind for name in _FOLDABLE)
        self._parts: dict[str, Stages] = {}  # they share the network's layers
        if self.is_convolutional:
            fold_batch_norms(network)
            network.to(memory_format=torch.channels_last)
            self._parts = self._cut_into_parts()
        self.channels = [level.shape[1] for level in self._probe()]

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        if self.is_convolutional:
            pixel_values = pixel_values.contiguous(memory_format=torch.channels_last)
        output = (self._whole[0] if self._whole else self.network)(pixel_values)
        return list(getattr(output, "feature_maps", output))[-(self._levels or 0) :]

    def allow_runtime(self, digest: str) -> None:
        if self.is_convolutional:  # attention may get adapters, or pad by the size
            super().allow_runtime(digest)
        for name, part in self._parts.items():
            part.digest = self.digest and f"{digest}-{name}"

    @property
    def shallow(self) -> Stages | None:
        """The stages up to the fine map, which is the third from last."""
        return self._parts.get("shallow")

    def sensitive_part_and_rest(self) -> tuple[Stages, Stages] | None:
        """Most of bf16's error in the last map arises before the stage of the first."""
        return (self._parts["stem"], self._parts["rest"]) if self._parts else None

    @cached_property
    def strides(self) -> list[int]:
        return [_PROBE_SIDE // level.shape[2] for level in self._probe()]

    @torch.no_grad()
    def _probe(self) -> list[Tensor]:
        return self(next(self.parameters()).new_zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))

    def _cut_into_parts(self) -> dict[str, Stages]:
        """The stages are the outermost modules that turn one map into another."""
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []

        def record(module: nn.Module, inputs: Any, output: Any) -> None:
            if inputs and isinstance(output, Tensor):
                inner = set(module.modules())
                calls[:] = [call for call in calls if call[0] not in inner]
                calls.append((module, inputs[0], output))

        hooks = [module.register_forward_hook(record) for module in self.network.modules()]
        maps = self._probe()
        for hook in hooks:
            hook.remove()
        stages, inputs, outputs = zip(*calls, strict=True)
        places = {id(output): index for index, output in enumerate(outputs)}
        is_chain = all(a is b for a, b in zip(inputs[1:], outputs, strict=False))
        if not (is_chain and all(id(level) in places for level in maps)):
            return {}
        taps = [places[id(level)] for level in maps]
        if len(taps) < POOLED_LEVELS:
            last_at_each_size = {output.shape[2]: index for index, output in enumerate(outputs)}
            finer = [index for index in last_at_each_size.values() if index < taps[0]]
            taps = [*finer, *taps][-POOLED_LEVELS:]
            self._whole = (Stages(stages[: taps[-1] + 1], taps),)
        first, fine, last = taps[0], taps[-3], taps[-1]
        shallow = Stages(stages[: fine + 1], [fine])
        shallow.int8 = "always"
        return {
            "shallow": shallow,
            "stem": Stages(stages[:first], [first - 1]),
            "rest": Stages(
                stages[first : last + 1], [tap - first for tap in taps], inputs[first].shape[1]
            ),
        }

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
