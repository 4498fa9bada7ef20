"""The limits of the float types, bf16 included."""

from collections.abc import Callable
from typing import Any

import ml_dtypes

finfo: Callable[[Any], Any] = ml_dtypes.finfo
