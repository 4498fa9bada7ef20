"""The definition of a gradient, from autograd."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any


def gradient_of(reference: Callable[..., Any], differentiable: Sequence[int]) -> Callable[..., Any]:
    """(*output gradients, *inputs, **options) -> the gradients of the inputs at these positions.

    There is one output gradient for each floating-point output of the torch `reference`.
    """

    def gradient(*operands: Any, **options: Any) -> Any:
        import torch

        count = len(operands) - _arity(reference)
        inputs = [
            each.detach().requires_grad_() if place in differentiable else each
            for place, each in enumerate(operands[count:])
        ]
        with torch.enable_grad():
            result = reference(*inputs, **options)
        outputs = result if isinstance(result, tuple | list) else (result,)
        floats = [each for each in outputs if each.is_floating_point()]
        pairs = [(y, dy) for y, dy in zip(floats, operands[:count], strict=True) if y.requires_grad]
        wanted = [inputs[place] for place in differentiable]
        ys, dys = zip(*pairs, strict=True)
        found = torch.autograd.grad(ys, wanted, dys, materialize_grads=True)
        return tuple(found) if found[1:] else found[0]

    gradient.__name__ = f"{getattr(reference, '__name__', 'reference')}_backward"
    gradient.__dict__["forward"] = reference
    return gradient


def _arity(reference: Callable[..., Any]) -> int:
    parameters = signature(reference).parameters.values()
    positional = (
        each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    )
    return sum(each.default is each.empty for each in positional)
