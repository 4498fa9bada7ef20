"""The convolution, pooling and Gemm layers of an ONNX model."""

import re
from contextlib import suppress
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import Any

from ..axis import Axis, make_axes
from ..errors import ProblemError
from ..layers import Conv, Linear, Pool, Shape, image_shape
from ..limits import MAX_MODEL_BYTES
from ..workload import Workload
from .onnx_graph import Scope, forget_shapes, nodes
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
        model = _with_shapes(model)
    except Exception as error:  # protobuf and onnx share no base class
        raise ProblemError(f"{path} is not a valid ONNX model: {error}") from None
    for scope, position, node in nodes(model.graph):
        if _RELATIVE.search(node.op_type):
            place = f"{path}, {node.op_type} node {node.name or position}"
            with located(place), found.skipping((scope.graph.name, position)):
                found.add([_Layer(node, scope).workload()])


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


def _with_shapes(model: Any) -> Any:
    """Before opset 22, inference counts a ceil_mode window that starts past the input. Runtimes drop it.

    Such a pool is given plain padding while the sizes after it are inferred again.
    """
    from onnx.helper import make_attribute
    from onnx.shape_inference import infer_shapes

    originals: dict[int, Any] = {}
    while True:
        model = infer_shapes(model, data_prop=True)
        for index, (scope, _, node) in enumerate(nodes(model.graph)):
            if index not in originals and (axes := _misjudged_axes(node, scope)):
                break
        else:
            break
        originals[index] = deepcopy(node)
        ends = [max((a.output - 1) * a.stride + a.extent - a.size - a.before, 0) for a in axes]
        for position in reversed(range(len(node.attribute))):
            if node.attribute[position].name in ("ceil_mode", "auto_pad", "pads"):
                del node.attribute[position]
        node.attribute.append(make_attribute("pads", [axis.before for axis in axes] + ends))
        forget_shapes(model.graph, set(filter(None, node.output)))
    for index, (_, _, node) in enumerate(nodes(model.graph) if originals else ()):
        if index in originals:
            node.CopyFrom(originals[index])
    return model


def _misjudged_axes(node: Any, scope: Scope) -> tuple[Axis, ...]:
    """The axes of a ceil_mode pool whose result has another size in the graph. Of any other node, none."""
    if node.op_type in ("MaxPool", "AveragePool", "LpPool") and node.domain in ("", "ai.onnx"):
        layer = _Layer(node, scope)
        if layer.attributes.get("ceil_mode") and node.output and node.output[0] in scope.tensors:
            with suppress(ProblemError, Unsupported):  # reported when the layer is read
                axes = layer.axes(layer.attributes.get("kernel_shape", ()))
                if scope.tensors[node.output[0]][0][2:] != tuple(axis.output for axis in axes):
                    return axes
    return ()


