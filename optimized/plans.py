"""Reusable plans: a primitive with its options chosen, its weights packed and its scratch kept."""

import inspect
from typing import Any

import numpy as np

from ..problems import check_choice, format_descriptor
from .blocked import Blocked, Tensor
from .memory import aligned_empty
from .native.jobs import FILTER_ROW, GROUP, INPUT, C, D, H, N, W
from .native.launcher import Dispatcher, Routine
from .planning.request import Step
from .routines import DESCRIPTIONS, OPERANDS, build_routine, positional_names

_AXIS_NAMES = {
    N: "images",
    D: "planes",
    H: "rows",
    W: "columns",
    GROUP: "groups",
    C: "channels",
    INPUT: "input channels",
    FILTER_ROW: "filter rows",
}


class Plan:
    """Call it with the data operands alone: x, dy, or both, in the primitive's order.

    It keeps copies of the weights and other operands. A keyword, such as `out=` or `add=`, replaces the
    plan's for that call. Data of another shape or layout is planned for when it first comes.
    """

    def __init__(self, op: str, *arrays: Any, **options: Any) -> None:
        check_choice("op", op, DESCRIPTIONS)
        self.op, self._describe = op, DESCRIPTIONS[op]
        given = inspect.signature(self._describe).bind(*arrays, **options).arguments
        self.problem = self._describe(**given).problem
        self._data_names = tuple(name for name in positional_names(self._describe) if name in ("x", "dy"))
        data = tuple(given.pop(name) for name in self._data_names)
        out = given.pop("out", None)
        self._out = {} if out is None else {"out": out}
        self._fixed = {
            name: _own_copy(value)
            for name, value in given.items()
            if name in OPERANDS and isinstance(value, np.ndarray | Blocked)
        }
        self._options = given | self._fixed
        self._dispatcher = Dispatcher(self._build, self._data_names, OPERANDS, Blocked, True)
        self._dispatch = self._dispatcher.call
        self._routine = self._dispatcher.find(data, self._out, [])

    def __call__(self, *data: Any, **keywords: Any) -> Any:
        return self._dispatch(data, self._out | keywords if self._out else keywords)

    def _build(self, data: tuple[Any, ...], keywords: dict[str, Any], names: list[str]) -> Routine:
        if len(data) != len(self._data_names):
            raise TypeError(f"a plan for {self.op} is called with {' and '.join(self._data_names)}")
        call = self._describe(**self._options | dict(zip(self._data_names, data, strict=True)) | keywords)
        fixed = {name: value for name, value in self._fixed.items() if name not in keywords}
        return build_routine(self.op, call, names, fixed, self)

    @property
    def strategy(self) -> str:
        return self._routine.hooks.schedule.strategy

    @property
    def isa(self) -> str:
        return self._routine.hooks.isa

    @property
    def threads(self) -> int:
        return self._routine.hooks.threads

    @property
    def granted_threads(self) -> int:
        """The size of the team that OpenMP gave the last call; 0 before the first."""
        return self._routine.granted_threads

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._routine.hooks.schedule.steps

    @property
    def scratch_bytes(self) -> int:
        """What the calls so far have needed, apart from packed weights."""
        return self._dispatcher.scratch_bytes()

    def describe(self) -> str:
        call = f"{self.op} {format_descriptor(self.problem)}"
        head = f"{call}: {self.strategy} on {self.isa}, {self.threads} threads"
        return "\n".join([head, *dict.fromkeys(f"  {_describe_step(step)}" for step in self.steps)])

    def __repr__(self) -> str:
        return f"<Plan {self.describe().splitlines()[0]}>"


def _describe_step(step: Step) -> str:
    division = step.division
    cuts = [
        f"{name} in {division.parts[axis]}" for axis, name in _AXIS_NAMES.items() if division.parts[axis] > 1
    ]
    text = f"{step.kernel}: {sum(map(len, division.shares()))} tasks" + f" ({', '.join(cuts)})" * bool(cuts)
    if division.teams:
        text += f"; teams of {'+'.join(map(str, division.team_sizes))}"
    if division.member_axis is not None:
        text += f" that split {_AXIS_NAMES[division.member_axis]}"
    return text


def _own_copy(operand: Tensor) -> Tensor:
    if isinstance(operand, Blocked):
        return Blocked(operand.data.copy(), operand.blocking)
    if operand.ndim > 2 or operand.size == 0:
        return operand.copy(order="K")
    # Fully connected weights may be read where they lie, row by row.
    copy = aligned_empty(operand.shape, operand.dtype)
    copy[...] = operand
    return copy


def plan(op: str, *arrays: Any, **options: Any) -> Plan:
    """Takes the name of a primitive, then the arguments of a call to it."""
    return Plan(op, *arrays, **options)
