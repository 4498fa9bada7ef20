"""Sizes past which input is refused. Each lies well above real use."""

MAX_EXTENT = 2**40  # any one size, stride, padding or dilation; keeps offsets far inside 64 bits
MAX_ELEMENTS = 2**40  # in any one tensor, padding included
MAX_TAPS = 2**24  # in one filter or pooling window
MAX_THREADS = 1024
