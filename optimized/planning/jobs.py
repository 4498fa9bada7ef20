"""What a kernel is told about its work, apart from which piece of it to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from ...problems import Axis
from ..native.enums import Activation, C, D, Pooling, Word
from .views import Record, Slot, View


@dataclass(frozen=True)
class Window(Record):
    """Tap t of output o reads input o * stride - before + t * dilation, where that is in [0, size)."""

    size: int = 1
    outputs: int = 1
    kernel: int = 1
    stride: int = 1
    before: int = 0
    dilation: int = 1
    counted_start: int = 0  # the positions that count towards an average's divisor
    counted_stop: int = 1

    @classmethod
    def of(cls, axis: Axis, count_padding: bool = False) -> "Window":
        size = max(axis.visible.stop, 0)
        counted = (-axis.before, axis.size + axis.after) if count_padding else (0, size)
        dilation = axis.dilation if axis.kernel > 1 else 1
        stride = axis.stride if axis.output > 1 else 1
        return cls(size, axis.output, axis.kernel, stride, axis.before, dilation, *counted)

    def span(self, outputs: float) -> float:
        """The inputs under this many neighbouring windows, padding included."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def interior(self) -> int:
        """How many windows touch no padding."""
        first = max(-(-self.before // self.stride), 0)
        last = min((self.size + self.before - int(self.span(1))) // self.stride, self.outputs - 1)
        return max(last - first + 1, 0)


def is_compact(windows: Sequence[Window]) -> bool:
    """Dilation can make a padded window mostly holes, and a copy of it out of all proportion to the work."""
    return prod(window.span(1) for window in windows) <= 64 * prod(window.kernel for window in windows) + 4096


@dataclass(frozen=True)
class Epilogue(Record):
    compensation: View = View()  # s32, for a zero point that was left in the source
    bias: View = View()
    multiply: View = View()  # for integer sums, the scale
    add: View = View()
    mask: View = View()
    activation: Activation = Activation.IDENTITY
    integer: bool = False
    zero_point: int = 0

    @property
    def views(self) -> dict[str, View]:
        return {
            name: view
            for name, view in vars(self).items()
            if isinstance(view, View) and view.slot != Slot.ABSENT
        }


@dataclass(frozen=True)
class Panels(Record):
    """Packed weights, or copies of a weight gradient: [copy][group][count][taps][words][width] of 32 bits."""

    width: int = 1
    count: int = 0
    taps: int = 0
    words: int = 0
    groups: int = 1
    copies: int = 1
    offset: int = 0
    slot: Slot = Slot.SHARED

    @property
    def size(self) -> int:
        return 4 * self.copies * self.groups * self.count * self.taps * self.words * self.width


@dataclass(frozen=True)
class Job(Record):
    """For a weight gradient, `source` is x, `target` is dy, and `weights` is the result."""

    source: View = View()
    weights: View = View()
    target: View = View()
    indices: View = View()
    windows: tuple[Window, ...] = (Window(),) * 3
    epilogue: Epilogue = Epilogue()
    panels: Panels = Panels()
    groups: int = 1
    group_in: int = 1
    group_out: int = 1
    word: Word = Word.FLOAT_WORD
    per_word: int = 1  # channels
    shift: int = 0  # added to an integer source as it is copied
    fill: int = 0  # the byte in its padding
    padded: bool = False  # the source is copied with its padding; otherwise taps in the padding are skipped
    im2col: bool = False
    joins_taps: bool = False  # integer words run on through a filter row, where few channels would leave gaps
    separable: bool = False
    steps_back: bool = False  # a last, partial vector of channels overlaps the one before, to stay in place
    prefetches: bool = False  # tasks take whole rows, in order, of tensors too large to stay in cache
    unpacks: bool = False  # a gradient's tasks hold all pixels, so they store their own sums from scratch
    turning: bool = False  # narrow groups that tile a vector, whose sums turn past the inputs
    pooling: Pooling = Pooling.MAXIMUM
    tile: int = 0  # Winograd's m
    reduction_block: int = 1  # input channels between visits to the sums
    panel_block: int = 1  # panels that stay in cache while all rows pass
    group_block: int = 1  # groups that are staged together

    @property
    def taps(self) -> int:
        depth, height, width = self.windows
        return depth.kernel * height.kernel * width.kernel

    @property
    def has_padding(self) -> bool:
        return any(window.interior < window.outputs for window in self.windows)

    @property
    def is_backward(self) -> bool:
        """For a sweep: its targets are the windows' inputs."""
        return self.pooling in (Pooling.ROUTE, Pooling.SPREAD, Pooling.FILTER_BACK)

    @property
    def visible_target(self) -> View:
        """Of a backward pass: the inputs that negative padding has not cropped from the end."""
        target = self.target
        for axis, window in enumerate(self.windows, start=D):
            target = target.sliced(axis, range(window.size))
        return target

    def can_step_back(self, lanes: int) -> bool:
        """Post-ops work in place, and would treat the overlap twice."""
        channels, plain = (
            self.target.size[C],
            not (self.epilogue.views or self.epilogue.activation or self.epilogue.integer),
        )
        return plain and channels > lanes and channels % lanes != 0

    def with_outputs(self, change: Callable[[View], View]) -> "Job":
        """Changes the target and, in step, the epilogue's operands, which have its shape."""
        views = {name: change(view) for name, view in self.epilogue.views.items()}
        return replace(self, target=change(self.target), epilogue=replace(self.epilogue, **views))  # type: ignore[arg-type]

    def writing_in_place(self, whole_vectors: bool) -> "Job":
        return self.with_outputs(lambda view: view.usable(whole_vectors))
