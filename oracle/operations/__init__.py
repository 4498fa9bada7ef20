"""The built-in operations. One module holds all that the gate knows about a family, and registers it."""

from . import convolution, pooling  # isort: skip
from . import fully_connected

__all__ = ["convolution", "fully_connected", "pooling"]
