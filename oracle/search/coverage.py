"""Not checked is not passed: what a run was asked for, set against what it did."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from ..cases.grammar import large_kinds
from ..model.capability import Capability
from ..model.formats import row_of
from ..model.registry import built_in_names
from .campaign import Campaign
from .report import Report

_LEAST_SUBSTANTIAL = 1 / 100  # of a function's cases, where it skips some
_LEAST_CONCLUSIVE = 1 / 4  # of those that are not


def left_out(capabilities: dict[str, Capability], ops: Iterable[str], strays: list[str]) -> Iterator[str]:
    """A function called `conv2d` or a parameter called `pad` is never tried, and a pass must say so."""
    if strays:
        yield f"not checked, since no primitive has that name: {_with_nearest(strays, built_in_names())}"
    for capability in (capabilities[op] for op in ops):
        op, unnamed = (
            capability.operation,
            sorted(Capability.complete(capability.op).named - capability.named),
        )
        common = (*op.fixed, *(name for name, each in op.keywords.items() if each.role == "option"))
        common += tuple(name for name, each in op.keywords.items() if each.is_ambiguous)
        if names := [name for name in common if name in unnamed and name not in capability.idle]:
            yield f"not varied, since {op.name} has no parameter of that name: {', '.join(names)}"
        gaps = (*(each.undeclared(capability) for each in op.options), op.geometry.undeclared(capability))
        if wanting := [gap for gap in gaps if gap]:
            what, keywords = zip(*wanting, strict=True)
            yield (
                f"not tried, since {op.name} does not declare them: {'; '.join(what)}. "
                f"To check them: @kernelgate.supports({', '.join(keywords)})"
            )
        if unknown := [
            name for name in capability.idle if name not in op.keywords or not op.keywords[name].is_ambiguous
        ]:
            idle = _with_nearest(unknown, unnamed)
            yield f"left at their defaults, as parameters of {op.name} that the gate does not know: {idle}"


def _with_nearest(names: Iterable[str], known: Iterable[str]) -> str:
    nearest = {name: get_close_matches(name.lower(), list(known), 1, 0.4) for name in names}
    return ", ".join(f"{name} (nearest: {found[0]})" if found else name for name, found in nearest.items())


def account_for_list(campaign: Campaign, allows_skips: bool) -> None:
    report = campaign.report
    if report.skipped and not allows_skips:
        reason = max(report.skip_reasons, key=report.skip_reasons.__getitem__)
        report.unchecked.append(
            f"{report.skipped:,} of the list were skipped, as in: {reason}; --allow-skips accepts that"
        )
    if left := sum(shard.stop - shard.start for shard in campaign.schedule.left.waiting):
        report.unchecked.append(f"the run ended with {left:,} cases of the list to go")
    if not (report.checked or report.skipped or left):
        report.notes.append("the list has nothing for this backend")


def account_for_search(
    campaign: Campaign, capabilities: dict[str, Capability], named_dtypes: set[str]
) -> None:
    """`named_dtypes` were asked for by name. A function may skip any other that it has not declared."""
    report, schedule = campaign.report, campaign.schedule
    report.unchecked += [
        f"a worker had not answered for {shard.op} when the time ran out" for shard in schedule.running
    ]
    if any(shard.purpose in ("known", "extent", "saved") for shard in schedule.work.waiting):
        report.unchecked.append("the run ended before all the known and saved cases had run")
    for op, dtypes in schedule.dtypes.items():
        capability, total = capabilities[op], report.total(op)
        named = [name for name in dtypes if name in named_dtypes or "dtypes" in capability.declared]
        report.unchecked += _shortfalls(report, op, [*dict.fromkeys(map(row_of, named))])
        # A path may serve only a dtype that was left out.
        due = [
            path
            for path in capability.paths
            if dtypes == capability.dtypes or f"{op} {path}" in campaign.offered
        ]
        report.unreached += [f"{op} {path}" for path in due if path not in total.paths]
        if unseen := [kind.name for kind in large_kinds(capability) if kind.name not in total.kinds]:
            report.unseen[op] = list(dict.fromkeys(unseen))


def _shortfalls(report: Report, op: str, dtypes: list[str]) -> list[str]:
    rows = [report.total(op), *(row for row in report.rows if row.op == op and row.dtype in dtypes)]
    if not rows[0].checked + rows[0].skipped:
        return [f"no call to {op} returned in time; it hangs, or needs more time or cases"]
    for row in (*rows, *(each for each in report.rows if each.op == op)):
        if row.checked - row.trivial < _LEAST_CONCLUSIVE * row.inconclusive:
            where = f"{op}{f' in {row.dtype}' * bool(row.dtype)}"
            return [
                f"{where}: in {row.inconclusive:,} of {row.checked + row.skipped:,} cases the bound is "
                "too wide to fail; write the reference without the step that cancels or divides by nearly 0, "
                "or bound its inputs"
            ]
    for row in rows:
        if row.skipped and row.checked - row.trivial <= _LEAST_SUBSTANTIAL * (row.checked + row.skipped):
            what = "all but trivial or rare cases" if row.checked else "every case"
            return [f"{op} skipped {what}{f' in {row.dtype}' * bool(row.dtype)}"]
    return []
