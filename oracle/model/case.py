"""A case: one operation, one problem, one draw of data. Its text rebuilds the same bits anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from ...problems import format_descriptor
from ...problems.limits import MAX_CHECKED_ELEMENTS
from ..errors import GateError
from .common import is_given
from .formats import row_of
from .operation import Operation, operation
from .setting import Draft

if TYPE_CHECKING:
    from .call import Call

# Whatever changes the bits that a text stands for needs a new tag, and the old one must stay readable.
FORMAT = "kg1"


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str  # of the first operand
    problem: Any
    settings: tuple[
        tuple[str, Any], ...
    ] = ()  # those that are not at their defaults, in the operation's order

    @classmethod
    def of(cls, op: Operation, draft: Draft) -> "Case":
        """Entries that are no setting of the operation are left out."""
        held = ((name, draft.get(name, each.default), each.default) for name, each in op.settings.items())
        settings = tuple((name, value) for name, value, default in held if value != default)
        return cls(op.name, draft["dtype"], draft["problem"], settings)

    @property
    def operation(self) -> Operation:
        return operation(self.op)

    @cached_property
    def draft(self) -> Draft:
        defaults = {name: each.default for name, each in self.operation.settings.items()}
        return defaults | dict(self.settings) | {"dtype": self.dtype, "problem": self.problem}

    def __getitem__(self, name: str) -> Any:
        """A setting; None if the operation has no such."""
        return self.draft.get(name)

    def but(self, settings: Mapping[str, Any] | None = None, **more: Any) -> "Case":
        changes = {**(settings or {}), **more}
        return (
            self if changes.items() <= self.draft.items() else Case.of(self.operation, self.draft | changes)
        )

    def resized(self, changes: dict[str, int]) -> "Case":
        return replace(self, problem=self.operation.geometry.resized(self.problem, changes))

    @property
    def sizes(self) -> dict[str, int]:
        return self.operation.geometry.sizes(self.problem)

    @property
    def layouts(self) -> dict[str, str]:
        """Of each array that the call is given."""
        op = self.operation
        return {name: self[f"{name}.layout"] for name in op.tensors if is_given(op, name, self.draft)}

    @property
    def row(self) -> str:
        return row_of(self.dtype)

    def call(self) -> "Call":
        """The arrays are contiguous; whoever runs the call gives them the case's layouts."""
        return self.operation.data.build(self)

    def __str__(self) -> str:
        head = [FORMAT, self.op, self.dtype, self.operation.geometry.write(self.problem)]
        values = ((name, int(value) if isinstance(value, bool) else value) for name, value in self.settings)
        return ":".join([*head, *(f"{name}={quote(str(value))}" for name, value in values)])

    @classmethod
    def parse(cls, text: str, own: Any = None) -> "Case":
        """`own` is the operation, where no backend in hand has it."""
        parts = text.strip().split(":")
        if len(parts) < 4 or parts[0] != FORMAT:
            raise GateError(
                f"{text[:80]!r} is not a case that this release reads; "
                f"copy the whole word that starts with {FORMAT}: from a report"
            )
        op = operation(own or parts[1])
        if parts[2] not in op.dtypes:
            raise GateError(f"the case has dtype {parts[2]!r}; {op.name} takes {', '.join(op.dtypes)}")
        draft = {"dtype": parts[2], "problem": op.geometry.read(parts[3])}
        check_size(draft["problem"])
        for name, _, value in (part.partition("=") for part in parts[4:]):
            if name not in op.settings:
                raise GateError(f"the case has {name[:40]}, which is no setting of {op.name}; copy it again")
            draft[name] = op.settings[name].read(unquote(value))
        return cls.of(op, draft)


def check_size(problem: Any) -> None:
    if problem.elements > MAX_CHECKED_ELEMENTS:
        raise GateError(
            f"{format_descriptor(problem)} has {problem.elements:,} elements, above the "
            f"{MAX_CHECKED_ELEMENTS:,} that the gate checks; use a smaller batch"
        )
