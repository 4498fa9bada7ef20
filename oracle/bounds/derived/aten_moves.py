"""torch's views, copies and indexing, spelled with NumPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....problems import Array
from .aten import ATEN, scaled
from .refusal import no_rule
from .uncertain import RULES, Uncertain, decided, lift

_PAD_MODES = {"reflection": "reflect", "replication": "edge"}


def _at(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % x.ndim), index)


def _indices(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


def _along(dim: int, index: Array) -> tuple[Any, ...]:
    """The places that gather and scatter name."""
    places: list[Any] = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return tuple(places)


def _written(x: Any, index: Any, values: Any, accumulate: bool = False) -> Any:
    out = RULES["copy"](x)
    if accumulate:
        RULES["add.at"](out, _decided(index), values)
    else:
        out[index[0] if len(index) == 1 else index] = values
    return out


def _decided(index: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(decided(each, "an index") for each in index)


def _scatter(x: Any, dim: int, index: Any, source: Any, *, reduce: str | None = None) -> Any:
    if reduce not in (None, "add"):
        raise no_rule(f"a scatter that reduces by {reduce}")
    source = source[tuple(map(slice, index.shape))] if np.ndim(source) else source
    if isinstance(index, Uncertain) and index.shape[dim] == 1:  # the gradient of a maximum, at a near-tie
        places = np.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
        return np.where(index == places, x + source if reduce else source, x)
    return _written(x, _along(dim, index), source, bool(reduce))


def _zeros(shape: Any) -> Uncertain:
    return lift(np.zeros(shape))


def _new(value: Any) -> Callable[..., Any]:
    return lambda x, shape, *_, dtype=None: np.full_like(lift(x), value, dtype, shape=shape)


def _like(value: Any) -> Callable[..., Any]:
    return lambda x, *, dtype=None: np.full_like(lift(x), value, dtype)


def _expand(x: Any, shape: list[int], *, implicit: bool = False) -> Any:
    wanted = tuple(x.shape[i - len(shape)] if size == -1 else size for i, size in enumerate(shape))
    return x[...] if wanted == x.shape else np.broadcast_to(x, wanted)


def _squeeze(x: Any, dim: Any = None) -> Any:
    dims = range(x.ndim) if dim is None else np.atleast_1d(dim)
    return np.squeeze(x, tuple(each for each in dims if x.ndim and x.shape[each] == 1))


def _pad(x: Any, widths: list[int], mode: str, **options: Any) -> Any:
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    kept = tuple(slice(max(-a, 0), size + min(b, 0)) for (a, b), size in zip(pairs, x.shape, strict=True))
    return np.pad(x[kept], np.maximum(pairs, 0), mode, **options)  # type: ignore[call-overload]


def _padding(mode: str) -> Callable[..., Any]:
    return lambda x, widths: _pad(x, widths, mode)


def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    return np.lib.stride_tricks.sliding_window_view(x, size, dim)[_at(x, dim, slice(None, None, step))]


def _slice(start: Any = None, end: Any = None, step: int = 1) -> slice:
    return slice(start, end, step)


def _copy(x: Any, source: Any, non_blocking: bool = False) -> Any:
    return np.broadcast_to(ATEN["_to_copy"](source, dtype=x.dtype), x.shape)


def _embedding_backward(gradient: Any, index: Array, rows: int, padding: int, by_frequency: bool) -> Any:
    if by_frequency:
        raise no_rule("scale_grad_by_freq")
    kept = np.where((index != padding)[..., None], gradient, 0)
    return _written(_zeros((rows, gradient.shape[-1])), (index,), kept, True)


ATEN.update(dict.fromkeys(("view", "_unsafe_view", "reshape"), lambda x, shape: x.reshape(shape)))
ATEN.update(dict.fromkeys(("alias", "detach", "lift_fresh"), lambda x: x))
ATEN.update({f"{name}_pad{rank}d": _padding(mode) for name, mode in _PAD_MODES.items() for rank in (1, 2, 3)})
ATEN.update(dict.fromkeys(("new_zeros", "new_empty", "new_empty_strided"), _new(0)), new_ones=_new(1))
ATEN.update(dict.fromkeys(("zeros_like", "empty_like", "zero"), _like(0)), ones_like=_like(1))
ATEN.update(dict.fromkeys(("full_like", "fill"), lambda x, value, **options: _like(value)(x, **options)))
ATEN.update(
    new_full=lambda x, shape, value, **options: _new(value)(x, shape, **options),
    clone=lambda x: x.copy(),
    copy=_copy,
    expand=_expand,
    permute=lambda x, dims: x.transpose(dims),
    transpose=lambda x, a, b: x.swapaxes(a, b),
    t=lambda x: x.T,
    squeeze=_squeeze,
    unsqueeze=np.expand_dims,
    select=lambda x, dim, index: x[(*_at(x, dim, index), ...)],
    slice=lambda x, dim=0, *ends: x[_at(x, dim, _slice(*ends))],
    diagonal=lambda x, offset=0, a=0, b=1: np.diagonal(x, offset, a, b),
    unfold=_unfold,
    cat=lambda xs, dim=0: RULES["concatenate"]([x for x in xs if x.shape != (0,)] or xs, dim),
    stack=lambda xs, dim=0: RULES["stack"](xs, dim),
    split=lambda x, size, dim=0: np.split(x, range(size, x.shape[dim], max(size, 1)), dim),
    split_with_sizes=lambda x, sizes, dim=0: np.split(x, np.cumsum(sizes)[:-1], dim),
    unbind=lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
    repeat=np.tile,
    flip=lambda x, dims: np.flip(x, tuple(dims)).copy(),
    roll=lambda x, shifts, dims=(): np.roll(x, shifts, tuple(dims) or None),
    triu=np.triu,
    tril=np.tril,
    constant_pad_nd=lambda x, widths, value=0: _pad(x, widths, "constant", constant_values=value),
    index=lambda x, indices: lift(x)[_indices(indices)].copy(),
    index_select=lambda x, dim, index: np.take(x, np.atleast_1d(index), dim),
    embedding=lambda table, index, *_: table[index].copy(),
    embedding_dense_backward=_embedding_backward,
    gather=lambda x, dim, index, *, sparse_grad=False: lift(x)[_along(dim, index)].copy(),
    scatter=_scatter,
    scatter_add=lambda x, dim, index, source: _scatter(x, dim, index, source, reduce="add"),
    index_put=lambda x, indices, values, accumulate=False: _written(x, _indices(indices), values, accumulate),
    index_add=lambda x, dim, index, y, *, alpha=1: _written(x, _at(x, dim, index), scaled(y, alpha), True),
    index_copy=lambda x, dim, index, y: _written(x, _at(x, dim, index), y),
    select_scatter=lambda x, y, dim, index: _written(x, _at(x, dim, index), y),
    slice_scatter=lambda x, y, dim=0, *ends: _written(x, _at(x, dim, _slice(*ends)), y),
    select_backward=lambda y, shape, dim, index: ATEN["select_scatter"](_zeros(shape), y, dim, index),
    slice_backward=lambda y, shape, *where: ATEN["slice_scatter"](_zeros(shape), y, *where),
)
ATEN["_index_put_impl"] = lambda x, indices, values, *flags: ATEN["index_put"](x, indices, values, *flags[:1])
