"""Errors for calls and texts that describe no valid problem."""


class ProblemError(ValueError):
    """The message names the argument at fault and the remedy."""


class DTypeError(ProblemError, TypeError):
    """An operand has an element type that the primitive does not take."""
