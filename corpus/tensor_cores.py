"""Right kernels on a model of Hopper's tensor cores. This module is a backend, with the contracts they need.

A group of exact products and the accumulator are aligned to the largest exponent among them, each is cut
toward zero, and so is their sum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import kernelgate
from kernelgate.oracle.model.formats import finfo
from kernelgate.problems import Array

from .kernels.kernel import Operand, quiet
from .kernels.steps import F32
from .transformers.kernels import Flash
from .transformers.kernels.steps import blocks

_NO_EXPONENT = -(2**12)


@dataclass(frozen=True)
class _Unit:
    group: int  # of products
    aligned_bits: int  # after the point
    result_bits: int

    @np.errstate(all="ignore")
    def product(self, a: Array, b: Array, dtype: np.dtype[Any]) -> Array:
        """`dtype` is the operands' own, which says where their subnormals begin."""
        a, b = a.astype(np.float64)[..., :, None, :], b.astype(np.float64).mT[..., None, :, :]
        left, right = _exponent(a, dtype), _exponent(b, dtype)
        total = (a[..., :0] * b[..., :0]).sum(-1, keepdims=True)
        for k in blocks(a.shape[-1], self.group):
            terms = np.concatenate([total, a[..., k] * b[..., k]], -1)
            top = (left[..., k] + right[..., k]).max(-1, keepdims=True, initial=_NO_EXPONENT)
            top = np.maximum(top, _exponent(total, F32))
            total = _cut(terms, top - self.aligned_bits).sum(-1, keepdims=True)
            total = _cut(total, _exponent(total, F32) - self.result_bits).astype(F32).astype(np.float64)
        return np.asarray(total[..., 0].astype(F32))


def _exponent(x: Array, dtype: np.dtype[Any]) -> Array:
    return np.where(x == 0, _NO_EXPONENT, np.maximum(np.frexp(x)[1] - 1, finfo(dtype).minexp))


def _cut(x: Array, exponent: Array) -> Array:
    return np.asarray(np.ldexp(np.trunc(np.ldexp(x, -exponent)), exponent))


_SIXTEEN_BITS, _TF32, _FP8 = _Unit(16, 25, 23), _Unit(8, 25, 23), _Unit(32, 13, 13)


class Hopper(Flash):
    panel = 2**40

    def __init__(self, interval: int = 128) -> None:
        """`interval`: the fp8 terms after which a sum moves to float32."""
        self._interval = interval

    def dot(self, a: Array, b: Array) -> Array:
        if self.dtype != F32:
            return _SIXTEEN_BITS.product(a, b, self.dtype)
        a, b = (np.where(np.isnan(x), x, (x.view(np.uint32) >> 13 << 13).view(F32)) for x in (a, b))
        return _TF32.product(a, b, F32)

    @quiet
    def scaled_matmul(self, a: Array, b: Array, a_scale: Array, b_scale: Array, *, block: int | str) -> Array:
        y = np.zeros((len(a), b.shape[1]), F32)
        for index, run in enumerate(blocks(len(b), self.panel if isinstance(block, str) else block)):
            parts = (
                _FP8.product(a[:, k], b[k], a.dtype) for k in blocks(run.stop, self._interval, run.start)
            )
            scales = a_scale[:, index, None].astype(F32), b_scale[index].astype(F32)
            y += self.add_up(parts, "product") * scales[0] * scales[1]
        return y


_HOPPER = Hopper()
_declared = kernelgate.supports(contract={"f32": "tf32", "bf16": "tensor_core", "f16": "tensor_core"})


@_declared
def linear(x: Array, w: Array, bias: Operand = None) -> Array:
    return _HOPPER.matmul(x, w.T, bias)


@_declared
def matmul(a: Array, b: Array, bias: Operand = None, *, alpha: float = 1) -> Array:
    return _HOPPER.matmul(a, b, bias, alpha=alpha)


@_declared
def attention(q: Array, k: Array, v: Array, **options: Any) -> Any:
    return _HOPPER.attention(q, k, v, **options)


@kernelgate.supports(contract="hopper_fp8_128", format=["fp8", "fp8_e5m2"])
def scaled_matmul(a: Array, b: Array, a_scale: Array, b_scale: Array, *, block: int | str) -> Array:
    return _HOPPER.scaled_matmul(a, b, a_scale, b_scale, block=block)
