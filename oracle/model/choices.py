"""The decisions from which a case is drawn. The first option of each is the simplest, so cases shrink."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


class Choices:
    def __init__(self, below: Callable[[int], int]) -> None:
        self.below = below

    def between(self, least: int, most: int) -> int:
        return least + self.below(most - least + 1)

    def chance(self, percent: int) -> bool:
        return self.below(100) >= 100 - percent

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def weighted(self, weights: Mapping[T, int]) -> T:
        ticket = self.below(sum(weights.values()))
        for option, weight in weights.items():
            ticket -= weight
            if ticket < 0:
                return option
        raise AssertionError("the ticket is below the total weight")

    def near(self, landmarks: Sequence[int]) -> int:
        """At, or one off, a size where kernels change their blocking."""
        return max(1, self.pick(landmarks) + self.pick((0, 0, -1, 1, 1)))

    def up_to(self, most: int) -> int:
        """Even in the logarithm, from a sixteenth of `most`."""
        top = max(most >> self.below(4), 2)
        return self.between(top // 2, top)
