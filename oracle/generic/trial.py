"""Trying a reference on small plain arrays, to see that it is what its signature says."""

import traceback
from typing import Any

import numpy as np

from ...problems import Array
from ..errors import GateError
from ..model.call import Call
from .description import Description

_OURS = __file__.rpartition("oracle")[0] + "oracle"


def library_of(description: Description, call: Call) -> Any:
    """The library whose arrays the reference takes."""
    results, errors = {}, []
    for library in description.libraries:
        try:
            results[library] = _run(description, call, library)
        except Exception as error:
            errors.append(error)
    if not results:
        raise failure(description, call, errors[-1])
    library, parts = next(iter(results.items()))
    if any(len(other) != len(parts) or not all(map(_agree, parts, other)) for other in results.values()):
        raise description.error(
            'the reference means one thing in NumPy and another in torch; add library="torch"'
        )
    _check_shapes(description, call, [part.shape for part in parts])
    return library


def _check_shapes(description: Description, call: Call, shapes: list[tuple[int, ...]]) -> None:
    if len(shapes) != len(call.outputs):
        raise description.error(
            f"the reference returns {len(shapes)} arrays, but the signature has {len(call.outputs)}; "
            "list each output's axes after the arrow, with commas between them"
        )
    for output, shape in zip(call.outputs, shapes, strict=True):
        if shape != (stated := output.shape(call.problem)):
            raise description.error(
                f"at {call.problem}, the reference gives {output.name} the shape {shape}, "
                f'but the signature\'s "{description.terms[output.name]}" is {stated}; '
                "correct the signature, or narrow it with sizes="
            )


def failure(description: Description, call: Call, error: Exception) -> GateError:
    if isinstance(error, GateError):  # the bound names a line where it can, and else the operation
        unplaced = str(error).removeprefix(f"{call.operation.name}: ")
        return error if unplaced == str(error) else description.error(f"at {call.problem}, {unplaced}")
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_OURS)
    ]
    own = [each for each in frames if "-packages" not in each.filename] or frames[:1]
    where = "".join(f" in {each.filename}, line {each.lineno}" for each in own[-1:])
    shapes = ", ".join(f"{name} {array.shape}" for name, array in call.arrays.items())
    return description.error(
        f"on {shapes}, the reference raises {type(error).__name__}{where}: {str(error).strip()[:300]}; "
        "correct the signature, or narrow it with sizes="
    )


@np.errstate(all="ignore")
def _run(description: Description, call: Call, library: str) -> list[Array]:
    arrays: dict[str, Any] = {
        name: array.astype({"i": "i8", "u": array.dtype.str, "b": "?"}.get(array.dtype.kind, "f4"))
        for name, array in call.arrays.items()
    }
    if library == "torch":
        import torch

        arrays = {name: torch.from_numpy(array) for name, array in arrays.items()}
    positional = [arrays.pop(name) for name in call.operation.positional]
    result = description.definition(*positional, **arrays, **call.options)
    parts = result if isinstance(result, tuple | list) else (result,)
    if not all(hasattr(part, "shape") for part in parts):
        raise description.error(
            f"the reference returns {result!r:.60}; return an array, or a tuple of arrays"
        )
    return [np.asarray(part.detach().double() if hasattr(part, "detach") else part) for part in parts]


def _agree(one: Array, other: Array) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-3, 1e-3, equal_nan=True)
