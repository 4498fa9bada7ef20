"""Writing files that users keep."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

Location = str | os.PathLike[str]


def _descriptor(path: Location) -> int | None:
    numbered = re.fullmatch(r"(?:/dev|/proc/self)/fd/(\d+)", os.fspath(path))
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(os.fspath(path))


def write_atomically(path: Location, text: str) -> None:
    """Readers see the old file or the new one, never a part. Missing folders are made."""
    try:
        _write(path, text.encode(errors="replace"))  # a file's name need not be valid Unicode
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def _write(path: Location, content: bytes) -> None:
    descriptor = _descriptor(path)  # it may be a log, with more written before and after
    if descriptor is not None or Path(path).is_char_device() or Path(path).is_fifo():
        with open(path if descriptor is None else descriptor, "wb", closefd=descriptor is None) as stream:
            stream.write(content)
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_each(texts: Mapping[Path | None, str]) -> None:
    """One that cannot be written does not cost the others."""
    with ExitStack() as writes:
        for path, text in texts.items():
            if path:
                writes.callback(write_atomically, path, text)


def check_outputs(outputs: Iterable[Location | None], inputs: Iterable[Location | None] = ()) -> None:
    """So that a long run does not end by failing to write its report, or by writing it over another file."""
    taken = {os.path.realpath(each) for each in inputs if each and os.path.isfile(each)}
    for path in (Path(each).absolute() for each in outputs if each and _descriptor(each) is None):
        nearest = next(each for each in (path, *path.parents) if each.exists())
        if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
            raise OSError(f"cannot write {path}: {nearest} is not a writable folder or file")
        if os.path.realpath(path) in taken and not path.is_char_device():
            raise OSError(
                f"{path} would be overwritten, but the command also uses it; give each output its own file"
            )
        taken.add(os.path.realpath(path))
