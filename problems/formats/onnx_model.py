"""The convolution, pooling and Gemm layers of an ONNX model."""

import re
from collections import ChainMap
from math import prod
from pathlib import Path
from typing import Any

from ..axis import Axis, make_axes
from ..errors import ProblemError
from ..layers import Conv, Linear, Pool, Shape, image_shape
from ..limits import MAX_MODEL_BYTES
from ..workload import Workload
from .problem_list import Collector, Unsupported, located
from .text import read_bytes

_DTYPES = {1: "f32", 2: "u8", 3: "s8", 10: "f16", 16: "bf16"}  # by TensorProto.DataType
_RELATIVE = re.compile("Conv|Pool|Gemm|MatMul")
_DEFAULT_BATCH = 2


def read(path: Path, found: Collector) -> None:
    data = read_bytes(path, MAX_MODEL_BYTES)  # first, so that a refusal does not wait for onnx to load
    try:
        import onnx
        import onnx.inliner
    except ImportError:
        raise ProblemError(
            f'reading {path} needs onnx: run pip install ".[onnx]" in kernelgate\'s folder'
        ) from None
    try:
        model = onnx.load_model_from_string(data)  # weights stored in other files are not needed
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        _fix_batch(model.graph, found.batch_size or _DEFAULT_BATCH)
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    except Exception as error:  # protobuf and onnx share no base class
        raise ProblemError(f"{path} is not a valid ONNX model: {error}") from None
    _read_graph(model.graph, ChainMap(), ChainMap(), path, found)


def _fix_batch(graph: Any, batch: int) -> None:
    """Gives a dynamic batch a value, so that shapes can be inferred through Reshape and Flatten."""
    leading = [dim for value in graph.input for dim in value.type.tensor_type.shape.dim[:1]]
    symbols = {dim.dim_param for dim in leading if dim.dim_param}
    for dim in leading:
        if dim.dim_value <= 0:
            dim.dim_value = batch
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in symbols:
                dim.dim_value = batch


