"""The right kernels. Each has all ten primitives in every dtype."""

from .kernel import Kernel
from .variants import Blocked, Direct, Lanes, Pairwise, Reversed, Serial, SplitK, Transposed, Wide

RIGHT_KERNELS: dict[str, type[Kernel]] = {
    "im2col": Kernel,
    "serial": Serial,
    "reversed": Reversed,
    "pairwise": Pairwise,
    "lanes": Lanes,
    "split_k": SplitK,
    "blocked": Blocked,
    "direct": Direct,
    "transposed": Transposed,
    "wide": Wide,
}

__all__ = [
    "RIGHT_KERNELS",
    "Blocked",
    "Direct",
    "Kernel",
    "Lanes",
    "Pairwise",
    "Reversed",
    "Serial",
    "SplitK",
    "Transposed",
    "Wide",
]
