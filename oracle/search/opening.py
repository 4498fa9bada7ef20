"""The shards that run before the search: known findings, saved cases and the tour of paths."""

from collections.abc import Iterator

from ..cases.listed import listed_problem
from ..diagnosis.extent import passing_cases
from ..model.capability import Capability
from ..model.case import Case
from .known import Known
from .saved import SavedCases
from .shard import Shard


def obstacle(case: Case, capabilities: dict[str, Capability]) -> str | None:
    if case.op not in capabilities:
        return f"the backend has no {case.op}"
    if case["path"] not in (None, *capabilities[case.op].paths):
        return f"the backend has no path {case['path']} here"
    return capabilities[case.op].refusal(case)


def known_shards(
    capabilities: dict[str, Capability],
    searched: dict[str, tuple[str, ...]],
    known: Known,
    listed: list[Shard] | None,
) -> Iterator[Shard]:
    """They run in any dtype: a fault that was shrunk to f32 must be recognised in a bf16 run."""
    problems = (
        {listed_problem(Case.parse(text)) for shard in listed or () for text in shard.cases}
        if known.entries
        else ()
    )
    for text, entry in {entry.case: entry for entry in known.entries}.items():
        case = Case.parse(text)
        applies = not entry.listed if listed is None else listed_problem(case) in problems
        if applies and case.op in searched and not obstacle(case, capabilities):
            around = map(
                capabilities[case.op].conform, passing_cases(case, entry.passes if listed is None else {})
            )
            texts = (text, *map(str, around))
            yield from (
                Shard(case.op, "known", stop=1, cases=(text,)),
                Shard(case.op, "extent", stop=len(texts), cases=texts),
            )


def opening_shards(
    capabilities: dict[str, Capability], searched: dict[str, tuple[str, ...]], saved: SavedCases | None
) -> Iterator[Shard]:
    earlier = [case for case in (saved.read() if saved else ()) if not obstacle(case, capabilities)]
    for op, dtypes in searched.items():
        if texts := [str(case) for case in earlier if case.op == op and case.dtype in dtypes]:
            yield Shard(op, "saved", stop=len(texts), cases=tuple(texts))
        if capabilities[op].paths:
            yield Shard(op, "tour", dtypes=dtypes)
