"""What attention's operands hold beyond the usual: probes, hidden keys, and stale padding."""

from math import sqrt

import numpy as np

from ..generic.data import Draw
from ..generic.description import Input
from ..generic.values import integers, seams
from ..model.formats import finfo
from .attention_keys import sees_no_key
from .unread import stale_value

_LEAD = 200  # of one score over the rest, whose weights are then 0 in float32


def flat(draw: Draw) -> None:
    """Queries of 0 weigh all visible keys alike. V is 0 but for a few keys, so each of those shows."""
    batch, heads, keys, dv = shape = draw.arrays["v"].shape
    marked = _telling_keys(draw, (batch, heads, 1, dv))
    # A column marks one key, or each key that is a multiple of dv away from it.
    period = draw.stream.pick((keys, dv))
    is_marked = (np.arange(keys)[:, None] - marked) % period == 0
    draw.arrays["q"] = np.zeros(())
    draw.arrays["v"] = np.where(is_marked, draw.stream.nonzero(shape, 2), 0)
    # Nearly equal terms show a sum that is kept in 16 bits, since it stops growing.
    for name in ["v"] * (draw.stream.below(4) == 0) + ["dy"] * ("dy" in draw.arrays):
        draw.arrays[name] = 1.25 + draw.stream.signed(draw.arrays[name].shape, 3) / 64


def peaked(draw: Draw) -> None:
    """Each query scores one key far above the rest. If it sees that key, it returns that row of V."""
    batch, heads, keys, d = draw.arrays["k"].shape
    size = 2 ** np.ceil(np.log2(_LEAD / _scale(draw)) / 2)
    lanes = draw.stream.signed((*draw.arrays["q"].shape[:3], 1), 30) % d
    draw.arrays["q"] = size * (np.arange(d) == lanes)
    draw.arrays["k"] = size * (np.arange(keys)[:, None] == _telling_keys(draw, (batch, heads, 1, d)))


def late(draw: Draw) -> None:
    """The last key raises the running maximum, by enough to matter and too little to hide the others."""
    q, k = draw.arrays["q"], draw.arrays["k"]
    ends = np.maximum(draw.arrays.get("lengths", np.array(k.shape[2])), 1) - 1
    q[..., 0], k[..., 0] = 4, 0
    k[np.arange(len(k)), :, ends, 0] = draw.stream.pick((6, 14, 16, 18, 20)) / (4 * _scale(draw))


def sink(draw: Draw) -> None:
    """One key takes nearly all the weight, and its V is 0. So the result is what the negligible keys add."""
    q, k, v = (draw.arrays[name] for name in "qkv")
    place = draw.stream.pick((0, 0, 0, k.shape[2] - 1))
    q[...], k[..., 0], v[...] = q / 8, 0, np.abs(v)
    q[..., 0], v[:, :, place] = 4, 0
    k[:, :, place, 0] = draw.stream.pick((9, 12, 15, 18)) / (4 * _scale(draw))


def _scale(draw: Draw) -> float:
    return float(draw.options["scale"] or 1 / sqrt(draw.sizes["d"]))


def _telling_keys(draw: Draw, shape: tuple[int, ...]) -> np.ndarray:
    """Often the first or the last of a sequence or of a block, which loops lose most."""
    counts = np.maximum(draw.arrays.get("lengths", draw.sizes["keys"]), 1).reshape(-1, 1, 1, 1)
    ends = draw.stream.signed(shape, 1)
    anywhere, at_seams = draw.stream.signed(shape, 30), np.flatnonzero(seams(draw.sizes["keys"]))
    choices = [0, counts - 1, at_seams[anywhere % len(at_seams)] % counts]
    return np.select([ends == 0, ends == 1, ends == -1], choices, anywhere % counts)


def finish(draw: Draw) -> None:
    _hide_keys(draw)
    _confine_nan(draw)
    if "dy" in draw.arrays and draw.stream.below(2):  # padding gets no gradient
        draw.arrays["dy"][sees_no_key(draw.arrays | draw.options)] = 0
    if "lengths" in draw.arrays:
        # A cache holds anything past a sequence's end.
        stale = stale_value(draw)
        is_past = np.arange(draw.sizes["keys"]) >= draw.arrays["lengths"][:, None]
        for name in ("k", "v"):
            draw.arrays[name] = np.where(
                is_past[:, None, :, None], stale, draw.arrays[name].astype(np.float32)
            )


def _confine_nan(draw: Draw) -> None:
    """Whether NaN that is hidden spreads depends on which tiles a kernel skips, so none is left there."""
    arrays, options = draw.arrays, draw.options
    with np.errstate(invalid="ignore"):
        if (is_nan := np.isnan(arrays["q"])).any():
            arrays["q"][is_nan & sees_no_key(arrays | options)[..., None]] = 1
        for name in ("k", "v") * bool("mask" in arrays or options["causal"] or options["window"]):
            arrays[name][np.isnan(arrays[name])] = 1


def _hide_keys(draw: Draw) -> None:
    """Models hide a key from an added mask with -inf, or with the type's lowest value."""
    if (mask := draw.arrays.get("mask")) is None:
        return
    if draw.stream.below(2):  # whole tiles of keys, from every query of one head or of all
        size, keys = draw.stream.pick((16, 64, 64, 64, 128)), mask.shape[3]
        heads = draw.stream.pick(((1, 1), mask.shape[:2]))
        tiles = draw.stream.signed((*heads, 1, keys // size + 1), 2) > -2
        tiles[..., :3] = np.array([True, False, True])[: tiles.shape[3]]  # a gap, as sink tokens leave
        seen = np.broadcast_to(tiles[..., np.arange(keys) // size], mask.shape)
    else:
        seen = integers(draw.stream, mask.shape, Input(), np.dtype(bool), draw.sizes, draw.kind)
    if draw.stream.below(3) == 0:  # a query that is padding sees no key
        seen = seen & (np.arange(mask.shape[2]) != draw.stream.below(mask.shape[2]))[:, None]
    if mask.dtype == bool:
        mask[...] = seen
    else:
        mask[~seen] = draw.stream.pick((-np.inf, -np.inf, float(finfo(mask.dtype).min)))
