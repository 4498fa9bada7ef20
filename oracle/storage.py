"""Writing files that users keep."""

import os
import uuid
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Readers see the old file or the new one, never a part. Missing folders are made."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/stdout, which must not be replaced
        Path(path).write_text(text, encoding="utf-8")
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """So that a long run does not end by failing to write its report."""
    nearest = next(each for each in (Path(path).absolute(), *Path(path).absolute().parents) if each.exists())
    if not os.access(nearest, os.W_OK) or (nearest != Path(path).absolute() and not nearest.is_dir()):
        raise OSError(f"cannot write {path}: {nearest} is not a writable folder or file")
