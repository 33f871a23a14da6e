"""Running the frozen networks: through OpenVINO on a CPU, and in PyTorch anywhere else."""

import platform
import sys
import tempfile
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from torch import Tensor, nn

from hf_iod.detectors.input_format import InputFormat
from hf_iod.detectors.quantization import quantized

MIN_PARAMETERS = 5_000_000  # converting a smaller network takes longer than it saves
_RECIPE = 2  # part of a converted network's name on disk; raise it when their graphs change
_EXAMPLE_SIDE = 224

_COMPILED: dict[tuple[str, str, int], Any] = {}
_COMPILING = threading.Lock()


class FrozenNetwork(nn.Module):
    """Pixel values to a list of tensors, with no Python branch on the input's size."""

    digest: str | None = None  # of the weights; without one, it always runs in PyTorch
    is_convolutional = False

    def allow_runtime(self, digest: str) -> None:
        if sum(parameter.numel() for parameter in self.parameters()) >= MIN_PARAMETERS:
            self.digest = digest


@dataclass(frozen=True)
class Runtime:
    """Calls a frozen network. With no `precision`, that is its own `forward`."""

    # "float32"; "training": bf16 if the CPU has it; "auto": else int8 too; or "int8" in any case
    precision: str | None = None
    input_format: InputFormat | None = None  # int8 is calibrated on pictures in this format

    def precision_of(self, network: FrozenNetwork) -> str:
        """int8 is for convolutions alone: in a transformer it was no faster."""
        if not (self.precision and network.digest) or self.precision == "float32":
            return "float32"
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        wants_int8 = self.precision == "int8" or (
            self.precision == "auto" and is_x86 and not _has_bf16()
        )
        if wants_int8 and network.is_convolutional:
            return "int8"
        return "bf16" if _has_bf16() else "float32"

    def __call__(self, network: FrozenNetwork, pixel_values: Tensor) -> list[Tensor]:
        is_plain = pixel_values.is_cpu and pixel_values.dtype == torch.float32
        if not (self.precision and network.digest and is_plain and len(pixel_values)):
            return network(pixel_values)
        compiled, results = self._compiled(network), []
        for image in pixel_values.split(1):  # one by one, so no result depends on its batch
            request = compiled.create_infer_request()
            outputs = request.infer([image.contiguous().numpy()], share_inputs=True).to_tuple()
            results.append([_channels_last(torch.from_numpy(each)) for each in outputs])
        return results[0] if len(results) == 1 else list(map(torch.cat, zip(*results, strict=True)))

    def _compiled(self, network: FrozenNetwork) -> Any:
        precision, threads = self.precision_of(network), torch.get_num_threads()
        key = str(network.digest), precision, threads
        with _COMPILING:
            if key not in _COMPILED:
                settings = {
                    "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
                    "INFERENCE_NUM_THREADS": threads,
                    "ENABLE_HYPER_THREADING": True,
                    "ENABLE_CPU_PINNING": False,  # two processes would pin to the same cores
                }
                graph = self._graph(network, precision == "int8")
                _COMPILED[key] = _openvino().Core().compile_model(graph, "CPU", settings)
            return _COMPILED[key]

    def _graph(self, network: FrozenNetwork, int8: bool) -> Any:
        """Converted once for each machine, and kept in the Hugging Face assets cache."""
        openvino, home = _openvino(), Path(constants.HF_ASSETS_CACHE, "hf-iod")
        kind, version = "int8" if int8 else "float", openvino.__version__.split("-")[0]
        folder = home / f"{network.digest}-{kind}-{_RECIPE}-{version}"
        if (folder / "network.xml").is_file():
            return folder / "network.xml"
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            warnings.catch_warnings(action="ignore"),
        ):
            source = (
                quantized(network, self.input_format) if int8 and self.input_format else network
            )
            example = torch.zeros(1, 3, _EXAMPLE_SIDE, _EXAMPLE_SIDE)
            traced = torch.jit.trace(lambda x: tuple(source(x)), example, check_trace=False)
            graph = openvino.convert_model(traced, example_input=example, input=[[1, 3, -1, -1]])
        with suppress(OSError, RuntimeError):  # a read-only or full disk, or another process won
            home.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                partial = Path(scratch, "partial")
                openvino.save_model(graph, partial / "network.xml", compress_to_fp16=False)
                partial.rename(folder)
        return graph


def _channels_last(output: Tensor) -> Tensor:
    """The layout that the heads read fastest. OpenVINO takes ten times as long to make it."""
    return output.contiguous(memory_format=torch.channels_last) if output.ndim == 4 else output


@cache
def _has_bf16() -> bool:
    return "BF16" in _openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def _openvino() -> Any:
    """Importing it sends a usage event, unless its telemetry package cannot be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino
