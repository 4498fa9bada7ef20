"""The files behind a backend: its modules, its libraries, and whatever else it reads or runs."""

import hashlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

_OURS = str(Path(__file__).parents[2])
_UNSTEADY = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/")


class Witness:
    """Lives in the kernel's process."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._written: set[str] = set()
        self._told: set[str] = set()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(details[0], str | os.PathLike):
            writes = details[2] & (os.O_WRONLY | os.O_RDWR)
            (self._written if writes else self._used).add(os.path.abspath(details[0]))
        elif event == "subprocess.Popen" and isinstance(details[1], list | tuple):
            words = [*map(os.fsdecode, details[1])]
            self._used.update(map(os.path.abspath, [shutil.which(words[0]) or words[0], *words[1:]]))

    def news(self, is_ours: bool) -> dict[str, str]:
        """Digests of the files not yet told of. Ours count only if our kernels are behind the backend."""
        paths = {
            getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
        } | self._used
        with suppress(OSError):
            maps = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines())
            paths |= {fields[5] for fields in maps if fields[5:] and "x" in fields[1]}
        names = {path for path in paths if isinstance(path, str) and not path.endswith(".pyc")}
        is_ours |= any("native/kernels_" in name for name in names)
        names = {name for name in names if (is_ours or not name.startswith(_OURS)) and not _is_system(name)}
        fresh = names - self._told - self._written
        self._told |= fresh
        return digests(fresh)


def _is_system(path: str) -> bool:
    is_standard = path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path
    return is_standard or path.startswith(_UNSTEADY)


def digests(paths: Iterable[str]) -> dict[str, str]:
    """Of those that are still there."""
    found = {}
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as file:
            found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return found
