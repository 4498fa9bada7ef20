"""Objects over a socket. Arrays travel beside the pickle, uncopied."""

import pickle
import signal
import socket
import struct
from typing import Any

import numpy as np

SHOW_STACK = signal.SIGUSR2  # a busy child answers this on its standard error
_HEADER = struct.Struct("<Q")
_INLINE_BYTES = 2**16


def send(connection: socket.socket, message: Any) -> None:
    large: list[memoryview] = []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes > _INLINE_BYTES:
            large.append(buffer.raw())
        return buffer.raw().nbytes <= _INLINE_BYTES

    body = pickle.dumps(message, protocol=5, buffer_callback=is_inline)
    envelope = pickle.dumps((body, [part.nbytes for part in large]), protocol=5)
    connection.sendall(_HEADER.pack(len(envelope)) + envelope)
    for part in large:
        connection.sendall(part)


def receive(connection: socket.socket) -> Any:
    """Raises EOFError once the other end is gone."""
    (size,) = _HEADER.unpack(_read(connection, _HEADER.size))
    body, sizes = pickle.loads(_read(connection, size))
    return pickle.loads(body, buffers=[_read(connection, size) for size in sizes])


def _read(connection: socket.socket, size: int) -> memoryview:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return whole
