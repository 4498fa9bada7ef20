"""Tells benchdnn's deconvolutions from its convolutions, where no driver is named. They share one syntax."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..descriptor import looks_transposed
from .problem_list import Unsupported
from .text import Text

_WORD = re.compile(r"(?<![a-z])deconv(?:olution)?s?(?![a-z])", re.IGNORECASE)
_HAS_FILTERS = re.compile(r"(?=[^n]*oc)[^n]*k[dhw]")  # so neither pooling nor an inner product
_REMEDY = 'put --conv or --deconv first, as in --shapes "--conv --batch=FILE"'


class Deconvolutions:
    def __init__(self, descriptors: Iterable[tuple[Text, str]]) -> None:
        self._places: dict[int, str] = {}
        self._suspects: set[str] = set()
        self._suspect_files: set[Path] = set()
        for source, descriptor in descriptors:
            if id(source) not in self._places:
                self._places[id(source)] = _place(source)
            is_placed = bool(self._places[id(source)])
            is_named = not is_placed and _WORD.search(descriptor.partition("n")[2])
            if _HAS_FILTERS.match(descriptor) and (is_named or looks_transposed(descriptor)):
                self._suspects.add(descriptor)
                # A file is written for one driver, and most deconvolutions also fit as convolutions.
                if source.path is not None and not is_placed:
                    self._suspect_files.add(source.path)

    def refuse(self, source: Text, descriptor: str) -> None:
        """Raises `Unsupported` if this is a deconvolution, or may be one."""
        if not _HAS_FILTERS.match(descriptor):
            return
        if self._places[id(source)] == "deconv":
            raise Unsupported(f"deconvolution, going by the file's name or folder; if it is not, {_REMEDY}")
        if descriptor in self._suspects or source.path in self._suspect_files:
            raise Unsupported(f"a list that may hold convolutions or deconvolutions; {_REMEDY}")


def _place(source: Text) -> str:
    """The driver that the paths suggest. Deconvolution tests include lists from the conv folder too."""
    place = ""
    text: Text | None = source
    while text is not None:
        for path in (text.path.absolute(), text.path.resolve()) if text.path else ():
            if path.parent.name.lower() == "deconv" or _WORD.search(path.name):
                return "deconv"
            if text is source and path.parent.name.lower() == "conv":
                place = "conv"
        text = text.included_by
    return place
