"""Errors that point at the line of the user's reference."""

import os
import sys
import traceback

from ...errors import GateError

_LIBRARIES = ("numpy", "scipy", "torch", "einops")


class Refusal(GateError):
    is_placed = True  # no line of the reference is running while autograd takes a step


class NoRule(Refusal):
    pass


def refusal(problem: str, remedy: str, kind: type[Refusal] = Refusal) -> Refusal:
    modules = (sys.modules[name] for name in (__package__, *_LIBRARIES) if name in sys.modules)
    folders = tuple(os.path.dirname(each.__file__ or "") + os.sep for each in modules)
    for frame in reversed(traceback.extract_stack()):
        if frame.name == "_run" and frame.filename.startswith(folders[0]):
            break  # all that lies further out is the gate's
        if not frame.filename.startswith(folders):
            quoted = f"\n    {frame.line}" if frame.line else ""
            return kind(f"{frame.filename}:{frame.lineno}: {problem}; {remedy}{quoted}")
    unplaced = kind(f"{problem}; {remedy}")
    unplaced.is_placed = False
    return unplaced


def no_rule(step: str) -> Refusal:
    return refusal(
        f"no rule bounds the error of {step}",
        "write this step with those that docs/derived-bounds.md lists, or pass its result in as an operand",
        NoRule,
    )
