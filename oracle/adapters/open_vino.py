"""OpenVINO's CPU plugin. Each layer is a model of its own, with constant weights."""

import sys
from typing import Any

import numpy as np

from ...problems import Array, Conv, Pool, dtype_name
from .common import check_epilogue, import_extra, memory_order, problem_of, refusals, skip_if, window_offsets
from .prepared import Prepared, PreparedCalls, check_options, pads, transposed_pads

# Importing openvino also imports its model converter, which sends a telemetry event.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
ov = import_extra("openvino", "openvino")
ops = import_extra("openvino.opset14", "openvino")

_CORE = ov.Core()
_REFUSALS = {
    "entirely in the padding area": "an average over a window that lies in the padding",
    "larger than the data shape after padding": "ceil_mode with a window larger than the padded input",
    "is supported only with one output": "max pooling with indices in this type",
    "count is zero|size is zero|groups.merge|has zero dimension": "an empty axis",
}
_REFUSALS_IF_EMPTY = {"could not create a primitive descriptor": "an empty axis"}


@refusals(_REFUSALS)
def prepare(op: str, *arrays: Array, **options: Any) -> Prepared:
    """An inference request for this call, to be called with the first operand alone, in the same layout."""
    check_options(op, options)
    skip_if(op == "conv_int8", op)
    problem = problem_of(op, arrays, options)
    x, bias = arrays[0], arrays[2] if len(arrays) > 2 else options.get("bias")
    check_epilogue(x, bias, options.get("activation"))
    inward, outward = memory_order(x)
    channels_last = inward != sorted(inward)
    parameter = ops.parameter(x.transpose(inward).shape, _type(x))
    y = ops.transpose(parameter, np.array(outward)) if channels_last else parameter
    indices = []
    if isinstance(problem, Pool):
        y, *indices = _pooling(op, problem, y, options).outputs()[: 1 + bool(options.get("return_indices"))]
    elif isinstance(problem, Conv):
        y = _convolution(op, problem, y, arrays[1]).output(0)
    else:
        y = ops.matmul(y, _constant(arrays[1]), False, True).output(0)
    if bias is not None:
        y = ops.add(y, _constant(bias.reshape(1, bias.size, *[1] * (x.ndim - 2)))).output(0)
    if options.get("activation"):
        y = getattr(ops, options["activation"])(y).output(0)
    if channels_last:
        y = ops.transpose(y, np.array(inward)).output(0)
    # Without this hint, the plugin computes f32 models in bf16 on CPUs that have it.
    settings = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": options.get("threads") or 0}
    with refusals({} if all(array.size for array in arrays) else _REFUSALS_IF_EMPTY):
        compiled = _CORE.compile_model(ov.Model([y, *indices], [parameter]), "CPU", settings)
    request, y_shape = compiled.create_infer_request(), tuple(y.shape)

    def run(data: Array) -> Any:
        dense, result = np.ascontiguousarray(data.transpose(inward)), np.empty(y_shape, x.dtype)
        request.set_input_tensor(0, _tensor(dense))
        request.set_output_tensor(0, _tensor(result))
        request.infer(share_outputs=True)
        if not indices:
            return result.transpose(outward)
        return result.transpose(outward), window_offsets(request.get_output_tensor(1).data, problem)

    return run


def _type(array: Array) -> Any:
    return getattr(ov.Type, dtype_name(array.dtype))


def _tensor(dense: Array) -> Any:
    """Shares the array's memory. NumPy's bf16 is unknown to OpenVINO, so every type crosses as bits."""
    if dense.size == 0:
        return ov.Tensor(_type(dense), dense.shape)
    bits = np.require(dense.view(f"u{dense.itemsize}"), requirements="W")
    return ov.Tensor(bits, ov.Shape(dense.shape), _type(dense))


def _constant(array: Array) -> Any:
    dense = np.ascontiguousarray(array)
    return ov.op.Constant(_tensor(dense), shared_memory=False)


def _convolution(op: str, problem: Conv, data: Any, w: Array) -> Any:
    prefix = ""
    if problem.groups > 1:
        prefix, w = "group_", w.reshape(problem.groups, problem.out_channels // problem.groups, *w.shape[1:])
    window: dict[str, Any] = {"strides": problem.stride, "dilations": problem.dilation}
    if op == "conv":
        window["pads_begin"], window["pads_end"] = pads(problem)
        return getattr(ops, f"{prefix}convolution")(data, _constant(w), **window)
    window["pads_begin"], window["pads_end"], window["output_padding"] = transposed_pads(problem)
    return getattr(ops, f"{prefix}convolution_backprop_data")(data, _constant(w), **window)


def _pooling(op: str, problem: Pool, data: Any, options: dict[str, Any]) -> Any:
    before, after = pads(problem)
    window = {"strides": problem.stride, "pads_begin": before, "pads_end": after}
    window |= {"kernel_shape": problem.kernel_size}
    rounding = "ceil_torch" if problem.ceil_mode else "floor"
    if op == "max_pool":
        return ops.max_pool(data, dilations=problem.dilation, rounding_type=rounding, axis=2, **window)
    exclude_pad = not options.get("count_include_pad", True)
    return ops.avg_pool(data, exclude_pad=exclude_pad, rounding_type=rounding, **window)


_calls = PreparedCalls(prepare)
conv, conv_backward_data, linear = _calls.conv, _calls.conv_backward_data, _calls.linear
max_pool, avg_pool = _calls.max_pool, _calls.avg_pool
