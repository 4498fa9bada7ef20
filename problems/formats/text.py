"""Files as text, within the limits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import webencodings

from ..errors import ProblemError

_INVISIBLE = re.compile("\x1b\\[[0-9;]*[mK]|[\u200b\ufeff]")  # a terminal's colours, and what pasting leaves
_LINE = re.compile(r"(?!\Z)([^\r\n]*)\r?\n?")  # io.StringIO would copy the text, at four bytes a character


@dataclass(frozen=True)
class Text:
    content: str
    path: Path | None = None  # None: typed on the command line
    included_by: "Text | None" = None

    @property
    def name(self) -> str:
        return str(self.path or "the problem list")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered as an editor numbers them, whichever line ends the file has."""
        for number, line in enumerate(_LINE.finditer(_INVISIBLE.sub("", self.content)), 1):
            yield number, line[1]

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # 0 for a pipe
            if size <= limit and len(data := file.read((size or limit) + 1)) <= limit:
                return data
    except OSError as error:
        raise ProblemError(f"cannot read {path}: {error.strerror}") from None
    raise too_large(str(path), limit)


def read_text(path: Path, limit: int) -> Text:
    content, _ = webencodings.decode(read_bytes(path, limit), "utf-8")  # a byte-order mark overrides UTF-8
    if "\0" in content[:1024]:
        raise ProblemError(
            f"{path} is not UTF-8 text, nor UTF-16 with a byte-order mark; "
            "unpack it, save it as UTF-8 or, if it is a model, end its name in .onnx"
        )
    return Text(content, path)


def too_large(name: str, limit: int) -> ProblemError:
    return ProblemError(
        f"{name} is above the limit of {limit >> 20} MiB; keep only the problems, or split it"
    )


def without_comment(line: str) -> str:
    """For logs, where a # that touches other text is seldom a comment."""
    return re.split(r"^\s*#(?!\d)|\s#\s", line, maxsplit=1)[0] if "#" in line else line


def integer(what: str, word: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,19}", word):
        raise ProblemError(f"{what} is {word[:40]!r}; give a whole number")
    return int(word)
