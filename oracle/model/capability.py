"""What one function of a backend takes, and the nearest case that it can be given."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .call import Call
from .case import Case
from .formats import dtype_names
from .geometry import listed
from .operation import Operation, operation

DECLARED_LAYOUTS = {"channels_first": "first", "contiguous": "first", "channels_last": "last"}


@dataclass(frozen=True)
class Capability:
    op: str
    named: frozenset[str]  # the options that the function is given
    required: frozenset[str] = frozenset()  # those of them that have no default
    declared: dict[str, Any] = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    idle: tuple[str, ...] = ()  # its parameters that the gate does not know
    takes_all: bool = False  # also what another function gets only by declaring it

    @classmethod
    def complete(cls, op: Any) -> "Capability":
        """Of a function that takes everything."""
        own = operation(op)
        return cls(own.name, frozenset((*own.fixed, *own.keywords)), takes_all=True)

    @classmethod
    def usual(cls, op: Any) -> "Capability":
        """Of a function that takes all that needs no declaration."""
        own = operation(op)
        keywords = (name for name, each in own.keywords.items() if not each.is_ambiguous)
        return cls(own.name, frozenset((*own.fixed, *keywords)))

    @property
    def operation(self) -> Operation:
        return operation(self.op)

    def allowed(self, keyword: str) -> tuple[Any, ...]:
        """The values declared for a keyword; none if it is free."""
        return listed(self.declared[keyword]) if keyword in self.declared else ()

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        declared = {name for given in self.allowed("dtypes") for name in dtype_names(given)}
        return tuple(name for name in self.operation.dtypes if name in declared or not declared)

    @cached_property
    def layouts(self) -> tuple[str, ...]:
        declared = self.allowed("layout")
        return (
            () if {"any", "dense_rows"} & {*declared} else tuple(DECLARED_LAYOUTS[name] for name in declared)
        )

    @property
    def device(self) -> str:
        return str(self.declared.get("device", "cpu"))

    def keywords(self, call: Call) -> dict[str, Any]:
        """The call's options in full form, without its arrays. An extra is left out while it is idle."""
        op = self.operation
        keywords = {
            name: 1 if name == "threads" else None if name in op.tensors else each.default
            for name, each in op.keywords.items()
            if each.role == "option" or name in self.required
        }
        keywords |= op.fixed_by(call.problem) | call.options
        return {name: value for name, value in keywords.items() if name in self.named}

    def conform(self, case: Case) -> Case:
        op = self.operation
        draft = case.draft | {"problem": op.geometry.fit(case.problem, self)}
        draft["dtype"] = case.dtype if case.dtype in self.dtypes else self.dtypes[0]
        for name, setting in op.settings.items():
            if setting.role != "gate" and name not in self.named:
                draft[name] = setting.built_in(self) if setting.built_in else setting.default
            elif setting.fit:
                draft[name] = setting.fit(draft[name], draft, self)
        return case if draft == case.draft else Case.of(op, draft)

    def eased(self, case: Case) -> Case:
        """With the function's own ways in what does not change the mathematics."""
        taken = self.conform(case)
        unused = [f"{name}.layout" for name in self.operation.tensors if name not in case.layouts]
        return case.but({name: taken[name] for name in ("out", "accuracy", *unused) if name in case.draft})

    def refusal(self, case: Case) -> str | None:
        """Why the function cannot be given this case, if it cannot."""
        taken = self.conform(case)
        if taken.dtype != case.dtype:
            return f"{case.op} does not take {case.dtype}"
        changed = ["geometry"] * (taken.problem != case.problem)
        changed += [name.rpartition(".")[2] for name in case.draft if taken[name] != case[name]]
        return f"{case.op} does not take this {changed[0]}" if changed else None

    def without(self, case: Case, traits: Iterable[str]) -> Case:
        for name in traits:
            case = self.operation.traits[name].remove(case)
        return self.conform(case)

    def traits_of(self, case: Case) -> tuple[str, ...]:
        case = self.conform(case)
        return tuple(
            name
            for name, trait in self.operation.traits.items()
            if (plainer := trait.remove(case)) != case != self.conform(plainer)
        )
