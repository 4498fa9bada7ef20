"""An existing Dask cluster as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from ..errors import GateError

_CONNECT_SECONDS = 10


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """The executor, and how many shards keep the cluster busy."""
    try:
        from distributed import Client
    except ImportError:
        raise GateError('a scheduler needs Dask; in a clone, run: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GateError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        threads = sum(client.nthreads().values())
        if not threads:
            raise GateError(f"the Dask scheduler at {address} has no workers; start some first")
        # Without pure=False, Dask would run equal calls only once.
        yield client.get_executor(pure=False), threads + 1
