"""A geometry: the sizes of one type of problem, as a flat table in which any number can change."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ...problems import format_descriptor, parse_descriptor
from .choices import Choices
from .setting import Draft, Trait

if TYPE_CHECKING:
    from .capability import Capability
    from .case import Case

Sizes = dict[str, int]  # a key is a dimension's name, with a number if there is one for each spatial axis
Rule = tuple[Callable[[Any], bool], str]  # for a declaration's keyword: its test, and what to give instead


@dataclass(frozen=True)
class Dimension:
    phrase: str  # such as "{} input channels"
    least: int = 1
    plain: int | None = None  # for a size, the most that is no trait
    trait: str = ""
    keyword: str = ""  # the option through which a kernel is told of it, if not by a shape


@dataclass(frozen=True)
class Large:
    """A kind of large problem."""

    name: str
    draw: Callable[[Choices], Sizes]
    turns: int = 1  # in each round of the kinds
    keyword: str = ""  # a function without this option cannot be given it


def listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | set | frozenset | range) else (value,)


def one_of(*words: Any, single: bool = False) -> Rule:
    def test(value: Any) -> bool:
        return all(each in words for each in ([value] if single else listed(value)))

    return test, ("one of " if single else "some of ") + ", ".join(map(repr, words))


def dimension_of(key: str) -> str:
    return key.rstrip("012")


def work(problem: Any) -> int:
    return int(problem.steps + problem.elements)


class Geometry(ABC):
    problem_type: ClassVar[type]
    dimensions: Mapping[str, Dimension]
    plainest: str
    rules: Mapping[str, Rule] = {}
    channel_axis = 1  # of an input or a result that has channels
    trivial_elements = 64  # in a problem with fewer, little can go wrong
    coupled: ClassVar[tuple[str, ...]] = ()  # dimensions on whose remainders a fault may depend together
    usual: ClassVar[Mapping[str, Any]] = {}  # what most kernels would declare, if their authors knew to

    @abstractmethod
    def sizes(self, problem: Any) -> Sizes: ...

    @abstractmethod
    def problem(self, sizes: Sizes) -> Any:
        """The nearest valid one."""

    @abstractmethod
    def draw(self, choose: Choices, capability: "Capability", threads: int | None, effort: float) -> Sizes:
        """`effort`, at most 1, scales the problem down for slow kernels."""

    @abstractmethod
    def large(self) -> list[Large]: ...

    @abstractmethod
    def fit(self, problem: Any, capability: "Capability") -> Any:
        """A nearby problem that the function takes."""

    def read(self, text: str) -> Any:
        return parse_descriptor(text, self.problem_type)[0]

    def write(self, problem: Any) -> str:
        return format_descriptor(problem)

    def own(self, problem: Any) -> Any:
        """The problem that stands for a listed one; None if the operation has none like it."""
        return problem

    def varied(self, choose: Choices, sizes: Sizes, capability: "Capability") -> Sizes:
        """Drawn sizes, small or large, in one of the forms that the function takes."""
        return sizes

    def flat(self, problem: Any) -> Any:
        """The same sums, in the form that bounds work on. Its tensors differ only by a reshape."""
        return problem

    def undeclared(self, capability: "Capability") -> tuple[str, str] | None:
        """What was left out for want of a declaration, and the declaration that adds it."""
        return None

    def drawn(self, problem: Any) -> Any:
        """The problem that the search uses in place of one that it drew."""
        return problem

    def affordable(self, problem: Any, capability: "Capability") -> Any:
        """The same, where a declaration may have made it too large to check."""
        return problem

    def told(self, problem: Any, name: str) -> Any:
        """The value of a keyword that the problem fixes."""
        return getattr(problem, "x_shape" if name == "input_shape" else name)

    def unfit(self, problem: Any, draft: Draft) -> str | None:
        """Why no kernel can be held to a listed problem."""
        return None

    def simpler(self, problem: Any) -> Iterator[Any]:
        """By steps that no change of a size can make."""
        return iter(())

    def can_cut(self, problem: Any, dimension: str) -> bool:
        """Whether some of this dimension's positions make a problem of their own."""
        return True

    def resized(self, problem: Any, changes: Sizes) -> Any:
        sizes = self.sizes(problem)
        return problem if changes.items() <= sizes.items() else self.problem(sizes | changes)

    def changed(self, case: "Case", dimensions: str, change: Callable[[int], int]) -> "Case":
        sizes = self.sizes(case.problem).items()
        changes = {key: change(value) for key, value in sizes if self._name(key) in dimensions.split()}
        return case.but(problem=self.resized(case.problem, changes))

    def dimension(self, key: str) -> Dimension | None:
        return self.dimensions.get(self._name(key))

    def _name(self, key: str) -> str:
        return key if key in self.dimensions else dimension_of(key)

    def trait(
        self, name: str, passes: str, dimensions: str, change: Callable[[int], int], **more: Any
    ) -> Trait:
        return Trait(name, passes, lambda case: self.changed(case, dimensions, change), **more)

    def traits(self) -> list[Trait]:
        def at_most(name: str, size: Dimension, most: int) -> Trait:
            passes = f"with {size.phrase.format(most)}"
            return self.trait(size.trait or name, passes, name, lambda value: min(value, most), is_size=True)

        sized = [(name, size, size.plain) for name, size in self.dimensions.items() if size.plain]
        names = " ".join(name for name, _, _ in sized)
        filled = self.trait(
            "empty", "when no axis is empty", names, lambda n: n or 1, declaration="empty=False"
        )
        return [filled, *(at_most(*each) for each in sized)]
