"""What lies in memory that a kernel must not use."""

import numpy as np

from ..generic.data import Draw

UNREAD = ["finite", "NaN", "NaN", "NaN", "infinity"]


def stale_value(draw: Draw) -> float:
    return {"finite": 1000.0, "NaN": np.nan, "infinity": np.inf}[draw.options["unread"]]
