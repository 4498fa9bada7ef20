"""linear.c as a backend. Build it first: cc -O2 -shared -fPIC linear.c -o liblinear.so"""

import ctypes
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import kernelgate

Matrix = NDArray[np.float32]

library = ctypes.CDLL(str(Path(__file__).with_name("liblinear.so").resolve()))
library.linear.argtypes = [np.ctypeslib.ndpointer(np.float32, flags="C")] * 3 + [ctypes.c_size_t] * 3
library.linear.restype = None


@kernelgate.supports(dtypes=["f32"])
def linear(x: Matrix, w: Matrix) -> Matrix:
    y = np.empty((len(x), len(w)), np.float32)
    library.linear(np.ascontiguousarray(x), np.ascontiguousarray(w), y, *x.shape, len(w))
    return y
