"""Converting a frozen network for OpenVINO, once for each machine."""

import hashlib
import io
import logging
import shutil
import sys
import warnings
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from PIL import Image
from torch import nn

from hf_iod.detectors.input_format import InputFormat
from hf_iod.scratch import ScratchFolder

MIN_PARAMETERS = 5_000_000  # converting a smaller network takes longer than it saves
_RECIPE = 3  # part of a converted network's name on disk; raise it when their graphs change
_EXAMPLE_SIZE, _CALIBRATION_SIZE = (229, 325), (336, 336)


class FrozenNetwork(nn.Module):
    """A batch of maps to a list of tensors, with no Python branch on the input's size."""

    digest: str | None = None  # of the weights; without one, it always runs in PyTorch
    is_convolutional = False
    input_channels = 3

    def allow_runtime(self, digest: str) -> None:
        if sum(parameter.numel() for parameter in self.parameters()) >= MIN_PARAMETERS:
            self.digest = digest

    def sensitive_part_and_rest(self) -> "tuple[FrozenNetwork, FrozenNetwork] | None":
        """The network in two, if its first layers should stay in float32 under bf16."""
        return None


def converted(network: FrozenNetwork, int8_for: InputFormat | None) -> Any:
    """The graph, or its file in the Hugging Face assets cache."""
    home = Path(constants.HF_ASSETS_CACHE, "hf-iod")
    kind, version = "int8" if int8_for else "float", openvino().__version__.split("-")[0]
    folder = home / f"{network.digest}-{kind}-{_RECIPE}-{version}"
    with suppress(OSError):
        if (folder / "sha256").read_bytes() == _checksum(folder):
            return folder / "network.xml"
    shutil.rmtree(folder, ignore_errors=True)
    with warnings.catch_warnings(action="ignore"):
        graph = _quantized(_graph_of(network), int8_for) if int8_for else _graph_of(network)
    with suppress(OSError, RuntimeError):  # a read-only or full disk, or another process won
        scratch = ScratchFolder(home)
        openvino().save_model(graph, scratch.path / "network.xml", compress_to_fp16=False)
        (scratch.path / "sha256").write_bytes(_checksum(scratch.path))
        shutil.copymode(home, scratch.path)
        scratch.path.rename(folder)
    return graph


def _checksum(folder: Path) -> bytes:
    digests = []
    for name in ("network.xml", "network.bin"):
        with (folder / name).open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)


def _graph_of(network: FrozenNetwork) -> Any:
    sides = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        example = torch.zeros(1, network.input_channels, *_EXAMPLE_SIZE)
        program = torch.export.export(network, (example,), dynamic_shapes=(sides,))
        graph = openvino().convert_model(program)
        graph.reshape([1, network.input_channels, -1, -1])
        _require_agreement(graph, network)
    return graph


def _require_agreement(graph: Any, network: FrozenNetwork) -> None:
    """At another size than the example's, which an export may hold on to without a word."""
    shape, generator = (1, network.input_channels, 56, 84), torch.Generator().manual_seed(0)
    probe = torch.rand(shape, generator=generator)
    compiled = openvino().Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for found, expected in zip(compiled(probe.numpy()).to_tuple(), network(probe), strict=True):
        tolerance = 0.01 * expected.abs().max().item()
        torch.testing.assert_close(torch.from_numpy(found), expected, atol=tolerance, rtol=0)


def _quantized(graph: Any, input_format: InputFormat) -> Any:
    """Calibrated on fixed photos, so that it is the same for every model and machine.

    They are scikit-learn's two samples, and their turned negatives for other colours and edges.
    """
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # of CUDA, unasked
    import nncf
    from sklearn.datasets import load_sample_images  # slow to import

    photos = map(Image.fromarray, load_sample_images().images)
    pixels = torch.stack([input_format.resize(photo, _CALIBRATION_SIZE) for photo in photos])
    pictures = input_format.normalize(torch.cat([pixels, 255 - pixels.flip(1).mT]))
    dataset = nncf.Dataset([each.contiguous().numpy() for each in pictures.split(1)])
    # With 8 bits in the weights, AVX2's 16-bit sums overflow.
    settings = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    nncf.set_log_level(logging.ERROR)
    with redirect_stdout(io.StringIO()):  # its progress bars would land among the results
        return nncf.quantize(
            graph,
            dataset,
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(pictures),
            advanced_parameters=settings,
        )


@cache
def openvino() -> Any:
    """It and NNCF send usage events, unless their telemetry package cannot be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino
