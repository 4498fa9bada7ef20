"""A case: one primitive, one problem, one draw of data. Its text rebuilds the same bits anywhere."""

from dataclasses import dataclass, fields
from math import prod
from typing import Any
from urllib.parse import quote, unquote

from ...problems import FLOATS, Conv, Linear, Problem, format_descriptor, parse_descriptor
from ...problems.limits import MAX_CHECKED_ELEMENTS, MAX_THREADS
from ..errors import GateError
from ..primitives import Primitive, primitive
from .layouts import LAYOUTS

# Whatever changes the bits that a text stands for needs a new tag, and the old one must stay readable.
FORMAT = "kg1"

EXACT_DATA = ("exact", "small", "sparse", "positive", "negative", "wide", "subnormal", "huge")
FLOAT_DATA = (*EXACT_DATA, "random", "range")
INTEGER_DATA = ("exact", "small", "sparse", "7bit", "positive", "extreme", "random")
SPECIALS = (
    "nan",
    "inf",
    "-inf",
    "mixed",
    "nan_bits",
    "scattered",
    "nan_block",
    "-inf_block",
    "lowest_block",
    "zero_block",
)
TENSORS = ("x", "w", "dy", "bias", "multiply", "add", "indices", "scale", "out")
_POST_OP = ("per_channel", "full")
_CHOICES: dict[str, Any] = {
    "data": FLOAT_DATA + INTEGER_DATA,
    "seed": range(2**63),
    "special": SPECIALS,
    "special_in": TENSORS[:6],
    "placement": ("end", "start", "odd", "roomy"),
    "calls": ("once", "twice", "reused", "many"),
    "bias": ("same", "f32"),
    "multiply": _POST_OP,
    "add": _POST_OP,
    "activation": ("relu", "sigmoid"),
    "out_dtype": (*FLOATS, "u8", "s8"),
    "threads": range(1, MAX_THREADS + 1),
    "accuracy": ("strict", "fast"),
    "x_zero_point": range(-128, 256),
    "y_zero_point": range(-128, 256),
    "scale": ("common", "per_channel"),
}


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str  # of the first operand
    problem: Problem
    data: str = "exact"
    seed: int = 0
    special: str | None = None  # values planted in the operand `special_in`
    special_in: str | None = None
    layouts: tuple[tuple[str, str], ...] = ()  # sorted by tensor; those not listed are contiguous
    placement: str = "roomy"  # which end touches a guard page; "odd" and "roomy" touch none
    calls: str = "once"  # "reused": the same buffers first serve a call on other data
    bias: str | None = None
    multiply: str | None = None
    add: str | None = None
    post_f32: bool = False  # multiply and add are f32, whatever the dtype
    activation: str | None = None
    out_dtype: str | None = None
    out: bool = False
    threads: int | None = None
    accuracy: str = "strict"
    count_include_pad: bool = True
    return_indices: bool = False
    indices: bool = False
    return_mask: bool = False
    x_zero_point: int = 0
    y_zero_point: int = 0
    scale: str | None = None
    path: str | None = None  # None: the plain function

    @property
    def primitive(self) -> Primitive:
        return primitive(self.op)

    @property
    def tensors(self) -> tuple[str, ...]:
        """The names of the arrays that the call is given."""
        optional = (name for name in TENSORS[3:] if getattr(self, name) not in (None, False, "common"))
        return (*self.primitive.operands, *optional)

    @property
    def row(self) -> str:
        """The dtype under which reports count this case."""
        return row_of(self.dtype)

    def layout(self, tensor: str) -> str:
        return dict(self.layouts).get(tensor, "first")

    def __str__(self) -> str:
        parts = [FORMAT, self.op, self.dtype, format_descriptor(self.problem)]
        for name, default in DEFAULTS.items():
            value = getattr(self, name)
            if name == "layouts":
                parts += [f"{tensor}.layout={layout}" for tensor, layout in value]
            elif value != default:
                parts.append(f"{name}={quote(str(int(value) if isinstance(value, bool) else value))}")
        return ":".join(parts)

    @classmethod
    def parse(cls, text: str) -> "Case":
        parts = text.strip().split(":")
        if len(parts) < 4 or parts[0] != FORMAT:
            raise GateError(
                f"{text[:80]!r} is not a case that this release reads; "
                f"copy the whole word that starts with {FORMAT}: from a report"
            )
        op = primitive(parts[1])
        if parts[2] not in op.dtypes:
            raise GateError(f"the case has dtype {parts[2]!r}; {op.name} takes {', '.join(op.dtypes)}")
        problem, _ = parse_descriptor(parts[3], op.problem_type)
        check_size(problem)
        settings, layouts = {}, {}
        for part in parts[4:]:
            name, _, value = part.partition("=")
            if name.removesuffix(".layout") in TENSORS and value in LAYOUTS:
                layouts[name.removesuffix(".layout")] = value
            else:
                settings[name] = _read_setting(name, unquote(value))
        return cls(op.name, parts[2], problem, layouts=tuple(sorted(layouts.items())), **settings)


DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Case)[3:]}


def row_of(dtype: str) -> str:
    return dtype if dtype in FLOATS else "int8"


def elements(problem: Problem) -> int:
    """In the input, the output and the weights together."""
    weights = prod(problem.w_shape) if isinstance(problem, Conv | Linear) else 0
    return prod(problem.x_shape) + prod(problem.y_shape) + weights


def work(problem: Problem) -> int:
    """The steps that naive loops would take."""
    per_output = prod(problem.w_shape[1:]) if isinstance(problem, Conv | Linear) else problem.taps
    return prod(problem.y_shape) * per_output + elements(problem)


def check_size(problem: Problem) -> None:
    if elements(problem) > MAX_CHECKED_ELEMENTS:
        raise GateError(
            f"{format_descriptor(problem)} has {elements(problem):,} elements, above the "
            f"{MAX_CHECKED_ELEMENTS:,} that the gate checks; use a smaller batch"
        )


def _read_setting(name: str, text: str) -> Any:
    if name == "path":
        return text
    if isinstance(DEFAULTS.get(name), bool) and text in ("0", "1"):
        return text == "1"
    choices = _CHOICES.get(name, ())
    if isinstance(choices, range):
        if len(text) < 21 and text.removeprefix("-").isdecimal() and int(text) in choices:
            return int(text)
    elif text in choices:
        return text
    raise GateError(f"the case has {name[:40]}={text[:40]}, which is no setting; copy it again, whole")
