"""A finding: one fault, with the smallest case that shows it."""

from dataclasses import dataclass, field
from typing import Any

from .traits import TRAITS

KINDS = ("wrong", "precision", "convention", "memory", "unstable", "crash", "hang")
# One fault can show as either of a pair: a race is sometimes wrong every time, an overrun sometimes fatal.
_FAMILIES = {"unstable": "wrong", "memory": "crash"}


def family(kind: str) -> str:
    return _FAMILIES.get(kind, kind)


@dataclass
class Finding:
    op: str
    dtype: str
    kind: str
    case: str
    message: str
    replay: str
    known: bool = False
    error_map: dict[str, Any] | None = None
    cause: str | None = None  # the allowance that explains it, or the exception that it raises
    traits: list[str] = field(default_factory=list)  # what the shrunk case cannot do without
    excuses: list[str] = field(default_factory=list)  # every allowance that would explain it
    is_smallest: bool = False  # it repeats, and shrinking ran to its end
    count: int = 1  # of failing cases that were put down to this fault

    def covers(self, other: "Finding") -> bool:
        """Whether `other` is, as far as can be told, this fault again."""
        if self.op != other.op:
            return False
        if self.cause or other.cause:
            return self.cause == other.cause or (self.kind == other.kind and self.cause in other.excuses)
        mine, theirs = set(self.traits), set(other.traits)
        differ_in_sizes = all(name not in TRAITS or TRAITS[name].is_size for name in mine ^ theirs)
        return (
            family(self.kind) == family(other.kind) and differ_in_sizes and (mine <= theirs or theirs <= mine)
        )

    def may_cover(self, unshrunk: "Finding") -> bool:
        """Whether more shrinking could have turned that finding into this one."""
        alike = (self.op, self.cause, family(self.kind)) == (
            unshrunk.op,
            unshrunk.cause,
            family(unshrunk.kind),
        )
        return alike and set(self.traits) <= set(unshrunk.traits)


def merge(findings: list[Finding], new: Finding) -> bool:
    """Adds a finding to the list, unless it repeats one there. Returns whether it was added."""
    for old in findings:
        if old.covers(new):
            old.count += new.count
            return False
    # A narrow accumulator can first look like a rounding rule.
    replaced = [old for old in findings if not old.known and new.covers(old)]
    new.count += sum(old.count for old in replaced)
    findings[:] = [old for old in findings if old not in replaced] + [new]
    return True
