"""One ONNX file, traced from the code that `predict` runs: resizing, model and post-processing."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import opset18 as op
from onnxscript import optimizer
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from hf_iod.detectors.input_format import SHORTEST_SIDE, InputFormat
from hf_iod.errors import ModelError
from hf_iod.inference.onnx_precision import store_weights_as
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.nms import FIXED_SHAPES, exports_fixed_shapes
from hf_iod.modeling.postprocess import postprocess
from hf_iod.modeling.resampling import resampled

OPSET = 18  # the first whose Resize can antialias
_ANY_INPUT = "Input `image`: uint8 RGB, [H, W, 3]. "
_FIXED_INPUT = "Input `image`: float32 RGB from 0 to 255, [1, 3, H, W]. A score of 0 is no object. "
DESCRIPTION = (
    "Outputs, by falling score: `boxes` (corners in the image's pixels), `scores` and `labels` "
    "(indices into the metadata's `names`). The image is seen whole, and never in tiles."
)
_OUTPUTS = ["boxes", "scores", "labels"]
_CHATTY = "torch.onnx", "onnx_ir", "onnxscript"  # loggers
_ANY = torch.export.Dim.DYNAMIC


class _Resizing(nn.Module):
    def __init__(self, formats: list[InputFormat]) -> None:
        super().__init__()
        self.formats = formats

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The factors that take boxes to the image's pixels, and its pixel values at each size."""
        (height, width, _), resized = image.shape, []
        for input_format in self.formats:
            new_width, new_height = input_format.size_wh(width, height)
            pixels = image.permute(2, 0, 1)[None].float()
            for size in ((height, new_width), (new_height, new_width)):  # rounded as by Pillow
                pixels = (interpolate(pixels, size, mode="bilinear", antialias=True) + 0.5).floor()
            resized.append(input_format.normalize(pixels))
        return torch.tensor([width, height] * 2).float(), *resized


class _SymbolicSizes(TorchFunctionMode):
    """Deformable DETR gives its maps' sizes to two functions that would fix them in the graph."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.as_tensor and isinstance(args[0], list):
            function = torch.tensor
        elif function is torch.linspace and isinstance(args[-1], torch.SymInt):
            start, end, steps = (torch.tensor([value]).float() for value in args)
            return start + torch.arange(args[2]) * ((end - start) / (steps - 1).clamp(min=1))
        return function(*args, **kwargs or {})


class _Detecting(nn.Module):
    """`thresholds` has one for each class."""

    def __init__(
        self, model: IncrementalDetector, sizes: list[int], thresholds: list[float]
    ) -> None:
        super().__init__()
        self.model, self.sizes, self.thresholds = model, sizes, thresholds

    def forward(self, scale: Tensor, pixel_values: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        pictures = self.model.pictures_of(dict(zip(self.sizes, pixel_values, strict=True)))
        with _SymbolicSizes():
            output = self.model.detect(pictures)
        found = postprocess(output, 0)
        found = found.where(found.scores > torch.tensor(self.thresholds)[found.labels])
        return found.boxes_xyxy * scale, found.scores, found.labels


class _OfFixedSize(nn.Module):
    """It takes what OpenCV's `blobFromImage` gives."""

    def __init__(self, detecting: _Detecting, formats: list[InputFormat]) -> None:
        super().__init__()
        self.detecting, self.formats = detecting, formats

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        height, width = image.shape[2:]
        pixel_values = [
            form.normalize(resampled(image, form.size_wh(width, height)[::-1]))
            for form in self.formats
        ]
        return self.detecting(torch.tensor([width, height] * 2).float(), pixel_values)


def export_onnx(
    model: IncrementalDetector,
    path: Path,
    threshold: float | None = None,
    precision: str = "float32",
    size_wh: tuple[int, int] | None = None,
) -> None:
    """With no `threshold`, the file obeys a calibrated model's own, or else cuts nothing."""
    manifest, state = model.history.manifest, model.state
    sizes = sorted({framing.image_size for framing in manifest.framings})
    cuts = state.thresholds_for(0 if threshold is None and not state.thresholds else threshold)
    detecting = _Detecting(model, sizes, [cuts[name] for name in state.columns])
    formats = list(map(manifest.format_at, sizes))
    file = (
        _of_fixed_size(detecting, formats, size_wh) if size_wh else _of_any_size(detecting, formats)
    )
    _tidy(file.graph)
    if precision != "float32":
        store_weights_as(precision, file.graph)
    shown = state.thresholds_for(threshold)
    facts = {"names": list(state.columns), "thresholds": [shown[name] for name in state.columns]}
    onnx.helper.set_model_props(file, {key: json.dumps(value) for key, value in facts.items()})
    onnx.save(file, path, format="protobuf")


