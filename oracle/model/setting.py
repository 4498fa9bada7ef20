"""A setting is one choice in a case, such as a layout. It draws, fits, reads and simplifies itself."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..errors import GateError
from .choices import Choices

if TYPE_CHECKING:
    from .capability import Capability
    from .case import Case

Draft = dict[str, Any]  # a case's settings by name, with its "dtype" and its "problem"


@dataclass(frozen=True)
class Trait:
    """A way in which a case differs from the plainest one. A fault needs those that survive shrinking."""

    name: str
    passes: str  # completes "it passes ..."
    remove: Callable[["Case"], "Case"]
    is_size: bool = False
    declaration: str = ""  # which keeps the gate from drawing it


def resets(name: str, passes: str, setting: str, to: Any, when: Container[Any] = (), **more: Any) -> Trait:
    return Trait(
        name,
        passes,
        lambda case: case.but({setting: to}) if not when or case[setting] in when else case,
        **more,
    )


@dataclass(frozen=True)
class Setting:
    name: str
    default: Any = None
    odds: Mapping[Any, int] = field(default_factory=dict)
    passes: str = ""  # if given, any other value than the default is a trait
    # An "option" reaches `**kwargs`, an "extra" only a parameter of its name; the rest are the gate's own.
    role: Literal["option", "extra", "gate"] = "gate"
    also: Container[Any] | None = ()  # what it may hold besides its odds; None is any text
    draw: Callable[[Choices, Draft, "Capability"], Any] | None = None  # in place of the odds
    fit: Callable[[Any, Draft, "Capability"], Any] | None = None  # to earlier settings and to a declaration
    describe: Callable[[Any], Any] = lambda value: value  # from what a caller or a list gives
    traits: tuple[Trait, ...] = ()
    # Its value in a function that lacks the parameter, where a declaration may give another than the default.
    built_in: Callable[["Capability"], Any] | None = None
    meaning: Callable[[Any], Any] = lambda value: value  # what a function is given for a value
    offer: Callable[["Capability"], Mapping[Any, int]] | None = None  # the odds, where a function sets them
    # An extra that a function may well have for a purpose of its own is taken for the gate's only if its
    # default is the gate's too, or if it is declared.
    is_ambiguous: bool = False
    # From a function's declaration: what was left out for want of one, and the declaration that adds it.
    undeclared: Callable[["Capability"], tuple[str, str] | None] = lambda _: None

    def odds_for(self, capability: "Capability") -> Mapping[Any, int]:
        return self.offer(capability) if self.offer else self.odds

    def read(self, text: str) -> Any:
        is_number = len(text) < 21 and text.isascii() and text.removeprefix("-").isdecimal()
        if self.also is None:
            return text
        if isinstance(self.default, bool):
            if text in ("0", "1"):
                return text == "1"
        elif is_number and (int(text) in self.odds or int(text) in self.also):
            return int(text)
        elif text in self.odds or (not isinstance(self.also, range) and text in self.also):
            return text
        raise GateError(f"the case has {self.name}={text[:40]}, which is no setting; copy it again, whole")

    @property
    def all_traits(self) -> tuple[Trait, ...]:
        return (resets(self.name, self.passes, self.name, self.default),) if self.passes else self.traits


def flag(name: str, percent: int, passes: str, role: Any = "option", **more: Any) -> Setting:
    more.setdefault("describe", bool)
    return Setting(name, False, {False: 100 - percent, True: percent}, passes, role, **more)
