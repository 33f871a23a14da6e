"""Running the frozen networks: through OpenVINO on a CPU, and in PyTorch anywhere else.

OpenVINO only saves time. Whatever goes wrong with it, the work goes on in PyTorch.
"""

import platform
import threading
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from hf_iod.console import say
from hf_iod.detectors.conversion import FrozenNetwork, converted, has_bf16, openvino
from hf_iod.detectors.input_format import InputFormat
from hf_iod.errors import first_line

# The networks hold these too, so a service frees those of the revisions that it has left.
_COMPILED: WeakValueDictionary[tuple[str, str, int], Any] = WeakValueDictionary()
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
        if not self.compiles(network) or self.asked == "float32":
            return "float32"
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        lacks_bf16 = not (self.for_training or has_bf16())
        by_default = is_x86 and {"always": True, "without bf16": lacks_bf16}.get(network.int8)
        if by_default or (self.asked == "int8" and network.int8 != "never"):
            return "int8"
        return "bf16" if has_bf16() else "float32"

    def uses_bf16(self) -> bool:
        return self.asked != "float32" and _is_usable() and has_bf16()

    def compiles(self, network: FrozenNetwork) -> bool:
        return (
            bool(self.asked and network.digest) and _is_usable() and network.digest not in _FAILED
        )

    def __call__(self, network: FrozenNetwork, *inputs: Tensor) -> list[Tensor]:
        is_plain = inputs[0].is_cpu and inputs[0].dtype == torch.float32
        if is_plain and self.compiles(network) and len(inputs[0]):
            try:  # one by one, so that no result depends on its batch
                images = zip(*(batch.split(1) for batch in inputs), strict=True)
                each = [self._infer(network, image) for image in images]
                return each[0] if len(each) == 1 else list(map(torch.cat, zip(*each, strict=True)))
            except Exception as error:  # the errors of exporting and converting share no base
                _give_up(network.digest, error)
        return network(*inputs)

    def _infer(self, network: FrozenNetwork, inputs: tuple[Tensor, ...]) -> list[Tensor]:
        precision = self.precision_of(network)
        steps = [(network, precision)]
        if precision == "bf16" and (parts := network.sensitive_part_and_rest()):
            steps = list(zip(parts, ("float32", "bf16"), strict=True))
        arrays = [each.contiguous().numpy() for each in inputs]
        for step in steps:
            request = self._compiled(*step).create_infer_request()
            arrays = list(request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple())
        outputs = map(torch.from_numpy, arrays)
        return list(map(_channels_last, outputs) if network.returns_maps else outputs)

    def _compiled(self, network: FrozenNetwork, precision: str) -> Any:
        threads = torch.get_num_threads()
        key = str(network.digest), precision, threads
        with _COMPILING:
            if (compiled := _COMPILED.get(key)) is None:
                is_reduced = precision != "float32" and has_bf16()
                settings = {
                    "INFERENCE_PRECISION_HINT": "bf16" if is_reduced else "f32",
                    "INFERENCE_NUM_THREADS": threads,
                    "ENABLE_HYPER_THREADING": True,
                    "ENABLE_CPU_PINNING": False,  # two processes would pin to the same cores
                }
                graph = converted(network, self.input_format if precision == "int8" else None)
                compiled = _COMPILED[key] = openvino().Core().compile_model(graph, "CPU", settings)
            network.compiled[precision, threads] = compiled
            return compiled


def _channels_last(output: Tensor) -> Tensor:
    """The layout that the heads read fastest. OpenVINO takes ten times as long to make it."""
    return output.contiguous(memory_format=torch.channels_last)


def _is_usable() -> bool:
    if None not in _FAILED:
        try:
            has_bf16()
        except Exception as error:  # not installed, or not for this machine
            _give_up(None, error)
    return None not in _FAILED


def _give_up(digest: str | None, error: Exception) -> None:
    with _COMPILING:
        if not _FAILED:
            say(f"Running in PyTorch, which is slower: OpenVINO failed ({first_line(error)}).")
        _FAILED.add(digest)
