"""Right kernels and planted faults for the products, softmaxes, norms and attention."""

from .calls import OPERATIONS
from .faults import FAULTS
from .kernels import RIGHT_KERNELS

__all__ = ["FAULTS", "OPERATIONS", "RIGHT_KERNELS"]
