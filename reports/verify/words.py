"""What the terminal and the dashboard both say of a run."""

from collections.abc import Iterator

from ...oracle.search.report import Report


def reach_of(report: Report, op: str) -> Iterator[str]:
    """Each size's largest value, in whichever case; and the large problems that never came."""
    if largest := report.total(op).largest:
        yield "reached " + ", ".join(
            phrase.replace("{}", f"{size:,}") for phrase, size in sorted(largest.items())
        )
    if unseen := report.unseen.get(op):
        yield f"never got these large problems: {', '.join(unseen)}"
