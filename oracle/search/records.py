"""What a project keeps between runs: its known findings, and the cases that have failed."""

import hashlib
import json
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...problems import FLOATS
from ..cases.case import Case
from ..diagnosis.finding import KINDS, Finding, family
from ..diagnosis.traits import TRAITS
from ..errors import GateError
from ..primitives import TABLE, primitive
from ..storage import write_atomically
from ..tolerance.contracts import contract_for

KNOWN_FILE = "kernelgate-known.toml"
SAVED_FOLDER = ".kernelgate"
_SAVED_HEADER = "kernelgate-cases 1"
_MOST_SAVED = 200
_MOST_KNOWN_BYTES = 2**24
_KEYS = {
    "accept": {"contract", "op", "backend", "note"},
    "finding": {"case", "kind", "needs", "backend", "note"},
}


@dataclass(frozen=True)
class KnownFinding:
    op: str
    kind: str
    needs: frozenset[str] | None  # the traits of its shrunk case, where they were recorded


@dataclass
class Known:
    accepted: dict[str, list[Any]] = field(default_factory=dict)  # op -> contracts
    findings: dict[str, KnownFinding] = field(default_factory=dict)  # by case

    def excuses(self, case: str, finding: Finding) -> bool:
        """For what a known case shows today. A fault that needs less than was recorded has spread."""
        own = self.findings[case]
        return any(
            (entry.op, family(entry.kind)) == (finding.op, family(finding.kind))
            and (entry is own if entry.needs is None else entry.needs <= set(finding.traits))
            for entry in self.findings.values()
        )


def read_known(path: str | os.PathLike[str] | None, backend: str) -> Known:
    """The entries that apply to this backend. Without a path, the usual file if it is there."""
    if path is None and not Path(KNOWN_FILE).is_file():
        return Known()
    file = Path(path or KNOWN_FILE)
    try:
        if file.stat().st_size > _MOST_KNOWN_BYTES:
            raise GateError(f"it is larger than {_MOST_KNOWN_BYTES:,} bytes; is it the right file?")
        return _parse_known(tomllib.loads(file.read_text(encoding="utf-8-sig")), backend)
    except UnicodeError:
        raise GateError(f"{file}: it is not UTF-8 text; save it in that encoding") from None
    except (ValueError, OSError) as error:
        raise GateError(f"{file}: {getattr(error, 'strerror', None) or error}") from None


def add_known(path: str | os.PathLike[str] | None, backend: str, findings: list[Finding]) -> None:
    """Appends, so that the team's comments stay."""
    file = Path(path or KNOWN_FILE)
    text = file.read_text(encoding="utf-8-sig") if file.exists() else "version = 1\n"
    for finding in findings:
        note = finding.message.splitlines()[0]
        entry = {"backend": backend, "kind": finding.kind, "case": finding.case}
        needs = {"needs": finding.traits} if finding.is_smallest and finding.cause is None else {}
        # JSON's strings are TOML's too, but for the one control character that JSON leaves bare.
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in (entry | needs | {"note": note}).items()
        )
        text += "\n[[finding]]\n" + "".join(lines).replace("\x7f", "\\u007f")
    write_atomically(file, text)


def _parse_known(document: dict[str, Any], backend: str) -> Known:
    if document.pop("version", None) != 1:
        raise GateError("this release reads only version 1; start the file with the line: version = 1")
    known = Known()
    for table, entries in document.items():
        if (
            table not in _KEYS
            or not isinstance(entries, list)
            or not all(isinstance(e, dict) for e in entries)
        ):
            raise GateError(f"{table!r} is not understood; write [[accept]] and [[finding]] tables")
        for number, entry in enumerate(entries, 1):
            try:
                applies = os.path.abspath(str(entry.get("backend", backend))) == os.path.abspath(backend)
                _read_entry(table, entry, known if applies else Known())
            except ValueError as error:
                raise GateError(f"[[{table}]] number {number}: {error}") from None
    return known


def _read_entry(table: str, entry: dict[str, Any], known: Known) -> None:
    needed = "contract" if table == "accept" else "case"
    if needed not in entry or entry.keys() - _KEYS[table]:
        allowed = ", ".join(sorted(_KEYS[table]))
        raise GateError(f"it has {', '.join(entry) or 'no keys'}; give {needed}, and only {allowed}")
    if table == "finding":
        if entry.get("kind") not in KINDS:
            raise GateError(f"kind is {entry.get('kind')!r}; use one of {', '.join(KINDS)}")
        case, needs = Case.parse(str(entry["case"])), entry.get("needs")
        if needs is not None and not (isinstance(needs, list) and all(str(name) in TRAITS for name in needs)):
            raise GateError(f"needs is {needs!r}; give a list of some of {', '.join(map(repr, TRAITS))}")
        known.findings[str(case)] = KnownFinding(
            case.op, entry["kind"], None if needs is None else frozenset(needs)
        )
        return
    for dtype in (*FLOATS, "u8", "s8"):
        contract_for(entry["contract"], dtype)
    ops = entry.get("op", list(TABLE))
    for op in ops if isinstance(ops, list) else [ops]:
        known.accepted.setdefault(primitive(str(op)).name, []).append(entry["contract"])


class SavedCases:
    """The cases on which a backend has failed, the newest first. They are tried first in its next run."""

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
