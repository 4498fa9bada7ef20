"""An option's value as one word of a case's text, and back."""

from ast import literal_eval
from random import Random
from typing import Any

import numpy as np

from ..errors import GateError

_NAMED = {"None": None, "True": True, "False": False, "inf": np.inf, "-inf": -np.inf, "nan": np.nan}
_SAMPLES = 256


def word_of(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        return value if value.isidentifier() and value not in _NAMED else repr(value)
    text = repr(value)
    if repr(value_of(text)) != text:
        raise GateError(
            f"an option is {text:.60}, which a case's text cannot hold; "
            "use None, bools, numbers, strings or tuples of them"
        )
    return text if "'" in text or '"' in text else text.replace(" ", "")


def value_of(word: str) -> Any:
    try:
        return _NAMED[word] if word in _NAMED else literal_eval(word)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return word


def sample(strategy: Any) -> list[Any]:
    """Values of a Hypothesis strategy, the shortest first. A list can go where a strategy cannot be sent."""
    from hypothesis.control import BuildContext
    from hypothesis.errors import StopTest, UnsatisfiedAssumption
    from hypothesis.internal.conjecture.data import ConjectureData

    values = []
    for seed in range(_SAMPLES):
        data = ConjectureData(random=Random(seed))
        try:
            with BuildContext(data, wrapped_test=sample):
                values.append(data.draw(strategy))
        except (StopTest, UnsatisfiedAssumption):
            continue
    return [value_of(word) for word in sorted(set(map(word_of, values)), key=lambda word: (len(word), word))]
