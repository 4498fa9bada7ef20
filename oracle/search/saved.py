"""The cases on which a backend has failed, kept from one run to the next."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from ..model.case import Case
from ..storage import write_atomically

SAVED_FOLDER = ".kernelgate"
_SAVED_HEADER = "kernelgate-cases 1"
_MOST_SAVED = 200


class SavedCases:
    """The newest come first. A search tries them before any other."""

    def __init__(self, folder: str | os.PathLike[str], backend: str) -> None:
        stem = re.sub(r"\W+", "_", Path(backend).stem)[:40]
        self._file = Path(folder) / f"{stem}-{hashlib.sha256(os.fsencode(backend)).hexdigest()[:8]}.txt"

    def read(self) -> list[Case]:
        """This is only a cache, so a line that cannot be read is passed over."""
        cases = []
        for line in self._lines():
            with suppress(ValueError):
                cases.append(Case.parse(line))
        return cases

    def add(self, case: str) -> None:
        lines = list(dict.fromkeys([case, *self._lines()]))[:_MOST_SAVED]
        with suppress(OSError):  # a read-only checkout must not stop the run
            if not self._file.parent.exists():
                write_atomically(self._file.with_name(".gitignore"), "*\n")
            write_atomically(self._file, "\n".join([_SAVED_HEADER, *lines, ""]))

    def _lines(self) -> list[str]:
        with suppress(OSError, UnicodeError):
            lines = self._file.read_text(encoding="utf-8-sig").splitlines()
            return [line for line in lines if line.strip() not in ("", _SAVED_HEADER)]
        return []
