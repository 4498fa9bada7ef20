"""The geometry that convolution and pooling share: a window that slides over one to three axes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, ClassVar

from ...problems import Axis, ProblemError
from ..model.capability import Capability
from ..model.case import Case
from ..model.geometry import Dimension, Geometry, Rule, Sizes, one_of
from ..model.operation import Tensor
from ..model.setting import Trait
from .sizes import LAYER_RULES, are_counts
from .window_draws import AXIS_FIELDS

_COUNTS = "a positive int or a list of them"
WINDOW_DIMENSIONS = {
    "kernel": Dimension("kernels up to {}", plain=3, keyword="kernel_size"),
    "size": Dimension("images up to {}", plain=6, trait="image"),
    "stride": Dimension("stride {}", keyword="stride"),
    "before": Dimension("a leading pad of {}", 0, keyword="padding"),
    "after": Dimension("a trailing pad of {}", 0, keyword="padding"),
    "dilation": Dimension("dilation {}", keyword="dilation"),
}


def spatial_labels(problem: Any, prefix: str = "") -> tuple[str, ...]:
    return tuple(prefix + name for name in ("planes", "rows", "columns")[-problem.rank :])


def images(name: str, shape: str, channels: str) -> Tensor:
    return Tensor(
        name,
        attrgetter(shape),
        ("batch", channels),
        lambda problem: ("images", "channels", *spatial_labels(problem)),
    )


def overlaps(problem: Any) -> int:
    """The most windows that hold one input."""
    count = 1
    for axis in problem.axes:
        count *= min(axis.kernel, axis.output, -(-axis.extent // axis.stride))
    return count


def nearest(value: int, allowed: tuple[int, ...]) -> int:
    return value if not allowed or value in allowed else allowed[value % len(allowed)]


def _valid_axis(
    size: int, kernel: int, stride: int, before: int, after: int, dilation: int, ceil: bool
) -> Axis:
    """This axis or, if it would have no output, the same on an input that is large enough."""
    try:
        return Axis(size, kernel, stride, before, after, dilation, ceil)
    except ProblemError:
        least = max((kernel - 1) * dilation + 1 - before - after, 1 - min(before, 0) - min(after, 0))
        return Axis(max(size, least), kernel, stride, before, after, dilation, ceil)


class Windowed(Geometry):
    coupled = ("size", "kernel", "stride")
    usual: ClassVar[dict[str, Any]] = {"rank": 2}
    rules: Mapping[str, Rule] = LAYER_RULES | {
        "rank": one_of(1, 2, 3),
        "padding": one_of("any", "nonnegative", "symmetric", "none", single=True),
        "groups": (lambda value: value == "depthwise" or are_counts(value), _COUNTS),
        **dict.fromkeys(("kernel_size", "stride", "dilation"), (are_counts, _COUNTS)),
    }
    strides_by_kernel = False  # where a function has no `stride`

    def window_sizes(self, problem: Any) -> Sizes:
        fields = ((number, axis, name) for number, axis in enumerate(problem.axes) for name in AXIS_FIELDS)
        return {"rank": problem.rank} | {
            f"{name}{number}": getattr(axis, name) for number, axis, name in fields
        }

    def axes(self, sizes: Sizes) -> tuple[Axis, ...]:
        rows = ([sizes[f"{name}{number}"] for name in AXIS_FIELDS] for number in range(sizes["rank"]))
        return tuple(_valid_axis(*row, bool(sizes.get("ceil_mode"))) for row in rows)  # type: ignore[call-arg, arg-type]

    def fitted_axes(self, problem: Any, capability: Capability) -> tuple[Axis, ...]:
        rank = nearest(problem.rank, capability.allowed("rank"))
        axes = ((Axis(1, ceil_mode=problem.axes[0].ceil_mode),) * rank + problem.axes)[-rank:]
        return tuple(self._fitted_axis(axis, capability) for axis in axes)

    def _fitted_axis(self, axis: Axis, capability: Capability) -> Axis:
        named, allowed = capability.named, capability.allowed
        kernel = nearest(axis.kernel, allowed("kernel_size"))
        stride = kernel if self.strides_by_kernel else 1
        stride = nearest(axis.stride, allowed("stride")) if "stride" in named else stride
        dilation = nearest(axis.dilation, allowed("dilation")) if "dilation" in named else 1
        padding = capability.declared.get("padding", "any") if "padding" in named else "none"
        before, after = (0, 0) if padding == "none" else (axis.before, axis.after)
        if padding != "any":
            before, after = abs(before), abs(before if padding == "symmetric" else after)
        size = max(axis.size, int(not capability.declared.get("empty", True)))
        fields = (size, kernel, stride, before, after, dilation, axis.ceil_mode and "ceil_mode" in named)
        return axis if fields == tuple(vars(axis).values())[:7] else _valid_axis(*fields)

    def simpler(self, problem: Any) -> Iterator[Any]:
        for number in range(problem.rank if problem.rank > 1 else 0):
            yield replace(problem, axes=problem.axes[:number] + problem.axes[number + 1 :])

    def traits(self) -> list[Trait]:
        def symmetric(case: Case) -> Case:
            pads = enumerate(map(max, case.problem.padding))
            return case.resized({f"{side}{axis}": pad for axis, pad in pads for side in ("before", "after")})

        empty, *sizes = super().traits()
        return [
            empty,
            self.trait("groups", "with one group", "groups", lambda _: 1),
            self.trait("ceil_mode", "without ceil_mode", "ceil_mode", lambda _: 0),
            self.trait("dilation", "without dilation", "dilation", lambda _: 1),
            self.trait("padding", "without padding", "before after", lambda _: 0),
            self.trait(
                "cropping",
                "without negative padding",
                "before after",
                abs,
                declaration='padding="nonnegative"',
            ),
            Trait("uneven padding", "with symmetric padding", symmetric, True, 'padding="symmetric"'),
            self.trait("stride", "with stride 1", "stride", lambda _: 1),
            *sizes,
        ]
