"""One query for each sequence, over keys and values that lie in the pages of a cache."""

import numpy as np

import kernelgate
from kernelgate import Input

CACHE = "pages size heads d"


@kernelgate.operation(
    f"batch heads group d, {CACHE}, {CACHE}, batch slots, batch -> batch heads group d",
    sizes={"d": [16, 64, 128], "size": [8, 16, 32]},
    inputs={"table": Input(index="pages", distinct=True), "lengths": Input(length="slots size")},
)
def paged_attention(q, keys, values, table, lengths):
    k, v = (cache[table].reshape(len(q), -1, *cache.shape[2:]) for cache in (keys, values))
    scores = np.einsum("bhgd,bkhd->bhgk", q, k) / np.sqrt(q.shape[-1])
    scores = np.where(np.arange(k.shape[1]) < lengths[:, None, None, None], scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("bhgk,bkhd->bhgd", weights / weights.sum(-1, keepdims=True), v)


@kernelgate.implements(paged_attention)
@kernelgate.supports(finite=True)
def online(q, keys, values, table, lengths):
    result, size = np.empty(q.shape, q.dtype), keys.shape[1]
    for row, length in enumerate(lengths):
        query, top, total, mixed = q[row].astype("f") * q.shape[-1] ** -0.5, np.float32(-np.inf), 0, 0
        for start in range(0, length, size):
            k, v = (each[table[row, start // size], : length - start].astype("f") for each in (keys, values))
            scores = query @ k.transpose(1, 2, 0)
            before, top = top, np.maximum(top, scores.max(-1, keepdims=True))
            weights, fade = np.exp(scores - top), np.exp(before - top)
            total = total * fade + weights.sum(-1, keepdims=True)
            mixed = mixed * fade + weights @ v.transpose(1, 0, 2)
        result[row] = mixed / total
    return result
