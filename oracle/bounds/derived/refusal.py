"""Errors that point at the line of the user's reference."""

import os
import sys
import traceback

from ...errors import GateError

_LIBRARIES = ("numpy", "scipy", "torch", "einops")


def refusal(problem: str, remedy: str) -> GateError:
    modules = (sys.modules[name] for name in (__package__, *_LIBRARIES) if name in sys.modules)
    folders = tuple(os.path.dirname(each.__file__ or "") + os.sep for each in modules)
    folders += ("<frozen", os.path.join(os.path.dirname(os.__file__), "contextlib"))
    for frame in reversed(traceback.extract_stack()):
        if frame.name == "_run" and frame.filename.startswith(folders[0]):
            break  # all that lies further out is the gate's
        if not frame.filename.startswith(folders):
            quoted = f"\n    {frame.line}" if frame.line else ""
            return GateError(f"{frame.filename}:{frame.lineno}: {problem}; {remedy}{quoted}")
    return Unplaced(f"{problem}; {remedy}")


class Unplaced(GateError):
    """No line of the reference was running, as when autograd takes a step."""


def no_rule(step: str) -> GateError:
    return refusal(
        f"no rule bounds the error of {step}",
        "write this step with those that docs/derived-bounds.md lists, or pass its result in as an operand",
    )
