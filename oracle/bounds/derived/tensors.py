"""Running a torch reference: tensors that hold uncertain arrays, and the dispatch of their operators."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, reduce
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from . import aten_fused, aten_moves  # noqa: F401
from .arithmetic import F32, is_float
from .aten import ATEN
from .overrides import OVERRIDES
from .refusal import NoRule, no_rule, refusal
from .uncertain import Uncertain, decided, lift

_RESHAPES_IN_PLACE = ("squeeze_", "unsqueeze_", "transpose_", "t_", "detach_")
_KEEP_IT = (
    "keep it a tensor, use torch's functions, and create the tensors that you fill inside the reference"
)


@cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    import ml_dtypes

    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name, torch.float32)


class Traced(torch.Tensor):  # type: ignore[misc]
    """A tensor with no memory of its own."""

    held: Uncertain

    @staticmethod
    def __new__(cls: Any, held: Uncertain) -> Any:
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, strides=_strides(held), dtype=_torch_dtype(held.dtype)
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return OVERRIDES.get(function, function)(*arguments, **(options or {}))

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        return _dispatch(operator, arguments, options or {})

    def as_stored(self) -> Any:
        return _Stored.apply(self)

    def __repr__(self) -> str:
        return repr(self.held)

    def __bool__(self) -> bool:
        return bool(self.held)

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        if not is_float(self.held.dtype):
            decided(self.held, "a plain number")
        raise refusal("a value becomes a plain array or number here, which would drop its error", _KEEP_IT)

    numpy = tolist = item = __array__ = __dlpack__ = __float__ = __int__ = _escape


class _Stored(torch.autograd.Function):  # type: ignore[misc]
    """A kernel that keeps a value narrow may keep its gradient so too."""

    @staticmethod
    def forward(_: Any, x: Traced) -> Any:
        return Traced(x.held.as_stored())

    @staticmethod
    def backward(_: Any, gradient: Traced) -> Any:
        return Traced(gradient.held.as_stored())


class _Tracing(TorchDispatchMode):  # type: ignore[misc]
    """Also sees the tensors that the reference creates, so that it can write into them."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        return _dispatch(operator, arguments, options or {})


def run_on_tensors(
    reference: Callable[..., Any], positional: list[Any], optional: dict[str, Any], options: dict[str, Any]
) -> Any:
    tensors, named = _mapped(_wrapped, (positional, optional))
    # Otherwise autograd undoes a write through a view with as_strided, which needs real memory.
    with torch.autograd._force_original_view_tracking(True), _Tracing():
        returned = reference(*tensors, **named, **options)
    return _mapped(_unwrapped, returned)


def _strides(x: Uncertain) -> list[int]:
    return [abs(each) // x.value.itemsize for each in x.value.strides]


def _mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(_mapped(change, each) for each in tree)
    if isinstance(tree, dict):
        return {name: _mapped(change, each) for name, each in tree.items()}
    return change(tree)


def _tensors(tree: Any) -> Iterator[Any]:
    for each in tree:
        if isinstance(each, torch.Tensor):
            yield each
        elif isinstance(each, list | tuple):
            yield from _tensors(each)


def _unwrapped(x: Any) -> Any:
    if isinstance(x, Traced):
        return x.held
    if isinstance(x, torch.dtype):
        return numpy_dtype(x)
    if not isinstance(x, torch.Tensor):
        return x
    with no_dispatch():
        if not x.is_floating_point():
            return x.numpy()
        return _relabelled(lift(x.detach().double().numpy()), numpy_dtype(x.dtype))


def _wrapped(x: Any) -> Any:
    if isinstance(x, Uncertain):
        return Traced(x)
    if isinstance(x, np.ndarray | np.generic):
        with no_dispatch():
            return Traced(lift(x)) if is_float(x.dtype) else torch.from_numpy(np.array(x))
    return x


def _relabelled(x: Any, dtype: np.dtype[Any]) -> Any:
    is_other = isinstance(x, Uncertain) and is_float(x.dtype) and x.dtype != dtype
    return Uncertain(x.value, x.radius, x.facts, dtype) if is_other else x


def _promoted(tensors: list[Any]) -> np.dtype[Any]:
    floats = [each for each in tensors if each.dtype.is_floating_point]
    dtypes = {each.dtype for each in floats if each.ndim} or {each.dtype for each in floats}
    return numpy_dtype(reduce(torch.promote_types, dtypes)) if dtypes else F32


def _dispatch(operator: Any, arguments: Any, options: dict[str, Any]) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        name, tensors = operator.overloadpacket.__name__, list(_tensors((arguments, [*options.values()])))
        if _is_composite(operator):  # torch leaves these whole inside a decomposition
            with _Tracing():
                return operator.decompose(*arguments, **options)
        if torch.Tag.nondeterministic_seeded in operator.tags:
            raise refusal(f"{name} draws random numbers", "pass them in as an operand")
        if not any(isinstance(each, Traced) or each.is_floating_point() for each in tensors):
            plain = operator(*arguments, **options)
            if not any(each.is_floating_point() for each in _tensors([plain])):
                return plain
            if not tensors:
                return _wrapped(_unwrapped(plain.zero_() if "empty" in name else plain))
            if name not in ("_to_copy", "new_full", "full_like"):  # integers, in float arithmetic
                arguments = [_wrapped(lift(_unwrapped(x))) if _is_operand(name, x) else x for x in arguments]
        if name in _RESHAPES_IN_PLACE:
            held = arguments[0].held = ATEN[name[:-1]](arguments[0].held, *arguments[1:])
            with no_dispatch():
                torch.Tensor.as_strided_(arguments[0], held.shape, _strides(held))
            return arguments[0]
        target = options.pop("out", arguments[0] if name.endswith("_") and name[-2] != "_" else None)
        name = name if name.endswith("__") else name.removesuffix("_")
        dtype = numpy_dtype(options["dtype"]) if options.get("dtype") else _promoted(tensors)
        if name in ATEN:
            found = _applied(name, arguments, options)
        else:
            found = _decomposed(operator, name, arguments, options)
        if target is None:
            return _mapped(lambda x: _wrapped(_relabelled(x, dtype)), found)
        if isinstance(found, Uncertain) and not isinstance(target, Traced):
            raise refusal("this writes into a plain tensor, which would drop the error", _KEEP_IT)
        _unwrapped(target)[...] = found
        return target


@cache
def _is_composite(operator: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"))


def _is_operand(name: str, x: Any) -> bool:
    return isinstance(x, torch.Tensor) and not (name == "where" and x.dtype == torch.bool)


def _applied(name: str, arguments: Any, options: dict[str, Any]) -> Any:
    ignored = ("layout", "device", "pin_memory", "memory_format", "non_blocking")
    arguments, kept = _mapped(_unwrapped, (arguments, options))
    kept = {key: each for key, each in kept.items() if key not in ignored and each is not None}
    return ATEN[name](*arguments, **kept)


def _decomposed(operator: Any, name: str, arguments: Any, options: dict[str, Any]) -> Any:
    """torch's own spelling of the operator in simpler ones. It runs as float32, so that it adds no casts."""
    from torch._decomp import decomposition_table

    pure = getattr(getattr(torch.ops.aten, name, None), operator._overloadname, operator)
    if spelling := decomposition_table.get(pure):
        widen = lambda x: Traced(_relabelled(x.held, F32)) if isinstance(x, Traced) else x  # noqa: E731
        with _Tracing(), suppress(NoRule):
            return _mapped(_unwrapped, spelling(*_mapped(widen, arguments), **options))
    raise no_rule(f"{operator.namespace}.{name}")
