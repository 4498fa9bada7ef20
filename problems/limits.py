"""Sizes past which input is refused. Each lies well above real use."""

MAX_EXTENT = 2**40  # any one size, stride, padding or dilation; keeps offsets far inside 64 bits
MAX_ELEMENTS = 2**40  # in any one tensor, padding included
MAX_TAPS = 2**24  # in one filter or pooling window
MAX_THREADS = 1024
MAX_FILE_BYTES = 2**28  # in a log or any other text that lists problems
MAX_BATCH_BYTES = 2**23  # in one benchdnn batch file
MAX_MODEL_BYTES = 2**31  # in an ONNX model, weights stored beside it aside; protobuf's own limit
MAX_INCLUDE_DEPTH = 32  # of batch files within batch files
MAX_INCLUDES = 2_000  # in all, for one list
MAX_LIST_ENTRIES = 1_000_000  # words in a list with its includes; also its problems, options multiplied out
MAX_CHECKED_ELEMENTS = 2**31  # in all the tensors of one case that the gate builds
MAX_OPENCL_INDEX = 2**30  # elements in one image, or the weights; the OpenCL kernels index in 32 bits
