"""The results of a forward pass that a gradient's kernel may ask for."""

import inspect
from functools import partial
from typing import Any

from ... import reference
from ...problems import Array
from ..generic.data import Draw
from ..generic.description import Input


def saved_inputs(forward: str) -> dict[str, Input]:
    return {
        name: Input(dtype=None if name == "y" else "f32", saved=partial(_saved, forward, name))
        for name in reference.SAVED_RESULTS[forward]
    }


def _saved(forward: str, name: str, draw: Draw) -> Array:
    given = draw.arrays | draw.options
    parameters = inspect.signature(getattr(reference, forward)).parameters.values()
    inputs: list[Any] = [given.get(each.name) for each in parameters if each.kind != each.KEYWORD_ONLY]
    options = {
        each.name: given[each.name]
        for each in parameters
        if each.kind == each.KEYWORD_ONLY and each.name in given
    }
    return reference.saved_results(forward, *inputs, **options)[name]
