"""Running the frozen networks: through OpenVINO on a CPU, and in PyTorch anywhere else.

OpenVINO only saves time. Whatever goes wrong with it, the work goes on in PyTorch.
"""

import platform
import threading
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from hf_iod.console import say
from hf_iod.detectors.conversion import FrozenNetwork, converted, openvino
from hf_iod.detectors.input_format import InputFormat
from hf_iod.errors import first_line

_COMPILED: dict[tuple[str, str, int], Any] = {}
_COMPILING = threading.Lock()
_FAILED: set[str | None] = set()  # the digests of networks; None stands for all


@dataclass(frozen=True)
class Runtime:
    """Calls a frozen network, and is the one place that decides in which precision."""

    asked: str | None = None  # as --precision; with none, a network's own `forward` runs
    input_format: InputFormat | None = None  # int8 is calibrated on pictures in this format
    for_training: bool = False

    def for_head(self, precision: str) -> "Runtime":
        """`precision` is what "auto" means for that head."""
        return replace(self, asked=precision) if self.asked == "auto" else self

    def precision_of(self, network: FrozenNetwork) -> str:
        """int8 is for convolutions alone: in a transformer it was no faster."""
        if not self.compiles(network) or self.asked == "float32":
            return "float32"
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        by_default = is_x86 and not (self.for_training or _has_bf16())
        if network.is_convolutional and (self.asked == "int8" or by_default):
            return "int8"
        return "bf16" if _has_bf16() else "float32"

    def compiles(self, network: FrozenNetwork) -> bool:
        return (
            bool(self.asked and network.digest) and _is_usable() and network.digest not in _FAILED
        )

    def __call__(self, network: FrozenNetwork, pixel_values: Tensor) -> list[Tensor]:
        is_plain = pixel_values.is_cpu and pixel_values.dtype == torch.float32
        if is_plain and self.compiles(network) and len(pixel_values):
            try:  # one by one, so that no result depends on its batch
                each = [self._infer(network, image) for image in pixel_values.split(1)]
                return each[0] if len(each) == 1 else list(map(torch.cat, zip(*each, strict=True)))
            except Exception as error:  # the errors of exporting and converting share no base
                _give_up(network.digest, error)
        return network(pixel_values)

    def _infer(self, network: FrozenNetwork, image: Tensor) -> list[Tensor]:
        precision = self.precision_of(network)
        steps = [(network, precision)]
        if precision == "bf16" and (parts := network.sensitive_part_and_rest()):
            steps = list(zip(parts, ("float32", "bf16"), strict=True))
        arrays = [image.contiguous().numpy()]
        for step in steps:
            request = self._compiled(*step).create_infer_request()
            arrays = list(request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple())
        return [_channels_last(torch.from_numpy(each)) for each in arrays]

    def _compiled(self, network: FrozenNetwork, precision: str) -> Any:
        threads = torch.get_num_threads()
        key = str(network.digest), precision, threads
        with _COMPILING:
            if key not in _COMPILED:
                settings = {
                    "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
                    "INFERENCE_NUM_THREADS": threads,
                    "ENABLE_HYPER_THREADING": True,
                    "ENABLE_CPU_PINNING": False,  # two processes would pin to the same cores
                }
                graph = converted(network, self.input_format if precision == "int8" else None)
                _COMPILED[key] = openvino().Core().compile_model(graph, "CPU", settings)
            return _COMPILED[key]


def _channels_last(output: Tensor) -> Tensor:
    """The layout that the heads read fastest. OpenVINO takes ten times as long to make it."""
    return output.contiguous(memory_format=torch.channels_last) if output.ndim == 4 else output


def _is_usable() -> bool:
    if None not in _FAILED:
        try:
            _has_bf16()
        except Exception as error:  # not installed, or not for this machine
            _give_up(None, error)
    return None not in _FAILED


def _give_up(digest: str | None, error: Exception) -> None:
    with _COMPILING:
        if not _FAILED:
            say(f"Running in PyTorch, which is slower: OpenVINO failed ({first_line(error)}).")
        _FAILED.add(digest)


@cache
def _has_bf16() -> bool:
    return "BF16" in openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
