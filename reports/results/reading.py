"""Opens a results file of either kind."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ...oracle.errors import GateError
from ...oracle.search.report import FORMAT as VERIFY_FORMAT
from ...oracle.search.report import VERSION as VERIFY_VERSION
from ...oracle.search.report import Report
from . import bench_json
from .bench import BenchRun


@dataclass(kw_only=True)
class VerifyRun(Report):
    source: str = ""


Run = BenchRun | VerifyRun
_VERSIONS = {
    bench_json.FORMAT: ("format_version", (1, bench_json.VERSION)),
    VERIFY_FORMAT: ("version", (VERIFY_VERSION,)),
}


class ResultsError(GateError):
    """The message names the file and what is wrong with it."""


def read_results(path: Path) -> Run:
    try:
        raw = json.loads(path.read_bytes())
    except OSError as error:
        raise ResultsError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ResultsError(f"{path} is damaged or is not JSON: {error}") from None
    kind = str(raw.get("format")) if isinstance(raw, dict) else ""
    if kind not in _VERSIONS:
        raise ResultsError(
            f"{path} was not written by `kernelgate bench --json` or `kernelgate verify --json`"
        )
    key, known = _VERSIONS[kind]
    if raw.get(key) not in known:
        raise ResultsError(
            f"{path} has format version {raw.get(key)!r}, and this release reads {known[-1]}; "
            "upgrade kernelgate"
        )
    try:
        run: Run
        if kind == VERIFY_FORMAT:
            run = replace(msgspec.convert(raw, VerifyRun), source=str(path))
        else:
            run = bench_json.from_document(raw, str(path))
        moment(run)
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        raise ResultsError(f"{path} is damaged: {error}") from None
    return run


def moment(run: Run) -> datetime:
    return datetime.fromisoformat(run.datetime).astimezone(UTC)
