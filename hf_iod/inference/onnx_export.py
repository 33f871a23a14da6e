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
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.postprocess import postprocess

OPSET = 18  # the first whose Resize can antialias
DESCRIPTION = (
    "Input `image`: uint8 RGB, [H, W, 3]. Outputs, by falling score: `boxes` (corners in the "
    "image's pixels), `scores` and `labels` (indices into the metadata's `names`). The image is "
    "seen whole: this file does not tile large pictures."
)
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
    def __init__(self, model: IncrementalDetector, sizes: list[int], threshold: float) -> None:
        super().__init__()
        self.model, self.sizes, self.threshold = model, sizes, threshold

    def forward(self, scale: Tensor, pixel_values: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        pictures = self.model.pictures_of(dict(zip(self.sizes, pixel_values, strict=True)))
        with _SymbolicSizes():
            output = self.model.detect(pictures)
        found = postprocess(output, 0, self.threshold)
        return found.boxes_xyxy * scale, found.scores, found.labels


def export_onnx(model: IncrementalDetector, path: Path, threshold: float = 0.0) -> None:
    """The two halves are traced apart, so that the model's shapes do not depend on a formula."""
    manifest = model.history.manifest
    sizes = sorted({framing.image_size for framing in manifest.framings})
    between = ["scale", *(f"pixel_values_{size}" for size in sizes)]
    image = torch.zeros(7 * SHORTEST_SIDE + 5, 9 * SHORTEST_SIDE + 3, 3, dtype=torch.uint8)
    resizing = _Resizing(list(map(manifest.format_at, sizes)))
    detecting, (scale, *pixel_values) = _Detecting(model, sizes, threshold), resizing(image)
    sides = {} if manifest.input_format.square else {2: _ANY, 3: _ANY}
    if sides:
        shape = 13 * SHORTEST_SIDE + 5, 15 * SHORTEST_SIDE + 11
        pixel_values = [torch.zeros(1, 3, *shape) for _ in sizes]
    with torch.no_grad():
        detecting(scale, pixel_values)  # fills the model's caches with real tensors
    first = _traced(resizing, (image,), ({0: _ANY, 1: _ANY},), ["image"], between)
    shapes, outputs = (None, [sides] * len(sizes)), ["boxes", "scores", "labels"]
    second = _traced(detecting, (scale, pixel_values), shapes, between, outputs)
    dimensions = (d for each in second.graph.input[1:] for d in each.type.tensor_type.shape.dim[2:])
    if sides and any(dimension.dim_value for dimension in dimensions):
        raise ModelError(
            "This base could be traced for one size of picture alone, so it has no export."
        )
    first = onnx.compose.add_prefix(first, "resizing/", rename_inputs=False)
    merged = onnx.compose.merge_models(
        first, second, [(f"resizing/{name}", name) for name in between], doc_string=DESCRIPTION
    )
    _tidy(merged)
    onnx.helper.set_model_props(merged, {"names": json.dumps(list(model.state.columns))})
    onnx.save(merged, path, format="protobuf")


def _traced(
    module: nn.Module,
    example: tuple[Any, ...],
    shapes: Any,
    inputs: list[str],
    outputs: list[str],
) -> Any:
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            module.eval(),
            example,
            dynamic_shapes=shapes,
            input_names=inputs,
            output_names=outputs,
            opset_version=OPSET,
            custom_translation_table={
                round: _round,
                torch.ops.aten.log_sigmoid.default: _log_sigmoid,
                torch.ops.aten._is_all_true.default: _holds,
            },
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
    return op.Neg(op.Softplus(op.Neg(logits)))


def _holds(condition: Any) -> Any:
    """For the library's assertions, which ONNX has no operator for."""
    return op.Constant(value_int=1)


def _tidy(model: Any) -> None:
    """The exporter leaves stack traces, with local paths, and its own symbols as shapes."""
    graph = model.graph
    del graph.value_info[:]
    for entry in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del entry.metadata_props[:]
    for dimension, name in zip(graph.input[0].type.tensor_type.shape.dim, "HW", strict=False):
        dimension.dim_param = name
    for output in graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "N"
