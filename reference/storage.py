"""Marking the intermediates that a kernel may keep in a narrow type."""

from typing import Any, TypeVar

Value = TypeVar("Value")


def stored(value: Value) -> Value:
    """Says that a kernel may round this value to the input's type. On plain arrays it does nothing."""
    mark: Any = getattr(value, "as_stored", None)
    return mark() if mark else value
