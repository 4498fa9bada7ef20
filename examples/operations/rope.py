"""Rotary position embedding, with the two halves of each head as the pairs."""

import numpy as np

import kernelgate

TILE = 32
UNIT = kernelgate.Input(dtype="f32", between=(-1, 1))


@kernelgate.operation(
    "... tokens heads (2 half), tokens half, tokens half -> ... tokens heads (2 half)",
    sizes={"half": [8, 16, 32, 64]},
    inputs={"cos": UNIT, "sin": UNIT},
    independent="tokens heads",
)
def rope(x, cos, sin):
    first, second = np.split(x, 2, axis=-1)
    cos, sin = cos[:, None], sin[:, None]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


@kernelgate.implements(rope)
def tiled(x, cos, sin):
    y, half = np.empty(x.shape, x.dtype), cos.shape[1]
    for start in range(0, len(cos), TILE):
        tokens = slice(start, start + TILE)
        c, s = cos[tokens, None], sin[tokens, None]
        tile = x[..., tokens, :, :].astype(np.float32)
        y[..., tokens, :, :half] = tile[..., :half] * c - tile[..., half:] * s
        y[..., tokens, :, half:] = tile[..., half:] * c + tile[..., :half] * s
    return y
