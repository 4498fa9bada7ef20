"""Sending descriptions out of the kernel's process, so that no other has to import the user's file."""

import pickle
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..model.operation import Operation, operation
from .description import Description

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_LIBRARIES = (__name__.partition(".")[0], "numpy", "torch", "scipy", "ml_dtypes", "__main__")


@dataclass(frozen=True)
class _Sent:
    """A function that is unpickled at its first call. The command makes none, and so needs no torch."""

    pickled: bytes

    @cached_property
    def _function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = pickle.loads(self.pickled)
        return function

    def __call__(self, *arrays: Any, **keywords: Any) -> Any:
        return self._function(*arrays, **keywords)


def packed(description: Description, home: str) -> bytes:
    """By value, for all that comes from the module `home` or from any other that is not installed."""
    import cloudpickle

    own = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and getattr(module, "__name__", None) == name
        and name.partition(".")[0] not in _LIBRARIES
        and (name == home or not (file.startswith(_INSTALLED) or "-packages" in file))
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        definition = _Sent(cloudpickle.dumps(description.definition))
        return bytes(cloudpickle.dumps(replace(description, definition=definition)))
    except Exception as error:
        raise description.error(
            f"the reference cannot be sent to the checker ({error}); let it use only its arguments, "
            "NumPy or torch, and plain functions and constants"
        ) from None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def unpacked(kernels: Mapping[str, bytes | str]) -> dict[str, Operation]:
    """An operation under each kernel's name, from a packed description or a built-in one's name."""
    if not kernels:
        return {}
    from .assemble import assemble

    made = {
        each: operation(each) if isinstance(each, str) else assemble(pickle.loads(each))
        for each in {*kernels.values()}
    }
    return {name: replace(made[each], name=name) for name, each in kernels.items()}
