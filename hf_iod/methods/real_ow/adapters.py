"""REAL-OW's adapters: a fixed orthonormal down-projection, and an up-projection from zero."""

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from hf_iod.detectors.adapters import add_lora, by_layer

GENERAL = "general"


class AdapterSet:
    """A view of one PEFT adapter, by the layer of the network that its parts lie in."""

    def __init__(self, holder: nn.Module, name: str, rank: int, pattern: str) -> None:
        self.name = name
        modules = add_lora(holder, name, rank, pattern, gated=True)
        for module in modules.values():
            nn.init.orthogonal_(module.lora_A[name].weight)
        self.layers = [[modules[path] for path in paths] for paths in by_layer(modules)]

    def ups(self) -> list[nn.Parameter]:
        """The paper's A, which is PEFT's B."""
        return [module.lora_B[self.name].weight for layer in self.layers for module in layer]

    def up_norms(self) -> Tensor:
        return self._norms("lora_B")

    def down_norms(self) -> Tensor:
        return self._norms("lora_A")

    def _norms(self, side: str) -> Tensor:
        """A Frobenius norm for each layer."""
        weights = ([getattr(m, side)[self.name].weight.flatten() for m in ms] for ms in self.layers)
        return torch.stack([torch.cat(layer).norm() for layer in weights])

    def scale(self, gates: Tensor | None) -> None:
        """Multiply each layer's adapters by its gate. None switches the set off."""
        for index, layer in enumerate(self.layers):
            for module in layer:
                module.scaling[self.name] = 0.0 if gates is None else gates[index]


def activate_all(holder: nn.Module) -> None:
    """PEFT runs only the adapter that it injected last; here the gates decide instead."""
    for module in holder.modules():
        if isinstance(module, LoraLayer):
            module.set_adapter(list(module.lora_A), inference_mode=True)


def normalised(gates: Tensor) -> Tensor:
    """Gates with a mean square of 1: Eq. 4 alone would send them all to zero."""
    return gates / gates.square().mean().sqrt()
