"""Contracts: what a backend may do beyond float32 arithmetic and one rounding to nearest even."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ...problems import Conv, Problem
from ..cases.call import Call
from ..errors import GateError

Contract = frozenset[str]
STRICT: Contract = frozenset()
FAST: Contract = frozenset({"winograd", "pade_sigmoid"})


@dataclass(frozen=True)
class Allowance:
    kind: str  # of the finding that it explains
    says: str
    applies: Callable[[Call], bool]


def is_winograd_shape(problem: Problem) -> bool:
    shape = (problem.kernel_size, problem.stride, problem.dilation) if isinstance(problem, Conv) else None
    return shape == ((3, 3), (1, 1), (1, 1))


def has_winograd_form(call: Call) -> bool:
    return call.primitive.model == "products" and is_winograd_shape(call.problem)


def _adds(call: Call) -> bool:
    return call.primitive.model not in ("integer", "maximum")


def _multiplies_f32(call: Call) -> bool:
    return call.primitive.model == "products" and call.dtype == "f32"


def _could_accumulate_in(dtype: str) -> Callable[[Call], bool]:
    return lambda call: (_adds(call) and call.dtype == dtype) or _multiplies_f32(call)


def _narrows(call: Call) -> bool:
    return call.result_dtype.itemsize < 4


def _is_integer(call: Call) -> bool:
    return call.primitive.model == "integer"


def _selects(call: Call) -> bool:
    return call.primitive.model in ("maximum", "routed")


def _activates(name: str) -> Callable[[Call], bool]:
    return lambda call: call.options.get("activation") == name


# In the order in which a failure is tried against them: the narrowest first.
ALLOWANCES = {
    "ignore_nan": Allowance(
        "convention", "ignores NaN", lambda call: _selects(call) or _activates("relu")(call)
    ),
    "finite_lowest": Allowance(
        "convention", "starts a maximum from the lowest finite value, not -inf", _selects
    ),
    "any_tie": Allowance("convention", "picks another of equal maxima than the first", _selects),
    "flush_subnormals": Allowance(
        "convention", "flushes subnormals to zero", lambda call: not _is_integer(call)
    ),
    "ties_away": Allowance("precision", "rounds ties away from zero", _narrows),
    "truncate": Allowance("precision", "truncates its result", _narrows),
    "pade_sigmoid": Allowance("precision", "approximates the sigmoid", _activates("sigmoid")),
    "round_twice": Allowance("precision", "rounds twice", lambda call: call.dtype in ("bf16", "f16")),
    "float_accumulate": Allowance("precision", "sums integers in float32", _is_integer),
    "saturate_pairs": Allowance("precision", "saturates 16-bit pairs", _is_integer),
    "tensor_core": Allowance("precision", "truncates as it accumulates", _adds),
    "winograd": Allowance("precision", "has the error of Winograd's algorithm", has_winograd_form),
    "tf32": Allowance("precision", "narrows to TF32 inputs", _multiplies_f32),
    "bf16_inputs": Allowance("precision", "narrows to bf16 inputs", _multiplies_f32),
    "f16_accumulate": Allowance("precision", "accumulates in f16", _could_accumulate_in("f16")),
    "bf16_accumulate": Allowance("precision", "accumulates in bf16", _could_accumulate_in("bf16")),
}

# Narrow accumulators round at every step, and TF32 exists only on tensor cores.
_IMPLIED: dict[str, Iterable[str]] = {
    "strict": STRICT,
    "fast": FAST,
    "tf32": {"tf32", "tensor_core"},
    "f16_accumulate": {"f16_accumulate", "round_twice"},
    "bf16_accumulate": {"bf16_accumulate", "round_twice"},
}


def widened(contract: Contract, name: str) -> Contract:
    return contract.union(_IMPLIED.get(name, {name}))


def contract_for(stated: object, dtype: str) -> Contract:
    """From a name, names joined by "+", a list of names, or a mapping from dtype to any of these."""
    if isinstance(stated, Mapping):
        if unknown := stated.keys() - {"f32", "bf16", "f16", "int8", "u8", "s8"}:
            raise GateError(f"the contract has the key {unknown.pop()!r}; key it by f32, bf16, f16 or int8")
        stated = stated.get(dtype, stated.get("int8", ()) if dtype in ("u8", "s8") else ())
    names = stated.split("+") if isinstance(stated, str) else stated
    contract = STRICT
    for name in names if isinstance(names, Iterable) else [names]:
        if not isinstance(name, str) or name not in ALLOWANCES.keys() | _IMPLIED.keys():
            raise GateError(f"{name!r} is not a contract; use strict, fast, {', '.join(ALLOWANCES)}")
        contract = widened(contract, name)
    return contract