def _read_graph(
    graph: Any, tensors: ChainMap[str, Any], constants: ChainMap[str, Any], path: Path, found: Collector
) -> None:
    tensors, constants = tensors.new_child(), constants.new_child()
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            tensors[value.name] = tuple(dim.dim_value for dim in tensor.shape.dim), tensor.elem_type
    for constant in graph.initializer:
        tensors[constant.name], constants[constant.name] = (
            (tuple(constant.dims), constant.data_type),
            constant,
        )
    for position, node in enumerate(graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _read_graph(attribute.g, tensors, constants, path, found)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                constants[node.output[0]] = attribute.t
        if _RELATIVE.search(node.op_type):
            place = f"{path}, {node.op_type} node {node.name or position}"
            with located(place), found.skipping((graph.name, position)):
                found.add([_Layer(node, tensors, constants).workload()])


class _Layer:
    def __init__(self, node: Any, tensors: ChainMap[str, Any], constants: ChainMap[str, Any]) -> None:
        from onnx.helper import get_attribute_value

        self.node, self.tensors, self.constants = node, tensors, constants
        self.attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}

    def workload(self) -> Workload:
        kind = self.node.op_type
        if self.node.domain in ("", "ai.onnx"):
            if kind == "Conv":
                return self._workload(self._conv(1), "conv", bias=self._has(2))
            if kind in ("ConvInteger", "QLinearConv"):
                return self._integer_conv()
            if kind in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"):
                return self._pooling()
            if kind == "Gemm":
                return self._gemm()
        raise Unsupported(f"ONNX {kind}")

    def _workload(self, problem: Conv | Pool | Linear, op: str, **options: Any) -> Workload:
        dtype = _DTYPES.get(self._tensor(0)[1])
        if dtype is None or (dtype in ("u8", "s8")) != (op == "conv_int8"):
            raise Unsupported(f"ONNX {self.node.op_type} on a data type that {op} lacks")
        layout = None if op == "linear" else "channels_first"
        return Workload(problem, op, dtype, layout, tuple(sorted(options.items())), self.node.name)

    def _has(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])

    def _tensor(self, position: int) -> tuple[Shape, int]:
        if not self._has(position):
            raise ProblemError(f"input {position} is missing")
        if self.node.input[position] not in self.tensors:
            raise Unsupported("ONNX layer of unknown size; export the model with fixed input sizes")
        shape, dtype = self.tensors[self.node.input[position]]
        return shape, dtype

    def _zero_points(self, position: int) -> list[int]:
        from onnx.numpy_helper import to_array

        if not self._has(position):
            return [0]
        constant = self.constants.get(self.node.input[position])
        if constant is None or constant.external_data:
            raise Unsupported("a zero point that is not stored in the model")
        return [int(value) for value in to_array(constant).flat] or [0]

    def _axes(self, kernel: Shape) -> tuple[Axis, ...]:
        shape, get = self._tensor(0)[0], self.attributes.get
        if len(shape) > 5:
            raise Unsupported("more than 3 spatial axes")
        sizes = image_shape("the input", shape)[2:]
        mode, pads = get("auto_pad", b"NOTSET"), get("pads", [0] * 2 * len(sizes))
        padding: Any = list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=False))
        if mode.startswith(b"SAME"):
            same = make_axes(sizes, kernel, get("strides", 1), "same", get("dilations", 1))
            padding = [(a.after, a.before) if mode == b"SAME_LOWER" else (a.before, a.after) for a in same]
        return make_axes(
            sizes, kernel, get("strides", 1), padding, get("dilations", 1), get("ceil_mode", False)
        )

    def _conv(self, weights: int) -> Conv:
        x_shape, w_shape = self._tensor(0)[0], self._tensor(weights)[0]
        padding = [(axis.before, axis.after) for axis in self._axes(w_shape[2:])]
        get = self.attributes.get
        return Conv.forward(
            x_shape, w_shape, get("strides", 1), padding, get("dilations", 1), get("group", 1)
        )

    def _integer_conv(self) -> Workload:
        requantises = self.node.op_type == "QLinearConv"
        weights, w_zero_point = (3, 5) if requantises else (1, 3)
        if _DTYPES.get(self._tensor(weights)[1]) != "s8" or any(self._zero_points(w_zero_point)):
            raise Unsupported("unsigned weights, or zero points on the weights")
        options: dict[str, Any] = {"bias": self._has(8), "x_zero_point": self._zero_points(2)[0]}
        if requantises:
            options["scale"] = "common" if self._tensor(4)[0] in ((), (1,)) else "per_channel"
            options["y_zero_point"] = self._zero_points(7)[0]
            options["out_dtype"] = _DTYPES.get(self._tensor(7)[1])
        return self._workload(self._conv(weights), "conv_int8", **options)

    def _pooling(self) -> Workload:
        shape, kind = self._tensor(0)[0], self.node.op_type
        axes = self._axes(shape[2:] if kind.startswith("Global") else self.attributes.get("kernel_shape", ()))
        problem = Pool(shape[0], shape[1], axes)
        if "Max" in kind:
            return self._workload(problem, "max_pool")
        if max(problem.dilation) > 1:
            raise Unsupported("dilated average pooling")
        return self._workload(
            problem, "avg_pool", count_include_pad=bool(self.attributes.get("count_include_pad"))
        )

    def _gemm(self) -> Workload:
        get, x_shape, w_shape = self.attributes.get, self._tensor(0)[0], self._tensor(1)[0]
        if get("alpha", 1) != 1 or (self._has(2) and get("beta", 1) != 1):
            raise Unsupported("Gemm with alpha or beta other than 1")
        if get("transA"):
            x_shape = (*x_shape[:-2], *x_shape[:-3:-1])
        rows = (prod(x_shape[:-1]), *x_shape[-1:])  # from opset 29, the input may have any rank
        problem = Linear.forward(rows, w_shape if get("transB") else w_shape[::-1])
        if not self._has(2) or self._tensor(2)[0] in ((problem.out_channels,), (1, problem.out_channels)):
            return self._workload(problem, "linear", bias=self._has(2))
        if self._tensor(2)[0] != (*x_shape[:-1], problem.out_channels):
            raise Unsupported("Gemm that adds one value, or one for each row")
        return self._workload(problem, "linear", bias=False, add="full")
