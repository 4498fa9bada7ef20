"""The gradient of an operation whose reference is in torch."""

from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from typing import Any

from .description import Description, Input, Operand, Output, Result
from .formats import is_float


@dataclass(frozen=True)
class _Gradient:
    """Optional operands come by name, but autograd takes all by position."""

    forward: Description

    def __call__(self, *arrays: Any, **keywords: Any) -> Any:
        from ..bounds.derived import gradient_of

        forward = self.forward
        required = [each for each in forward.operands if not each.is_optional]
        given = [
            each for each in forward.operands if each.is_optional and keywords.get(each.name) is not None
        ]
        extra = [keywords.pop(each.name) for each in given]
        names, count = [each.name for each in given], len(required)

        def reference(*inputs: Any) -> Any:
            result = forward.definition(
                *inputs[:count], **dict(zip(names, inputs[count:], strict=True)), **keywords
            )
            parts = result if isinstance(result, tuple | list) else (result,)
            kept = [part for part, each in zip(parts, forward.results, strict=False) if _has_gradient(each)]
            return tuple(kept) if kept[1:] else kept[0]

        slots = [
            Parameter(f"input{number}", Parameter.POSITIONAL_ONLY) for number in range(count + len(given))
        ]
        reference.__dict__["__signature__"] = Signature(slots)
        positions = [number for number, each in enumerate((*required, *given)) if _takes_gradient(each)]
        return gradient_of(reference, positions)(*arrays, *extra)


def backward_of(forward: Description) -> Description:
    if "torch" not in forward.libraries:
        raise forward.error(
            "only a reference in torch has .backward; write it in torch, or declare the gradient yourself"
        )
    ordered = sorted(forward.operands, key=lambda each: each.is_optional)
    gradients = [
        Operand(f"grad_{each.name}", each.term, Input(dtype=each.holds.dtype))
        for each in forward.results
        if _has_gradient(each)
    ]
    results = [
        Result(
            f"grad_{each.name}",
            each.term,
            Output(dtype=each.holds.dtype, option=each.name * each.is_optional),
        )
        for each in ordered
        if _takes_gradient(each)
    ]
    if not gradients or not results or results[0].holds.option:
        raise forward.error("a gradient needs an input and an output of floats, neither of them optional")
    # A gradient has its input's shape, which broadcasting would hide from the signature.
    operands = (
        replace(each, holds=replace(each.holds, broadcast=False)) if _takes_gradient(each) else each
        for each in forward.operands
    )
    return replace(
        forward, name=f"{forward.name}_backward", definition=_Gradient(forward), libraries=("torch",),
        operands=(*gradients, *operands), results=tuple(results), explain=None,
    )  # fmt: skip


def _has_gradient(result: Result) -> bool:
    return is_float(result.holds.dtype) and not result.holds.option


def _takes_gradient(operand: Operand) -> bool:
    holds = operand.holds
    return holds.gradient and is_float(holds.dtype) and not (holds.index or holds.length or holds.saved)
