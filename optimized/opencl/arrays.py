"""Moves arrays to and from the device, and checks those that are already there."""

from typing import Any

import numpy as np

from ...problems import Array, ProblemError, Shape
from .runtime import check_not_forked, cl, default_queue

DeviceArray = Any  # pyopencl.array.Array


def is_on_device(array: object) -> bool:
    return isinstance(array, cl.array.Array)


def element_strides(array: Any) -> Shape:
    """0 for an axis of one element, whose stride means nothing."""
    pairs = zip(array.shape, array.strides, strict=True)
    return tuple(stride // array.dtype.itemsize if size > 1 else 0 for size, stride in pairs)


def element_offset(array: DeviceArray) -> int:
    return int(array.offset // array.dtype.itemsize)


def is_channels_last(array: Any) -> bool:
    _, channel, *spatial = map(abs, element_strides(array))
    return channel > 0 and any(spatial) and all(channel < stride for stride in spatial if stride)


def _axis_order(rank: int, channels_last: bool) -> list[int]:
    return [0, *range(2, rank), 1] if channels_last else list(range(rank))


def new_buffer(queue: Any, size: int) -> Any:
    if size > queue.device.max_mem_alloc_size:
        raise ProblemError(
            f"an array of {size} bytes exceeds the {queue.device.max_mem_alloc_size} "
            f"that {queue.device.name} can allocate at once; split the batch"
        )
    return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(size, 1))


def empty(queue: Any, shape: Shape, dtype: np.dtype[Any], channels_last: bool) -> DeviceArray:
    strides, size = [0] * len(shape), dtype.itemsize
    for axis in reversed(_axis_order(len(shape), channels_last)):
        strides[axis] = size
        size *= shape[axis]
    return cl.array.Array(queue, shape, dtype, strides=tuple(strides), data=new_buffer(queue, size))


def to_device(array: Array, queue: Any = None) -> DeviceArray:
    """A dense copy of any view, channels-last if the view is. Unlike PyOpenCL's own, it takes bfloat16."""
    check_not_forked()
    queue = queue or default_queue()
    channels_last = array.ndim > 2 and is_channels_last(array)
    result = empty(queue, array.shape, array.dtype, channels_last)
    if array.size:
        dense = np.ascontiguousarray(array.transpose(_axis_order(array.ndim, channels_last)))
        cl.enqueue_copy(queue, result.base_data, dense.reshape(-1).view(np.uint8))
    return result


def _byte_range(array: DeviceArray) -> range:
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return range(array.offset + below, array.offset + above + array.dtype.itemsize)


def to_host(array: DeviceArray) -> Array:
    """A NumPy copy of a device array of any strides and dtype, once the work that writes it is done."""
    check_not_forked()
    if not array.size:
        return np.empty(array.shape, array.dtype)
    extent = _byte_range(array)
    raw = np.empty(len(extent), np.uint8)
    queue = array.queue or cl.CommandQueue(array.context)
    cl.enqueue_copy(queue, raw, array.base_data, src_offset=extent.start, wait_for=array.events)
    return np.ndarray(array.shape, array.dtype, raw, array.offset - extent.start, array.strides)


def check_device_array(argument: str, array: DeviceArray, queue: Any) -> None:
    if not array.size:
        return
    if array.context != queue.context:
        raise ProblemError(f"{argument} is in another OpenCL context; put all device arrays in one")
    if any(value % array.dtype.itemsize for value in (array.offset, *array.strides)):
        raise ProblemError(
            f"{argument} has an offset or stride that is not a whole number of elements; copy it"
        )
    extent = _byte_range(array)
    if extent.start < 0 or extent.stop > array.base_data.size:
        raise ProblemError(f"{argument} reaches outside its buffer; check its shape, strides and offset")


def overlaps_itself(array: Any) -> bool:
    """Whether the strides fail to nest, which any view made by slicing and transposing does."""
    reach = 0
    for stride, size in sorted(zip(map(abs, element_strides(array)), array.shape, strict=True)):
        if size > 1 and stride <= reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def may_overlap(first: DeviceArray, second: DeviceArray) -> bool:
    if not (first.size and second.size) or first.base_data != second.base_data:
        return False
    one, other = _byte_range(first), _byte_range(second)
    return one.start < other.stop and other.start < one.stop
