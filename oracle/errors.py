"""Errors that stop the gate before it can judge anything."""


class GateError(ValueError):
    """A backend, case, file or option that the gate cannot use. The message names the remedy."""
