"""The file of known findings and accepted contracts."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from ..bounds.contracts import check_contract
from ..diagnosis.examiner import EVERY_OP
from ..diagnosis.extent import passing_cases
from ..diagnosis.finding import Finding, Kind
from ..errors import GateError
from ..model.case import Case
from ..model.operation import OPERATIONS, operation
from ..storage import Location, write_atomically

KNOWN_FILE = "kernelgate-known.toml"
_MOST_BYTES = 2**24


class _Table(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    backend: str | None = None


class _Accept(_Table, kw_only=True):
    contract: Any
    op: str | list[str] | None = None
    note: Any = None


class _Entry(_Table, kw_only=True):
    kind: Kind
    case: str
    note: Any = None
    listed: bool = False
    needs: list[str] | None = None
    cause: str | None = None
    wrong: int | None = None
    error: float | None = None
    pattern: dict[str, int] | None = None
    passes: dict[str, str] = {}


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    accept: list[_Accept] = []
    finding: list[_Entry] = []


@dataclass
class Known:
    accepted: dict[str, list[Any]] = field(default_factory=dict)  # op -> contracts
    entries: list[Finding] = field(default_factory=list)  # as they were recorded, in the file's order

    @property
    def excuses(self) -> list[str]:
        contracts = [f"{op} {each!r}" for op, own in self.accepted.items() for each in own]
        return [*contracts, *(entry.case for entry in self.entries)]


def read_known(path: Location | None, backend: str) -> Known:
    """The entries that apply to this backend. Without a path, the usual file if it is there."""
    if path is None and not Path(KNOWN_FILE).is_file():
        return Known()
    file = Path(path or KNOWN_FILE)
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise GateError(f"it is larger than {_MOST_BYTES:,} bytes; is it the right file?")
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if document.get("version") != 1:
            raise GateError("this release reads only version 1; start the file with the line: version = 1")
        return _known(msgspec.convert(document, _File), backend)
    except UnicodeError:
        raise GateError(f"{file}: it is not UTF-8 text; save it in that encoding") from None
    except (ValueError, OSError, msgspec.ValidationError) as error:
        raise GateError(f"{file}: {getattr(error, 'strerror', None) or error}") from None


def add_known(path: Location | None, backend: str, findings: list[Finding]) -> None:
    """Appends, so that the team's comments stay."""
    file = Path(path or KNOWN_FILE)
    text = file.read_text(encoding="utf-8-sig") if file.exists() else "version = 1\n"
    for each in findings:
        recorded = {
            name: getattr(each, name)
            for name in ("kind", "case", "listed", "cause", "wrong", "error", "passes")
        }
        note, needs = each.message.splitlines()[0], each.traits or None
        entry = _Entry(backend=backend, note=note, needs=needs, pattern=each.pattern or {}, **recorded)
        # Alone, a short entry would be written as an inline array, to which no later table could be added.
        table = tomli_w.dumps({"finding": msgspec.to_builtins(entry)})
        text += "\n" + table.replace("[finding]", "[[finding]]", 1)
    write_atomically(file, text)


def _known(file: _File, backend: str) -> Known:
    known = Known()
    for name, tables in (("accept", file.accept), ("finding", file.finding)):
        for number, table in enumerate(tables, 1):
            applies = os.path.abspath(table.backend or backend) == os.path.abspath(backend)
            if not applies and not {*_ops_named(table)} <= OPERATIONS.keys():
                continue  # only that other backend knows its own operations
            try:
                _add(table, known if applies else Known())
            except ValueError as error:
                raise GateError(f"[[{name}]] number {number}: {error}") from None
    return known


def _ops_named(table: Any) -> list[str]:
    if isinstance(table, _Entry):
        return table.case.split(":")[1:2]
    return [table.op] if isinstance(table.op, str) else table.op or []


def _add(table: Any, known: Known) -> None:
    if isinstance(table, _Accept):
        check_contract(table.contract)
        list(map(operation, _ops_named(table)))
        for op in _ops_named(table) if table.op is not None else (EVERY_OP,):
            known.accepted.setdefault(op, []).append(table.contract)
        return
    case = Case.parse(table.case)
    if unknown := [name for name in table.needs or () if name not in case.operation.traits]:
        raise GateError(
            f"needs has {unknown[0]!r}; give some of {', '.join(map(repr, case.operation.traits))}"
        )
    list(passing_cases(case, table.passes))
    counted = re.match(r"([\d,]+) of [\d,]+ values wrong", str(table.note))  # where no `wrong` was recorded
    wrong = int(counted[1].replace(",", "")) if counted and table.pattern is None else table.wrong
    known.entries.append(
        Finding(
            op=case.op, kind=table.kind, case=str(case), message="", replay="", known=True, cause=table.cause,
            traits=table.needs or [], is_smallest=table.needs is not None, wrong=wrong, pattern=table.pattern,
            error=table.error, passes=table.passes, listed=table.listed,
        )
    )  # fmt: skip
