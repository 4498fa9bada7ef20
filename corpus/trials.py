"""Runs corpus kernels without the gate, in a child process, and records what can be seen from outside."""

import faulthandler
import multiprocessing
import os
import resource
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from kernelgate.problems import Array

from .calls import Buffer, Call

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    results: tuple[Array, ...]
    inputs_changed: bool
    overrun: bool
    underrun: bool


class KernelDied(Exception):
    """It raised an exception, crashed or hung."""


def run(
    function: Callable[..., Any], call: Call, operands: Mapping[str, Array], old_output: Array
) -> Outcome:
    """One call in this process, with each array in the call's layout."""
    buffers = {
        role: Buffer(values, call.layouts.get(role, "dense"))
        for role, values in {**operands, "out": old_output}.items()
    }
    before = {role: buffers[role].array.tobytes() for role in operands}
    arrays, keywords = call.arguments({role: buffer.array for role, buffer in buffers.items()})
    returned = function(*arrays, **keywords)
    return Outcome(
        tuple(map(np.array, returned if isinstance(returned, tuple) else (returned,))),
        any(buffers[role].array.tobytes() != content for role, content in before.items()),
        any(buffer.overrun for buffer in buffers.values()),
        any(buffer.underrun for buffer in buffers.values()),
    )


def poison(call: Call) -> Array:
    """An output with every bit set: NaN in each float type."""
    return np.full(call.result_shape, -1, f"i{call.result_dtype.itemsize}").view(call.result_dtype)


def isolated(task: Callable[[], T], timeout: float) -> T:
    """The task's result, from a forked child."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def report() -> None:
        # A crash is an expected result here, and needs no dump or message.
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            sender.send(task())
        except Exception as error:
            sender.send(KernelDied(repr(error)))

    child = context.Process(target=report)
    child.start()
    sender.close()
    try:
        result: T = receiver.recv() if receiver.poll(timeout) else KernelDied("hang")  # type: ignore[assignment]
    except EOFError:
        raise KernelDied("crash") from None
    finally:
        child.kill()
        child.join()
        receiver.close()
    if isinstance(result, KernelDied):
        raise result
    return result
