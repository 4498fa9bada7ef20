"""The register tile: the weights that one work-item sums."""

from itertools import product
from typing import NamedTuple

from ..planning.shares import ceil_div

SPAN = 4  # columns of dy for one work-item: one 16-byte read of local memory
# Of sums and operands. Addresses add about 30, so that three or four work-groups fit 64K registers.
REGISTER_BUDGET = 124
# A compute unit multiplies 128 values in a cycle but reads 32 from local memory: a quad costs 16 FMA slots.
QUAD_COST = 16
MAX_UNROLLED_FMAS = 2048  # 32 KiB of code: the inner loop should stay in the instruction cache


class Tile(NamedTuple):
    """Output channels, input channels, filter rows and filter columns."""

    k: int
    c: int
    r: int
    s: int

    @property
    def sums(self) -> int:
        return self.k * self.c * self.r * self.s

    @property
    def line_quads(self) -> int:
        return ceil_div(SPAN + self.s - 1, 4)

    @property
    def registers(self) -> int:
        return self.sums + self.k * self.r * SPAN + 4 * self.line_quads

    @property
    def unrolled_fmas(self) -> int:
        return self.r * self.sums * SPAN

    def cycles(self, rows: int) -> float:
        """The time to walk down `rows` lines, in FMA slots. Reads and arithmetic overlap, but not fully."""
        arithmetic = rows * self.sums * SPAN
        reads = (rows * (self.c * self.line_quads + self.k) + (self.r - 1) * self.k) * QUAD_COST
        return max(arithmetic, reads) + min(arithmetic, reads) / 4

    def counts(self, whole: "Tile") -> "Tile":
        """How many of this tile cover `whole`, along each axis."""
        return Tile(*map(ceil_div, whole, self))


# Small problems share these two, so that they share compiled programs.
DEPTHWISE_TILE = Tile(1, 1, 4, 4)
GROUPED_TILE = Tile(2, 2, 3, 4)
SMALLEST_TILE = Tile(1, 1, 1, 4)


def best_tiles(whole: Tile, count: int = 6) -> list[Tile]:
    """The tiles whose inner loops cover one group's weights soonest."""
    # Tiles side by side must start on a quad.
    widths = {width for width in (4, 8, 12, 16) if width < whole.s} | {min(whole.s, 16)}
    heights = {ceil_div(whole.r, parts) for parts in range(1, 33)} | {1, min(whole.r, 8)}
    outputs, inputs = ({min(size, channels) for size in (1, 2, 3, 4, 8)} for channels in whole[:2])
    tiles = map(Tile._make, product(outputs, inputs, heights, widths))
    fitting = [
        tile
        for tile in tiles
        if tile.registers <= REGISTER_BUDGET and tile.unrolled_fmas <= MAX_UNROLLED_FMAS
    ]
    return sorted(fitting, key=lambda tile: (tile.counts(whole).sums * tile.cycles(rows=8), tile))[:count]
