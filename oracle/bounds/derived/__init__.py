"""Bounds that come from running a reference on values that carry their uncertainty.

docs/derived-bounds.md explains the rules. `uncertain` is the array, and the modules imported here for their
effect register one rule for each NumPy function. `aten` spells torch's operators with those same functions.
"""

from ....reference.storage import stored
from . import choices, compound, elementwise, functions, moves, products, sums  # noqa: F401
from .bound import Derived
from .gradients import gradient_of

__all__ = ["Derived", "gradient_of", "stored"]
