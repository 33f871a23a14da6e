"""Smaller ONNX files: large weights are stored in fewer bits, and widened again as a file loads.

Arithmetic stays in float32, which every runtime has, and which boxes in pixels need.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MIN_VALUES = 4096  # a smaller tensor saves little, and may be one that needs its precision
_FLOAT16_MOST = 65504


def store_weights_as(precision: str, graph: Any) -> None:
    """In int8, only those of convolutions and matrix products: class statistics get float16."""
    products = {
        node.input[1]: node for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")
    }
    nodes, tensors = [], []
    for tensor in graph.initializer:
        name, values = tensor.name, numpy_helper.to_array(tensor)
        is_large = values.dtype == np.float32 and values.size >= MIN_VALUES
        if not is_large or np.abs(values).max() > _FLOAT16_MOST:
            tensors.append(numpy_helper.from_array(values, name))
            continue
        stored, widened = values.astype(np.float16), name
        if precision == "int8" and name in products and values.ndim > 1:
            scale = _scale_of(values, products[name])
            stored, widened = (values / scale).round().astype(np.int8), f"{name}/whole"
            tensors.append(numpy_helper.from_array(scale, f"{name}/scale"))
        tensors.append(numpy_helper.from_array(stored, f"{name}/stored"))
        nodes.append(helper.make_node("Cast", [f"{name}/stored"], [widened], to=TensorProto.FLOAT))
        if widened != name:
            nodes.append(helper.make_node("Mul", [widened, f"{name}/scale"], [name]))
    nodes += graph.node
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))


def _scale_of(values: np.ndarray, node: Any) -> np.ndarray:
    """One for each output channel."""
    is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
    outputs = 0 if node.op_type == "Conv" or is_transposed else values.ndim - 1
    others = tuple(axis for axis in range(values.ndim) if axis != outputs)
    return (np.abs(values).max(others, keepdims=True) / 127).clip(min=1e-12)
