"""Where oneDNN is: KERNELGATE_ONEDNN, the active conda environment, or wherever the loader finds it."""

import os
import sys
from pathlib import Path

_NAME = "libdnnl.3.dylib" if sys.platform == "darwin" else "libdnnl.so.3"


def onednn_library() -> str:
    if given := os.environ.get("KERNELGATE_ONEDNN"):
        path = Path(given).absolute()
        return str(next((place for place in (path / "lib" / _NAME, path / _NAME) if place.exists()), path))
    if (prefix := os.environ.get("CONDA_PREFIX")) and (Path(prefix) / "lib" / _NAME).exists():
        return str(Path(prefix) / "lib" / _NAME)
    return _NAME


def onednn_environment() -> dict[str, str]:
    """It needs the C++ library beside it, which must load before NumPy brings in the system's older one."""
    folders = (os.path.dirname(onednn_library()), os.environ.get("LD_LIBRARY_PATH"))
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))} if folders[0] else {}
