"""PEFT adapters on a detector, and telling what was learned from what was pretrained."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import Linear, LoraLayer
from torch import Tensor, nn
from torch.nn.functional import linear

from hf_iod.errors import ModelError


class MergingLinear(Linear):
    """A layer with one adapter, which multiplies once, by a merged copy of the weight.

    PEFT's own merge writes into the base's weight, which the frozen path shares.
    """

    lora_A: Any
    lora_B: Any
    base_layer: Any

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        [name] = self.lora_A
        down, up, base = self.lora_A[name].weight, self.lora_B[name].weight, self.base_layer
        merged = _merge(base.weight, down, up)
        if up.requires_grad:
            return _MergedLinearFunction.apply(x, down, up, merged, base.bias)
        return linear(x, merged, base.bias)


@torch.no_grad()
def _merge(weight: Tensor, down: Tensor, up: Tensor) -> Tensor:
    with torch.autocast(weight.device.type, enabled=False):
        return torch.addmm(weight, up, down)


class _MergedLinearFunction(torch.autograd.Function):
    """Gives the adapter its gradients without ever forming the whole weight's."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, down: Tensor, up: Tensor, merged: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, down, up, merged)
        return linear(x, merged, bias).detach()  # as a view, it could not be changed later

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, down, up, merged = (tensor.to(gradient.dtype) for tensor in ctx.saved_tensors)
        inputs, errors = x.flatten(0, -2), gradient.flatten(0, -2)
        of_x = (errors @ merged).view(x.shape) if ctx.needs_input_grad[0] else None
        of_down = (errors @ up).T @ inputs
        of_up = errors.T @ (inputs @ down.T)
        return of_x, of_down, of_up, None, None


def add_lora(
    holder: nn.Module, name: str, rank: int, pattern: str, gated: bool = False
) -> dict[str, Any]:
    """Adapt the projections whose names match `pattern`. Every weight is left frozen.

    `gated` adapters may be several to a layer, and have their scale changed from pass to pass.
    """
    inside_adapter = re.compile(r"\.(base_layer|lora_)")
    targets = [
        path
        for path, module in holder.named_modules()
        if isinstance(module, nn.Linear | nn.Conv2d | LoraLayer)
        and re.fullmatch(pattern, path)
        and not inside_adapter.search(path)
    ]
    if not targets:
        raise ModelError(f"This base has no projection to adapt that matches {pattern}")
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules="|".join(map(re.escape, targets)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Already found a `peft_config`")
        inject_adapter_in_model(config, holder, adapter_name=name)
    holder.requires_grad_(False).eval()
    layers = {path: holder.get_submodule(path) for path in targets}
    for layer in layers.values():
        if not gated and type(layer) is Linear:
            layer.__class__ = MergingLinear
    return layers


def by_layer(paths: Iterable[str]) -> list[list[str]]:
    """The paths of projections, grouped by the numbered layer that they lie in."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        layer = re.match(r".*\.\d+\.", path)
        groups.setdefault(layer[0] if layer else path, []).append(path)
    return list(groups.values())


def lora_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [weight for name, weight in module.named_parameters() if ".lora_" in name]


def learned_state(module: nn.Module) -> dict[str, Tensor]:
    """A pretrained model is always held as `network`; in one, only the adapters are ours.

    A module whose `trained_whole` is set has no pretrained weights.
    """
    whole = tuple(
        f"{name}." if name else ""
        for name, child in module.named_modules()
        if getattr(child, "trained_whole", False)
    )
    return {
        name: tensor
        for name, tensor in module.state_dict().items()
        if "network" not in name.split(".") or ".lora_" in name or name.startswith(whole)
    }
