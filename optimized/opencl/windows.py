"""Turns stride, dilation and padding into tables, so that the kernel sees one plain correlation.

Tap `t` of output `o` reads input `o * stride + t * dilation - before`. Take every `tap_step`-th tap and
every `output_step`-th output, and both terms advance by `input_step`, the least common multiple of stride
and dilation: tap `j` of output `i` then reads input `i + j` of a subsampled line. Each such choice of a
first tap and a first output is a *phase*.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from ...problems import Axis
from ..planning.shares import ceil_div


class Run(NamedTuple):
    """A staged line holds `skip` zeros, `length` elements from array index `position` on, and more zeros."""

    position: int
    skip: int
    length: int


class Window(NamedTuple):
    x: Run
    dy: Run


class TapBlock(NamedTuple):
    """The taps that one work-group sums, and the windows that it must visit for them."""

    first_tap: int
    taps: int
    first_window: int
    end_window: int


class Table(NamedTuple):
    blocks: list[TapBlock]
    windows: list[Window]


@dataclass(frozen=True)
class Phases:
    """One axis, split into phases. Counts are those of the largest phase."""

    axis: Axis
    tap_step: int
    output_step: int
    input_step: int
    tap_phases: int
    output_phases: int
    taps: int
    outputs: int
    inputs: int

    @classmethod
    def of(cls, axis: Axis) -> "Phases":
        common = gcd(axis.stride, axis.dilation)
        tap_step, output_step = axis.stride // common, axis.dilation // common
        input_step = axis.stride * output_step
        taps, outputs = ceil_div(axis.kernel, tap_step), ceil_div(axis.output, output_step)
        inputs = max(1, min(ceil_div(len(axis.visible), input_step), outputs + taps - 1))
        tap_phases, output_phases = min(tap_step, axis.kernel), min(output_step, axis.output)
        return cls(axis, tap_step, output_step, input_step, tap_phases, output_phases, taps, outputs, inputs)

    def tap_blocks(self, block_taps: int) -> int:
        taps, longer = divmod(self.axis.kernel, self.tap_step)  # some phases have one tap more than the rest
        return longer * ceil_div(taps + 1, block_taps) + (self.tap_step - longer) * ceil_div(taps, block_taps)

    def table(self, block_taps: int, block_size: int, *, cut_input: bool) -> Table:
        """Windows that hold each product once.

        Rows are cut into blocks of `block_size` inputs, and dy has the halo: the kernel walks down x, and
        skips the padding. Columns are cut into blocks of outputs, and x has the halo.
        """
        table = Table([], [])
        for phase in range(self.tap_phases):
            taps = range(phase, self.axis.kernel, self.tap_step)
            for start in range(0, len(taps), block_taps):
                mine, first_window = taps[start : start + block_taps], len(table.windows)
                for first_output in range(self.output_phases):
                    table.windows.extend(self._windows(mine, first_output, block_taps, block_size, cut_input))
                table.blocks.append(TapBlock(mine[0], len(mine), first_window, len(table.windows)))
        return table

    def _windows(
        self, taps: range, first_output: int, block_taps: int, size: int, cut_input: bool
    ) -> Iterator[Window]:
        axis, halo = self.axis, block_taps - 1
        origin = first_output * axis.stride + taps[0] * axis.dilation - axis.before
        output_count = ceil_div(axis.output - first_output, self.output_step)
        # In the phase's own coordinates: the inputs that some product reads, and the outputs that read them.
        inputs = range(
            max(0, ceil_div(axis.visible.start - origin, self.input_step)),
            min(output_count + len(taps) - 1, ceil_div(axis.visible.stop - origin, self.input_step)),
        )
        if not inputs:
            return
        outputs = range(max(0, inputs.start - len(taps) + 1), min(output_count, inputs.stop))
        for start in (inputs if cut_input else outputs)[::size]:
            x_line = range(start, start + size + (0 if cut_input else halo))
            dy_line = range(start - (halo if cut_input else 0), start + size)
            yield Window(
                _run(x_line, inputs, origin, self.input_step),
                _run(dy_line, outputs, first_output, self.output_step),
            )


def _run(line: range, live: range, origin: int, step: int) -> Run:
    first = max(line.start, live.start)
    return Run(origin + first * step, first - line.start, min(line.stop, live.stop) - first)
