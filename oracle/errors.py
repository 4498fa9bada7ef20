"""Errors that stop the gate before it can judge anything."""


class GateError(ValueError):
    """A backend, case, file or option that the gate cannot use. The message names the remedy."""


class Inconclusive(AssertionError):
    """No bound can tell whether this result is right. The message says what to call instead."""
