"""The call that a caller's own arrays make: their shapes are solved for the signature's sizes."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ...problems import Array, dtype_name, resolve_dtype
from ..errors import GateError
from ..model.call import Call
from ..model.geometry import Sizes
from ..model.operation import Operation
from .description import Description
from .geometry import Axes
from .signature import BATCH, BATCH_AXES, extent


def call_of(
    description: Description, geometry: Axes, op: Operation, arrays: Sequence[Any], keywords: dict[str, Any]
) -> Call:
    names = [each.name for each in description.operands]
    given = dict(zip(names, arrays, strict=False)) | keywords
    unknown = given.keys() - {*names, *description.options, *description.told, "threads", "out"}
    if unknown or len(arrays) > len(names) or any(given.get(name) is None for name in op.positional):
        others = ", ".join((*(each.name for each in op.optional), *description.options, *description.told))
        raise GateError(f"{op.name} takes {' and '.join(op.positional)}{', then ' * bool(others)}{others}")
    operands = {name: np.asarray(given[name]) for name in names if given.get(name) is not None}
    sizes = _solved(
        description, geometry, operands, {name: given[name] for name in description.told if name in given}
    )
    problem = geometry.exactly(sizes | geometry.choices(given))
    extents = geometry.extents(problem)
    for name, array in operands.items():
        if array.shape != geometry.shape(name, extents):
            term = description.terms[name]
            raise GateError(f'{op.name}: {name} has shape {array.shape}, which is not "{term}" at {problem}')
    options = {name: given.get(name, default) for name, default in description.defaults.items()}
    options |= {name: extents[name] for name in description.told}
    options |= {"out": given["out"]} if given.get("out") is not None else {}
    lead = next(
        (each.name for each in description.operands if each.name in operands and each.holds.dtype is None
         and not (each.holds.index or each.holds.length)),
        None,
    )  # fmt: skip
    dtype = dtype_name(resolve_dtype(lead, operands[lead].dtype, op.dtypes)) if lead else op.dtypes[0]
    return Call(op, problem, operands, options, format=dtype)


def _solved(description: Description, geometry: Axes, operands: Mapping[str, Array], sizes: Sizes) -> Sizes:
    terms = description.terms
    ranks = [
        array.ndim - len(terms[name].axes) + 1
        for name, array in operands.items()
        if BATCH in terms[name].axes
    ]
    batch = dict.fromkeys(BATCH_AXES[: max([0, *ranks])], 1)
    loose = {each.name for each in description.operands if each.holds.broadcast}
    equations = [
        (axis, size)
        for name, array in operands.items()
        for axis, size in zip(terms[name].spelled(batch), array.shape, strict=False)
        if size != 1 or name not in loose
    ]
    while unsolved := [(axis, size) for axis, size in equations if _open(axis, sizes)]:
        axis, size = min(unsolved, key=lambda each: len(_open(each[0], sizes)))
        name, *others = sorted(_open(axis, sizes), key=lambda each: len(geometry.allowed(each)))
        rest = size // max(prod(extent((each,), sizes) for each in axis if each not in (name, *others)), 1)
        # Where the shapes do not settle a product's factors, any that fit will do.
        divisors = (each for each in geometry.allowed(name)[: rest + 1] if each and rest % each == 0)
        sizes[name] = next(divisors, 1) if others else rest
    sizes = batch | {name: geometry.allowed(name)[0] for name in description.dimensions} | sizes
    for name in loose & operands.keys():
        shapes = zip(operands[name].shape[::-1], terms[name].shape(sizes)[::-1], strict=False)
        sizes[f"{name}.ones"] = sum((size == 1 != whole) << axis for axis, (size, whole) in enumerate(shapes))
    return sizes


def _open(axis: tuple[str, ...], sizes: Sizes) -> list[str]:
    return [name for name in axis if not name.isdigit() and name not in sizes]