class _Layer:
    def __init__(self, node: Any, scope: Scope) -> None:
        from onnx.helper import get_attribute_value

        self.node, self.scope = node, scope
        self.attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}

    def workload(self) -> Workload:
        kind = self.node.op_type
        if self.node.domain in ("", "ai.onnx"):
            if kind == "Conv" and (weights := self._dequantiser(1)):
                return self._qdq_conv(weights)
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

    def _dequantiser(self, position: int) -> "_Layer | None":
        node = self.scope.dequantisers.get(self.node.input[position]) if self._has(position) else None
        return None if node is None else _Layer(node, self.scope)

    def _tensor(self, position: int) -> tuple[Shape, int]:
        if not self._has(position):
            raise ProblemError(f"input {position} is missing")
        if self.node.input[position] not in self.scope.tensors:
            raise Unsupported("ONNX layer of unknown size; export the model with fixed input sizes")
        return self.scope.tensors[self.node.input[position]]

    def _zero_points(self, position: int) -> list[int]:
        from onnx.numpy_helper import to_array

        if not self._has(position):
            return [0]
        constant = self.scope.constants.get(self.node.input[position])
        if constant is None or constant.external_data:
            raise Unsupported("a zero point that is not stored in the model")
        return [int(value) for value in to_array(constant).flat] or [0]

    def axes(self, kernel: Shape) -> tuple[Axis, ...]:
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
        padding = [(axis.before, axis.after) for axis in self.axes(w_shape[2:])]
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

    def _qdq_conv(self, w: "_Layer") -> Workload:
        """A Conv between DequantizeLinear and QuantizeLinear nodes stands for one integer convolution."""
        if (x := self._dequantiser(0)) is None:
            raise Unsupported("quantised weights with a float input")
        problem, dtype = self._conv(1), x._eight_bit_type(x._tensor(0)[1])
        if w._eight_bit_type(w._tensor(0)[1]) != "s8" or any(w._zero_points(2)):
            raise Unsupported("unsigned weights, or zero points on the weights")
        is_direct = w.node.output[0] == self.node.input[1]  # or else the axis may have moved
        per_channel = is_direct and w.attributes.get("axis", 1) in (0, -len(problem.w_shape))
        if not (w._has_one_scale() or (per_channel and not w.attributes.get("block_size"))):
            raise Unsupported("scales that do not fold into one for each output channel")
        options = self._qdq_result() | {
            "bias": self._has(2),
            "scale": "common" if w._has_one_scale() else "per_channel",
            "x_zero_point": x._common_zero_point(),
        }
        fixed = tuple(sorted(options.items()))
        return Workload(problem, "conv_int8", dtype, "channels_first", fixed, self.node.name)

    def _qdq_result(self) -> dict[str, Any]:
        relus = self.scope.only_readers(self.node, "Relu")
        quantisers = self.scope.only_readers(relus[0] if len(relus) == 1 else self.node, "QuantizeLinear")
        results = {_Layer(node, self.scope)._quantised_result() for node in quantisers}
        if len(results) == 1:
            ((dtype, zero_point),) = results
            return {"out_dtype": dtype, "y_zero_point": zero_point} | (
                {"activation": "relu"} if relus else {}
            )
        if _DTYPES.get(self._tensor(0)[1]) != "f32":
            raise Unsupported("an integer convolution whose result is a float other than f32")
        return {"out_dtype": "f32"}

    def _quantised_result(self) -> tuple[str, int]:
        code = self._tensor(2)[1] if self._has(2) else self.attributes.get("output_dtype")
        return self._eight_bit_type(code) if code else "u8", self._common_zero_point()

    def _eight_bit_type(self, code: int) -> str:
        if _DTYPES.get(code) not in ("u8", "s8"):
            raise Unsupported(f"ONNX {self.node.op_type} on a data type that conv_int8 lacks")
        return _DTYPES[code]

    def _has_one_scale(self) -> bool:
        return prod(self._tensor(1)[0]) == 1

    def _common_zero_point(self) -> int:
        if not self._has_one_scale():
            raise Unsupported("several scales for the input or the result of a convolution")
        return self._zero_points(2)[0]

    def _pooling(self) -> Workload:
        shape, kind = self._tensor(0)[0], self.node.op_type
        # A maximum commutes with dequantising, so it runs on the integers even if nothing quantises it again.
        if self._dequantiser(0) and (
            kind == "MaxPool" or self.scope.only_readers(self.node, "QuantizeLinear")
        ):
            raise Unsupported(f"ONNX {kind} on quantised data")
        axes = self.axes(shape[2:] if kind.startswith("Global") else self.attributes.get("kernel_shape", ()))
        problem = Pool(shape[0], shape[1], axes)
        if "Max" in kind:
            return self._workload(problem, "max_pool")
        if max(problem.dilation) > 1:
            raise Unsupported("dilated average pooling")
        return self._workload(
            problem, "avg_pool", count_include_pad=bool(self.attributes.get("count_include_pad"))
        )

    def _gemm(self) -> Workload:
        if self._dequantiser(1):
            raise Unsupported("ONNX Gemm on quantised data")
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
