"""The right kernels. Each has every operation, under the reference's signature."""

from .variants import Exp2, Flash, InOrder, LaggingMaximum, Online, SplitKeys, Tiled, TwoPass, Welford

RIGHT_KERNELS: dict[str, type[TwoPass]] = {
    "two_pass": TwoPass,
    "online": Online,
    "flash": Flash,
    "lagging_maximum": LaggingMaximum,
    "split_keys": SplitKeys,
    "welford": Welford,
    "exp2": Exp2,
    "tiled": Tiled,
    "in_order": InOrder,
}

__all__ = [
    "RIGHT_KERNELS",
    "Exp2",
    "Flash",
    "InOrder",
    "LaggingMaximum",
    "Online",
    "SplitKeys",
    "Tiled",
    "TwoPass",
    "Welford",
]
