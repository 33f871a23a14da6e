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
from typing import Any, Literal

import torch
from huggingface_hub import constants
from PIL import Image
from torch import Tensor, nn

from hf_iod.detectors.input_format import InputFormat
from hf_iod.scratch import ScratchFolder
from hf_iod.seeding import seeded

MIN_PARAMETERS = 5_000_000  # converting a smaller network takes longer than it saves
_RECIPE = 4  # part of a converted network's name on disk; raise it when their graphs change
_EXAMPLE_SIZE, _PROBE_SIZE, _CALIBRATION_SIZE = (229, 325), (56, 84), (336, 336)
_SMOOTHING = 0.6  # SmoothQuant's alpha; NNCF's own 0.95 doubles DINOv2's error


class FrozenNetwork(nn.Module):
    """Batches of maps to a list of tensors, with no Python branch on the inputs' sizes."""

    digest: str | None = None  # of the weights; without one, it always runs in PyTorch
    is_convolutional = False
    int8: Literal["never", "if asked", "without bf16", "always"] = "never"  # on an x86 CPU
    returns_maps = False  # as [B, C, H, W]
    input_channels = 3
    size_axes = 2, 3

    def __init__(self) -> None:
        super().__init__()
        self.compiled: dict[tuple[str, int], Any] = {}  # by precision and threads

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"compiled": {}}

    def allow_runtime(self, digest: str) -> None:
        if sum(parameter.numel() for parameter in self.parameters()) >= MIN_PARAMETERS:
            self.digest = digest

    def random_inputs(self, height: int, width: int) -> tuple[Tensor, ...]:
        """Of the shapes that a picture of this size gives."""
        return (torch.rand(1, self.input_channels, height, width),)

    def input_of(self, pixel_values: Tensor) -> Tensor:
        """What it is given of a picture, for calibrating int8."""
        return pixel_values

    def sensitive_part_and_rest(self) -> "tuple[FrozenNetwork, FrozenNetwork] | None":
        """The network in two, if its first layers should stay in float32 under bf16."""
        return None


def converted(network: FrozenNetwork, int8_for: InputFormat | None) -> Any:
    """The graph, or its file in the Hugging Face assets cache."""
    home, version = Path(constants.HF_ASSETS_CACHE, "hf-iod"), openvino().__version__.split("-")[0]
    kind = "float" if not int8_for else "int8" if has_bf16() else "int7"
    folder = home / f"{network.digest}-{kind}-{_RECIPE}-{version}"
    with suppress(OSError):
        if (folder / "sha256").read_bytes() == _checksum(folder):
            return folder / "network.xml"
    shutil.rmtree(folder, ignore_errors=True)
    with warnings.catch_warnings(action="ignore"):
        graph = _graph_of(network)
        graph = _quantized(graph, network, int8_for) if int8_for else graph
    with suppress(OSError, RuntimeError):  # a read-only or full disk, or another process won
        scratch = ScratchFolder(home)
        openvino().save_model(graph, scratch.path / "network.xml", compress_to_fp16=False)
        (scratch.path / "sha256").write_bytes(_checksum(scratch.path))
        shutil.copymode(home, scratch.path)
        scratch.path.rename(folder)
    return graph


def digest_of(module: nn.Module) -> str:
    digest = hashlib.sha256(repr(module).encode())
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().float().contiguous().numpy())
    return digest.hexdigest()


def _checksum(folder: Path) -> bytes:
    digests = []
    for name in ("network.xml", "network.bin"):
        with (folder / name).open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)


def _graph_of(network: FrozenNetwork) -> Any:
    sides = dict.fromkeys(network.size_axes, torch.export.Dim.DYNAMIC)
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        with seeded(0):
            example, probe = (network.random_inputs(*size) for size in (_EXAMPLE_SIZE, _PROBE_SIZE))
        shapes = torch.export.ShapesCollection()
        for each in example:
            shapes[each] = sides
        graph = openvino().convert_model(
            torch.export.export(network, example, None, dynamic_shapes=shapes)
        )
        graph.reshape(
            {
                index: [-1 if axis in sides else size for axis, size in enumerate(each.shape)]
                for index, each in enumerate(example)
            }
        )
        _require_agreement(graph, network, probe)
    return graph


def _require_agreement(graph: Any, network: FrozenNetwork, probe: tuple[Tensor, ...]) -> None:
    """At another size than the example's, which an export may hold on to without a word."""
    compiled = openvino().Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs = compiled([each.numpy() for each in probe]).to_tuple()
    for found, expected in zip(outputs, network(*probe), strict=True):
        tolerance = 0.01 * expected.abs().max().item()
        torch.testing.assert_close(torch.from_numpy(found), expected, atol=tolerance, rtol=0)


def calibration_photos() -> list[Image.Image]:
    """Fixed, so that int8 is the same for every model and machine.

    They are scikit-learn's two samples, and their turned negatives for other colours and edges.
    """
    from sklearn.datasets import load_sample_images  # slow to import

    photos = load_sample_images().images
    return [*map(Image.fromarray, [*photos, *(255 - p[..., ::-1].swapaxes(0, 1) for p in photos)])]


def _quantized(graph: Any, network: FrozenNetwork, input_format: InputFormat) -> Any:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # of CUDA, unasked
    import nncf

    pixels = (input_format.resize(photo, _CALIBRATION_SIZE) for photo in calibration_photos())
    inputs = [network.input_of(input_format.normalize(each[None])) for each in pixels]
    advanced, settings = nncf.AdvancedQuantizationParameters(), dict[str, Any]()
    # With 8 bits in the weights, AVX2's 16-bit sums overflow. One with bf16 has VNNI's wider ones.
    advanced.overflow_fix = nncf.OverflowFix.DISABLE if has_bf16() else nncf.OverflowFix.ENABLE
    if not network.is_convolutional:
        advanced.smooth_quant_alphas.matmul = _SMOOTHING
        settings = {"model_type": nncf.ModelType.TRANSFORMER}
        settings["ignored_scope"] = nncf.Scope(names=_sensitive_layers(graph))
    nncf.set_log_level(logging.ERROR)
    with redirect_stdout(io.StringIO()):  # its progress bars would land among the results
        return nncf.quantize(
            graph,
            nncf.Dataset([each.contiguous().numpy() for each in inputs]),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(inputs),
            advanced_parameters=advanced,
            **settings,
        )


def _sensitive_layers(graph: Any) -> list[str]:
    """A vision transformer's attention, and the outputs of its last MLPs, which read outliers."""
    nodes = graph.get_ordered_ops()
    narrowing = [
        node
        for node in nodes
        if node.get_type_name() == "MatMul"
        and node.get_input_partial_shape(0)[-1].get_max_length()
        > node.get_output_partial_shape(0)[-1].get_max_length()
    ]
    kinds = "ScaledDotProductAttention", "Convolution"
    others = [node for node in nodes if node.get_type_name() in kinds]
    return [node.get_friendly_name() for node in others + narrowing[len(narrowing) * 7 // 12 :]]


@cache
def has_bf16() -> bool:
    return "BF16" in openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def openvino() -> Any:
    """It and NNCF send usage events, unless their telemetry package cannot be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino
