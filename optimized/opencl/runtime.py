"""The device, and the cache of compiled programs."""

import os
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from .planner import Limits

try:
    import pyopencl as cl
    import pyopencl.array
except ImportError as error:
    raise ImportError(
        f'the opencl backend needs PyOpenCL ({error}); run pip install ".[opencl]" in a clone of kernelgate'
    ) from error

__all__ = [
    "Defines",
    "check_not_forked",
    "cl",
    "compiled",
    "default_queue",
    "enqueue",
    "find_device",
    "largest_group",
    "limits_of",
    "source_of",
]

Defines = tuple[tuple[str, object], ...]

# A kernel object holds its arguments until it is enqueued, and threads share kernel objects.
_arguments_lock = threading.Lock()


def find_device() -> Any:
    """The device that PYOPENCL_CTX names; without it, the first GPU, or else the first device."""
    remedy = "install your GPU's OpenCL driver, or PoCL to run on the CPU (apt install pocl-opencl-icd)"
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise ImportError(f"no OpenCL device was found ({error}); {remedy}") from None
    if not devices:
        raise ImportError(f"no OpenCL device was found; {remedy}")
    if choice := os.environ.get("PYOPENCL_CTX"):
        try:
            return cl.choose_devices(interactive=False)[0]
        except (cl.Error, RuntimeError) as error:
            names = ", ".join(device.name for device in devices)
            raise ImportError(
                f"PYOPENCL_CTX={choice} names no OpenCL device ({error}); unset it, or name one of: {names}"
            ) from None
    return next((device for device in devices if device.type & cl.device_type.GPU), devices[0])


@cache
def _first_process() -> int:
    return os.getpid()


def check_not_forked() -> None:
    """A driver's threads do not survive a fork, and the child would wait for them for ever."""
    if _first_process() != os.getpid():
        raise RuntimeError("OpenCL was in use before this process was forked; start it with 'spawn' instead")


@cache
def default_queue() -> Any:
    """The queue on which calls with NumPy arrays run."""
    return cl.CommandQueue(cl.Context([find_device()]))


def limits_of(device: Any) -> Limits:
    work_items = min(device.max_work_group_size, device.max_work_item_sizes[0])
    return Limits(device.local_mem_size, work_items, device.max_compute_units)


def source_of(file: str, defines: Defines) -> str:
    folder = files(__package__) / "kernels"
    header = "".join(f"#define {name} {value}\n" for name, value in defines)
    return header + "".join((folder / name).read_text(encoding="utf-8") for name in ("common.cl", file))


@lru_cache(maxsize=256)
def compiled(context: Any, file: str, defines: Defines = ()) -> dict[str, Any]:
    """A file's kernels by name. Between processes, PyOpenCL or the driver caches the binary on disk."""
    program = cl.Program(context, source_of(file, defines)).build()
    return {kernel.function_name: kernel for kernel in program.all_kernels()}


def largest_group(kernel: Any, device: Any) -> int:
    """A kernel that needs many registers may allow fewer work-items than the device does."""
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device))


def enqueue(
    queue: Any, kernel: Any, work_groups: int, group_size: int, arguments: Sequence[Any], after: Sequence[Any]
) -> Any:
    with _arguments_lock:
        kernel.set_args(*arguments)
        return cl.enqueue_nd_range_kernel(
            queue, kernel, (work_groups * group_size,), (group_size,), wait_for=list(after)
        )
