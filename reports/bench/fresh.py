"""Odd shapes drawn anew for each family, to show whether speed holds away from the standard rows."""

import random
from collections.abc import Iterator
from typing import Any

from .rows import BenchRow
from .suite import AVG, DATA, FAST, MAX, PASSES, REQUANTISED, in_family, rows_of

_DRAWS = 2  # of each kind of shape


def fresh_rows(seed: int) -> Iterator[BenchRow]:
    draw = random.Random(seed)

    def image(least: int, most: int, kernel: int, stride: int = 1) -> str:
        return "".join(
            f"i{axis}{draw.randint(least, most)}k{axis}{kernel}s{axis}{stride}p{axis}{(kernel - 1) // 2}"
            for axis in "hw"
        )

    def dense(kernel: int, stride: int = 1, most: int = 200) -> str:
        channels = f"ic{draw.randint(33, most)}oc{draw.randint(33, most)}"
        return f"mb{draw.randint(1, 5)}{channels}{image(13 * stride, 37, kernel, stride)}"

    def grouped(groups: int, width: int, kernel: int, stride: int = 1) -> str:
        channels = f"ic{groups * width}oc{groups * width}"
        return f"g{groups}mb{draw.randint(1, 3)}{channels}{image(19, 45, kernel, stride)}"

    def linear(batch: int, most: int) -> str:
        return f"mb{batch}ic{draw.randint(most // 4, most)}oc{draw.randint(most // 4, most)}"

    def rows(
        descriptor: str, ops: str, traits: str = "", options: dict[str, Any] | None = None
    ) -> list[BenchRow]:
        layout = "" if ops == "conv_int8" else draw.choice(("", "", "first"))
        return list(rows_of(descriptor, ops, f"{traits} {layout}", options, descriptor))

    for _ in range(_DRAWS):
        yield from rows(dense(draw.choice((3, 5)), draw.choice((1, 2)), 150), PASSES)
        yield from rows(dense(1, most=700), PASSES)
        yield from rows(linear(draw.randint(2, 200), 1500), "linear")
        stem = image(101, 199, draw.choice((3, 5, 7)), 2)
        yield from rows(f"mb{draw.randint(1, 4)}ic3oc{draw.randint(17, 70)}{stem}", DATA)
        yield from rows(dense(3), PASSES, "", FAST)
        yield from rows(grouped(draw.randint(9, 33), draw.randint(2, 12), 3), PASSES)
        yield from rows(grouped(draw.randint(33, 130), 1, draw.choice((7, 9, 11, 13))), PASSES)
        yield from rows(grouped(draw.randint(65, 300), 1, draw.choice((3, 5)), draw.choice((1, 2))), PASSES)
        yield from rows(dense(3, most=100), PASSES, draw.choice(("bf16", "f16")))
        yield from rows(linear(1, 4000), "linear", "bf16")
        yield from rows(dense(3), "conv_int8", "", REQUANTISED)
        yield from rows(dense(draw.choice((1, 3))), "conv_int8", "small", REQUANTISED)
        window = image(23, 67, *draw.choice(((2, 2), (3, 1), (3, 2), (5, 1), (9, 1))))
        yield from rows(f"mb{draw.randint(1, 4)}ic{draw.randint(33, 150)}{window}", f"{MAX} {AVG}")
        tiny = f"mb1ic{draw.randint(3, 17)}oc{draw.randint(3, 17)}{image(4, 9, 3)}"
        yield from in_family("tiny", rows(tiny, "conv", "function"))