def _of_fixed_size(
    detecting: _Detecting, formats: list[InputFormat], size_wh: tuple[int, int]
) -> Any:
    module, image = _OfFixedSize(detecting, formats), torch.zeros(1, 3, *size_wh[::-1])
    with torch.no_grad():
        module(image)  # fills the model's caches with real tensors
    before = FIXED_SHAPES.set(True)
    try:
        file = _traced(module, (image,), None, ["image"], _OUTPUTS)
    finally:
        FIXED_SHAPES.reset(before)
    file.doc_string = _FIXED_INPUT + DESCRIPTION
    return file


def _of_any_size(detecting: _Detecting, formats: list[InputFormat]) -> Any:
    """The two halves are traced apart, so that the model's shapes do not depend on a formula."""
    sizes, resizing = detecting.sizes, _Resizing(formats)
    between = ["scale", *(f"pixel_values_{size}" for size in sizes)]
    image = torch.zeros(7 * SHORTEST_SIDE + 5, 9 * SHORTEST_SIDE + 3, 3, dtype=torch.uint8)
    scale, *pixel_values = resizing(image)
    sides = {} if formats[0].square else {2: _ANY, 3: _ANY}
    if sides:
        shape = 13 * SHORTEST_SIDE + 5, 15 * SHORTEST_SIDE + 11
        pixel_values = [torch.zeros(1, 3, *shape) for _ in sizes]
    with torch.no_grad():
        detecting(scale, pixel_values)  # fills the model's caches with real tensors
    first = _traced(resizing, (image,), ({0: _ANY, 1: _ANY},), ["image"], between)
    second = _traced(
        detecting, (scale, pixel_values), (None, [sides] * len(sizes)), between, _OUTPUTS
    )
    dimensions = (d for each in second.graph.input[1:] for d in each.type.tensor_type.shape.dim[2:])
    if sides and any(dimension.dim_value for dimension in dimensions):
        raise ModelError(
            "This base could be traced for one size of picture alone. Give it as --input-size."
        )
    first = onnx.compose.add_prefix(first, "resizing/", rename_inputs=False)
    links = [(f"resizing/{name}", name) for name in between]
    file = onnx.compose.merge_models(first, second, links, doc_string=_ANY_INPUT + DESCRIPTION)
    for dimension, name in zip(file.graph.input[0].type.tensor_type.shape.dim, "HW", strict=False):
        dimension.dim_param = name
    for output in file.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "N"
    return file


def _traced(
    module: nn.Module,
    example: tuple[Any, ...],
    shapes: Any,
    inputs: list[str],
    outputs: list[str],
) -> Any:
    aten = torch.ops.aten
    table: Any = {
        round: _round,
        aten.log_sigmoid.default: _log_sigmoid,
        aten._is_all_true.default: _holds,
    }
    table |= {aten.gelu.default: _gelu} if exports_fixed_shapes() else {}
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            module.eval(),
            example,
            dynamic_shapes=shapes,
            input_names=inputs,
            output_names=outputs,
            opset_version=OPSET,
            custom_translation_table=table,
            optimize=False,  # its rewrites take longer than tracing, and ONNX Runtime has its own
            verbose=False,
        )
        assert program
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(program.model)
    return program.model_proto


@contextmanager
def _quietly() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _round(value: Any, digits: None = None) -> Any:
    return op.Cast(op.Round(value), to=onnx.TensorProto.INT64)


def _log_sigmoid(logits: Any) -> Any:
    """The exporter's own takes the logarithm of a sigmoid, which is infinite for low logits."""
    return op.Sub(op.Neg(op.Relu(op.Neg(logits))), op.Softplus(op.Neg(op.Abs(logits))))


def _gelu(x: Any, approximate: str = "none") -> Any:
    """OpenCV crashes as it fuses the exporter's own form."""
    factors: Any = (op.Constant(value_float=factor) for factor in (0.5, 0.5**0.5))
    half, scaled = (op.Mul(x, factor) for factor in factors)
    return op.Add(half, op.Mul(half, op.Erf(scaled)))


def _holds(condition: Any) -> Any:
    """For the library's assertions, which ONNX has no operator for."""
    return op.Constant(value_int=1)


def _tidy(graph: Any) -> None:
    """The exporter leaves stack traces, with local paths, and its own symbols as shapes."""
    del graph.value_info[:]
    for entry in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del entry.metadata_props[:]
