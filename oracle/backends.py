"""Finding a backend from its name, a module name or a path."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Container
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from .. import reference
from .errors import GateError

_ROOT = __name__.split(".")[0]
_NATIVE = (".c", ".cc", ".cpp", ".cu", ".so", ".dylib")
NAMED = {
    "optimized": "optimized",
    "opencl": "optimized.opencl",
    "reference": "reference",
    "torch": "oracle.adapters.pytorch",
    "torch-cuda": "oracle.adapters.pytorch_cuda",
    "onnxruntime": "oracle.adapters.onnx_runtime",
    "openvino": "oracle.adapters.open_vino",
    "jax": "oracle.adapters.jax_xla",
    "ggml": "oracle.adapters.ggml",
}


def load_backend(name_or_path: str | os.PathLike[str]) -> Any:
    """One of our names, a module's name or a `.py` path. `SOURCE:NAME` takes one object from a module."""
    text = os.fspath(name_or_path)
    source, attribute = split_attribute(text)
    if source.endswith(".py") and not Path(source).is_file():
        raise GateError(f"there is no file {source}; give the path of the file that holds your kernels")
    if source not in NAMED and Path(source).suffix in _NATIVE and Path(source).is_file():
        raise GateError(f"{source} is not Python; give a .py file that calls it, as examples/c_kernel does")
    try:
        if source in NAMED:
            module = importlib.import_module(f"{_ROOT}.{NAMED[source]}")
        else:
            module = (
                _import_file(Path(source).resolve()) if source.endswith(".py") else _import_module(source)
            )
        return reduce(getattr, attribute.split("."), module) if attribute else module
    except GateError:
        raise
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, ImportError) else f"{type(error).__name__}: {error}"
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == str(Path(source).resolve())]
        raise GateError(f"cannot load the backend {text}{''.join(lines[-1:])}: {cause}") from error


def strays(backend: Any, known: Container[str]) -> list[str]:
    """Its own public functions, apart from those named in `known` and those that other functions use."""
    home = backend.__name__ if inspect.ismodule(backend) else None
    members = {**vars(type(backend)), **getattr(backend, "__dict__", {})}
    functions = {
        name: inspect.unwrap(each)
        for name, each in members.items()
        if callable(each) and not inspect.isclass(each)
    }
    own = {
        name: each for name, each in functions.items() if home in (None, getattr(each, "__module__", home))
    }
    used = {
        name for each in own.values() for name in getattr(getattr(each, "__code__", None), "co_names", ())
    }
    return [
        name
        for name in own
        if name[0] != "_" and name not in known and name not in {"paths", "paths_for", "plan", *used}
    ]


@np.errstate(all="ignore")
def as_result(function: Callable[..., Any], result: Any, *dtypes: np.dtype[Any]) -> Any:
    """The reference, and nothing else, may leave its result unrounded."""
    if function is not getattr(reference, getattr(function, "__name__", ""), None):
        return result
    if not isinstance(result, tuple):
        return result.astype(dtypes[0])
    return (
        *(part.astype(dtype) for part, dtype in zip(result, dtypes, strict=False)),
        *result[len(dtypes) :],
    )


def split_attribute(text: str) -> tuple[str, str]:
    source, colon, attribute = text.rpartition(":")
    return (source, attribute) if colon and not text.endswith(".py") else (text, "")


def _import_module(name: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if not all(map(str.isidentifier, name.split("."))) or importlib.util.find_spec(name) is None:
        raise GateError(
            f"there is no backend {name!r}; give a .py file, a module, or one of {', '.join(NAMED)}"
        )
    return importlib.import_module(name)


def _import_file(path: Path) -> Any:
    """As `python FILE` would see it, with its neighbours first on the path, but under a name of its own."""
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if entry != str(path.parent))]
    is_free = path.stem not in sys.modules and path.stem not in sys.stdlib_module_names
    name = path.stem if is_free and _first_on_path(path) else f"_kernelgate_backend_{path.stem}"
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None and specification.loader is not None  # noqa: PT018
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def _first_on_path(path: Path) -> bool:
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    return found is not None and found.origin == str(path)
