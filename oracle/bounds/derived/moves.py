"""Steps that only move elements, and so move their radii with them."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from .arithmetic import is_float
from .refusal import no_rule
from .results import whole
from .uncertain import RULES, Facts, Uncertain, decided, lift, rule, seen_dtype

_MOVES = (
    *(np.reshape, np.ravel, np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.squeeze),
    *(np.expand_dims, np.broadcast_to, np.atleast_1d, np.atleast_2d, np.repeat, np.tile, np.roll, np.flip),
    *(np.fliplr, np.flipud, np.triu, np.tril, np.diag, np.diagonal, np.take, np.take_along_axis, np.delete),
    np.lib.stride_tricks.sliding_window_view,
)
_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _plain(argument: Any) -> Any:
    return tuple(map(_plain, argument)) if isinstance(argument, tuple) else decided(argument, "an index")


def _settled(x: Uncertain) -> Any:
    """A part of an array of indices may be free of near-ties."""
    return x if is_float(x.dtype) or x.radius.any() else whole(x.value, x.value, x.dtype)


def _move(function: Callable[..., Any], x: Any, *arguments: Any, **options: Any) -> Any:
    arguments, options = _plain(arguments), {name: _plain(each) for name, each in options.items()}
    return _settled(x.moved(lambda array: function(array, *arguments, **options)))


def _split(function: Callable[..., Any], x: Uncertain, *arguments: Any, **options: Any) -> list[Uncertain]:
    values, radii = (function(each, *arguments, **options) for each in (x.value, x.radius))
    return [Uncertain(*pair, x.facts, x.dtype) for pair in zip(values, radii, strict=True)]


def _join(function: Callable[..., Any], parts: Any, *arguments: Any, **options: Any) -> Uncertain:
    xs = [lift(each) for each in parts]
    value, radius = (
        np.asarray(function(arrays, *arguments, **options), order="C")
        for arrays in ([x.value for x in xs], [x.radius for x in xs])
    )
    return Uncertain(
        value, radius, reduce(Facts.joined, (x.facts for x in xs), xs[0].facts), seen_dtype(*parts)
    )


def _filled(x: Uncertain, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    shape = x.shape if shape is None else shape
    if dtype is not None and not is_float(np.dtype(dtype)):
        return np.full(shape, fill_value, dtype)
    filled = copy(np.broadcast_to(lift(fill_value), shape))
    filled.dtype = seen_dtype(x) if dtype is None else np.dtype(dtype)
    return filled


@rule("copy", "positive", "conjugate")
def copy(x: Any, order: Any = None) -> Uncertain:
    return lift(x).moved(np.ndarray.copy)


RULES.update({each.__name__: partial(_move, each) for each in _MOVES})
RULES.update(
    {f".{name}": partial(_move, getattr(np.ndarray, name)) for name in ("reshape", "transpose", "flatten")}
)
RULES.update(
    {each.__name__: partial(_split, each) for each in (np.split, np.array_split, np.hsplit, np.vsplit)}
)
RULES.update(
    {each.__name__: partial(_join, each) for each in (np.concatenate, np.stack, np.hstack, np.vstack)}
)
RULES.update(
    full_like=_filled,
    zeros_like=lambda x, dtype=None, *, shape=None: _filled(x, 0, dtype, shape=shape),
    empty_like=lambda x, dtype=None, *, shape=None: _filled(x, 0, dtype, shape=shape),
    ones_like=lambda x, dtype=None, *, shape=None: _filled(x, 1, dtype, shape=shape),
    shape=lambda x: x.shape,
    ndim=lambda x: x.ndim,
    size=lambda x, axis=None: np.size(x.value, axis),
    unstack=lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)),
    broadcast_arrays=lambda *xs: [np.broadcast_to(x, np.broadcast_shapes(*map(np.shape, xs))) for x in xs],
)
RULES[".sort"] = lambda x, axis=-1: x.__setitem__(..., np.sort(x, axis))


@rule("getitem")
def getitem(x: Uncertain, index: Any) -> Any:
    return _move(np.ndarray.__getitem__, x, index)


@rule("setitem")
def setitem(x: Uncertain, index: Any, values: Any) -> None:
    if (
        isinstance(index, Uncertain)
        and index.dtype == bool
        and index.shape == x.shape
        and not np.ndim(values)
    ):
        index, values = ..., np.where(index, values, x)
    index, new = _plain(index), lift(values)
    x.value[index], x.radius[index] = new.value, new.radius
    is_replaced = index is ... and x.value.base is None
    facts = new.facts if is_replaced else x.facts.joined(new.facts)
    x.facts.grid, x.facts.is_certain, x.facts.is_tame = facts.grid, facts.is_certain, facts.is_tame
    x.facts.is_computed, x.facts.summed, x.candidates = facts.is_computed, 0, None


@rule(".fill")
def fill(x: Uncertain, value: Any) -> None:
    x[...] = value


@rule("put_along_axis")
def put_along_axis(x: Any, indices: Any, values: Any, axis: int) -> None:
    index = list(np.indices(np.shape(indices), sparse=True))
    index[axis] = indices
    x[tuple(index)] = values


@rule("pad")
def pad(x: Uncertain, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Uncertain:
    if mode not in _COPYING_PADS:
        raise no_rule(f"padding in the mode {mode!r}")
    if mode != "constant":
        return x.moved(lambda array: np.pad(array, pad_width, mode))
    edge = lift(constant_values)
    value, radius = (
        np.asarray(np.pad(inner, pad_width, constant_values=outer), order="C")
        for inner, outer in ((x.value, edge.value), (x.radius, edge.radius))
    )
    return Uncertain(value, radius, x.facts.joined(edge.facts), x.dtype)
