"""Contracts: what a backend may do beyond float32 arithmetic and one rounding to nearest even."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Literal

from ..errors import GateError
from ..model.formats import OPERAND_FORMATS, row_of

Contract = frozenset[str]
STRICT: Contract = frozenset()
FAST: Contract = frozenset({"winograd", "pade_sigmoid"})

# No backend declares these two. ONLY narrows an allowance to what its cause would do, to test that cause.
# TELLING narrows a radius to where plainly wrong results fall outside it, though right ones may too.
ONLY, TELLING = frozenset({"only"}), frozenset({"telling"})


@dataclass(frozen=True)
class Allowance:
    kind: str  # of the finding that it explains
    says: str
    # What shows that this is the cause, besides admitting the error. "rule": the result follows the rule
    # exactly. "size": the error uses a fair share of what is allowed. "leak": sums of no terms are not 0.
    # "zeros": wrong outputs are 0. "always": the same call fails on the most ordinary data.
    evidence: Literal["rule", "size", "leak", "zeros", "always"] = "rule"
    widens_sums: bool = False  # so far that one result cannot tell this cause from a lost term


# Hopper's tensor cores keep 14 bits of a sum of fp8 products. Kernels move it to float32 after so many terms.
FP8_INTERVALS = {f"hopper_fp8_{terms}": float(terms) for terms in (128, 256, 512, 1024)} | {"hopper_fp8": inf}

# In the order in which a failure is tried against them: the narrowest first.
ALLOWANCES = {
    "ignore_nan": Allowance("convention", "ignores NaN"),
    "finite_lowest": Allowance("convention", "starts a maximum from the lowest finite value, not -inf"),
    "any_tie": Allowance("convention", "picks another of equal maxima than the first"),
    "blind_queries": Allowance(
        "convention", "has a result of its own for a query that sees no key", "always"
    ),
    "lse_base_2": Allowance("convention", "returns its log-sum-exp in base 2", "always"),
    "flush_subnormals": Allowance("convention", "flushes subnormals to zero", "zeros"),
    "ties_away": Allowance("precision", "rounds ties away from zero"),
    "ties_up": Allowance("precision", "rounds ties up"),
    "truncate": Allowance("precision", "truncates its result"),
    "fixed_point": Allowance("precision", "requantises in fixed point, with two roundings"),
    "tanh_sigmoid": Allowance(
        "precision", "loses the digits of small sigmoids, as going through tanh does", "size"
    ),
    "pade_sigmoid": Allowance("precision", "approximates the sigmoid", "size"),
    "approximate_exp": Allowance("precision", "takes exponentials to 11 bits", "size"),
    "approximate_tanh": Allowance("precision", "takes tanh to 11 bits", "size"),
    "prescale": Allowance("precision", "scales each term of an average before it sums them", "size", True),
    "round_twice": Allowance("precision", "rounds twice", "size"),
    "float_accumulate": Allowance("precision", "sums integers in float32", "size", True),
    "saturate_pairs": Allowance("precision", "saturates 16-bit pairs", "size", True),
    "tensor_core": Allowance("precision", "truncates as it accumulates", "size", True),
    **dict.fromkeys(FP8_INTERVALS, Allowance("precision", "sums fp8 products in 14 bits", "size", True)),
    "winograd": Allowance("precision", "has the error of Winograd's algorithm", "leak", True),
    "fft": Allowance("precision", "has the error of convolution by FFT", "leak", True),
    "strassen": Allowance("precision", "has the error of Strassen's algorithm", "leak", True),
    "int8_activations": Allowance("precision", "rounds its activations to int8", "size", True),
    "tf32": Allowance("precision", "narrows to TF32 inputs", "size", True),
    "bf16_inputs": Allowance("precision", "narrows to bf16 inputs", "size", True),
    "f16_accumulate": Allowance("precision", "accumulates in f16", "size", True),
    "bf16_accumulate": Allowance("precision", "accumulates in bf16", "size", True),
}

# Narrow accumulators round at every step, and TF32 exists only on tensor cores.
_IMPLIED: dict[str, Iterable[str]] = {
    "strict": STRICT,
    "fast": FAST,
    "tf32": {"tf32", "tensor_core"},
    "f16_accumulate": {"f16_accumulate", "round_twice"},
    "bf16_accumulate": {"bf16_accumulate", "round_twice"},
}


def widened(contract: Contract, *names: str) -> Contract:
    return contract.union(*(_IMPLIED.get(name, {name}) for name in names))


def name_of(contract: Contract) -> str:
    """Without the allowances that another implies. A strict contract has none."""
    implied = {each for name in contract for each in _IMPLIED.get(name, ()) if each != name}
    return "+".join(name for name in ALLOWANCES if name in contract - implied)


def contract_for(stated: object, dtype: str) -> Contract:
    """From a name, names joined by "+", a list of names, or a mapping from dtype to any of these."""
    if isinstance(stated, Mapping):
        keys = dict.fromkeys(map(row_of, OPERAND_FORMATS))
        if unknown := stated.keys() - {*keys, *OPERAND_FORMATS}:
            raise GateError(f"the contract has the key {unknown.pop()!r}; key it by {', '.join(keys)}")
        stated = stated.get(dtype, stated.get(row_of(dtype), ()))
    names = stated.split("+") if isinstance(stated, str) else stated
    contract = STRICT
    for name in names if isinstance(names, Iterable) else [names]:
        if not isinstance(name, str) or name not in ALLOWANCES.keys() | _IMPLIED.keys():
            raise GateError(f"{name!r} is not a contract; use strict, fast, {', '.join(ALLOWANCES)}")
        contract = widened(contract, name)
    return contract


def check_contract(stated: object) -> None:
    for dtype in OPERAND_FORMATS:
        contract_for(stated, dtype)
