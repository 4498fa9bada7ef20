"""The convolution, pooling and linear calls that a torch module makes."""

import re
from math import prod
from typing import Any
from weakref import WeakValueDictionary

from ..layers import Conv, Linear, Pool, Problem
from ..workload import Workload
from .problem_list import Collector, ProblemList, Unsupported

_DTYPES = {"torch.float32": "f32", "torch.bfloat16": "bf16", "torch.float16": "f16"}
_CALL = re.compile(r"((?:adaptive_)?(?:max|avg)_pool|conv)([123])d(?:_with_indices)?|linear|addmm_?")
# Whatever else convolves, pools or multiplies matrices is counted, so that no layer goes missing unseen.
_RELATIVE = re.compile(
    r"conv(_|olution|[123]d)|pool|attention|transformer|matmul|gem[mv]|lstm|(^|_)(bi|tri|q)?linear(_|$)"
    r"|(^|_)(gru|rnn|einsum|inner|matrix_power|(tensor|vec|v)?dot|(add|baddb|addb|b|sp|hsp|s|sspadd)?m[mv])(_|$)"
)
_NO_LAYER = re.compile("prepack|unpack$|upsample")
_DEQUANTISES = re.compile("dequantize|fake_quant")
_PARAMETERS = {
    "conv": "input weight bias stride padding dilation groups",
    "max_pool": "input kernel_size stride padding dilation ceil_mode",
    "avg_pool": "input kernel_size stride padding ceil_mode count_include_pad divisor_override",
    "adaptive_max_pool": "input output_size",
    "adaptive_avg_pool": "input output_size",
    "linear": "input weight bias",
    "addmm": "input mat1 mat2",
}
_GRADIENTS = {
    "conv": ("conv_backward_data", "conv_backward_weights"),
    "max_pool": ("max_pool_backward",),
    "avg_pool": ("avg_pool_backward",),
}


def workloads_from_torch(
    module: Any, *inputs: Any, backward: bool = False, batch_size: int | None = None
) -> ProblemList:
    """Runs `module(*inputs)` once, in eval mode, and lists its layers. `backward` adds their gradients."""
    import torch

    found = Collector(batch_size)
    calls = _Calls(found, backward)

    class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            calls.record(function, args, kwargs or {}, result)
            return result

    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()  # a training pass would move the running statistics
        with torch.no_grad(), Recorder():
            module(*inputs)
    finally:
        for part, training in modes.items():
            part.training = training
    return found.finish(
        f"{type(module).__name__} made no convolution, pooling or linear call that can be seen"
    )


class _Calls:
    def __init__(self, found: Collector, backward: bool) -> None:
        self.found, self.backward = found, backward
        self.dequantised: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def record(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        function = getattr(function, "overloadpacket", function)  # an exported graph calls conv2d.default
        name = getattr(function, "__name__", "")
        library = getattr(function, "_qualified_op_name", "aten::").partition("::")[0]
        output = result[0] if isinstance(result, tuple | list) and result else result
        if not hasattr(output, "dtype"):
            return
        operands = (*args, *kwargs.values())
        is_view = name in ("t", "transpose", "permute", "reshape", "view", "contiguous", "to")
        if _DEQUANTISES.search(name) or (is_view and args and id(args[0]) in self.dequantised):
            self.dequantised[id(output)] = output
        call = _CALL.fullmatch(name) if library == "aten" else None  # other libraries take other arguments
        if not call and (not _RELATIVE.search(name) or _NO_LAYER.search(name)):
            return
        with self.found.skipping((name, *(getattr(each, "shape", None) for each in (*operands, output)))):
            if not call:
                raise Unsupported(f"torch's {name}" if library == "aten" else f"torch's {library}::{name}")
            kind = call[1] or name.rstrip("_")
            given = dict(zip(_PARAMETERS[kind].split(), args, strict=False)) | kwargs
            if self._is_quantised(given.get("mat2" if kind == "addmm" else "weight")):
                raise Unsupported(f"torch's {name} with quantised weights")
            self.found.add(_workloads(kind, int(call[2] or 0), given, output, self.backward))

    def _is_quantised(self, weight: Any) -> bool:
        """Both kinds report a float type: dequantised weights, and a quantising library's own tensors."""
        kind = f"{type(weight).__module__}.{type(weight).__name__}".lower()
        return id(weight) in self.dequantised or "quant" in kind


def _addmm(given: dict[str, Any], dtype: str) -> Workload:
    if given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        raise Unsupported("addmm with alpha or beta other than 1")
    (rows, inputs), outputs, added = given["mat1"].shape, given["mat2"].shape[1], tuple(given["input"].shape)
    is_bias = added in ((outputs,), (1, outputs))
    if not is_bias and added != (rows, outputs):
        raise Unsupported("addmm that adds one value, or one for each row")
    options = (("bias", True),) if is_bias else (("add", "full"), ("bias", False))
    return Workload(Linear(rows, inputs, outputs), "linear", dtype, None, options)


def _workloads(kind: str, rank: int, given: dict[str, Any], output: Any, backward: bool) -> list[Workload]:
    x, op = given["input"], kind.removeprefix("adaptive_")
    dtype = _DTYPES.get(str(output.dtype))  # the output's, which shows what autocast chose
    if dtype is None:
        raise Unsupported(f"data type {output.dtype}")
    if given.get("divisor_override") is not None:
        raise Unsupported("average pooling with divisor_override")
    if kind == "addmm":
        return [_addmm(given, dtype)]
    has_bias = given.get("bias") is not None
    if kind == "linear":
        linear = Linear(prod(x.shape[:-1]), x.shape[-1], prod(given["weight"].shape[:-1]))
        return [Workload(linear, op, dtype, None, (("bias", has_bias),))]
    if x.ndim == rank + 1:
        x = x[None]
    problem = _windowed(kind, tuple(x.shape), given, tuple(output.shape[-rank:]))
    layout = "channels_last" if x.stride(1) == 1 and not x.is_contiguous() else "channels_first"
    shared = (("count_include_pad", bool(given.get("count_include_pad", True))),) if op == "avg_pool" else ()
    gradients = (*_GRADIENTS[op], *["conv_backward_bias"] * has_bias) if backward else ()
    return [
        Workload(problem, op, dtype, layout, (("bias", has_bias),) if op == "conv" else shared),
        *(Workload(problem, gradient, dtype, layout, shared) for gradient in gradients),
    ]


def _windowed(kind: str, shape: tuple[int, ...], given: dict[str, Any], outputs: tuple[int, ...]) -> Problem:
    def option(name: str, default: Any) -> Any:
        value = given.get(name) or default
        return value[0] if isinstance(value, tuple | list) and len(value) == 1 else value

    padding, dilation = option("padding", 0), option("dilation", 1)
    if kind == "conv":
        weights = tuple(given["weight"].shape)
        return Conv.forward(shape, weights, option("stride", 1), padding, dilation, option("groups", 1))
    if not kind.startswith("adaptive"):
        kernel, ceil_mode = option("kernel_size", 1), option("ceil_mode", False)
        return Pool.forward(shape, kernel, option("stride", None), padding, dilation, ceil_mode)
    if any(count == 0 or size % count for size, count in zip(shape[2:], outputs, strict=True)):
        raise Unsupported("adaptive pooling with unequal windows")
    return Pool.forward(shape, [size // count for size, count in zip(shape[2:], outputs, strict=True)])
