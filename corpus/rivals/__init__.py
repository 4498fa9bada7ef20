"""Our models of other checkers' rules. None of them runs the other project's code."""

from .benchdnn import Benchdnn
from .rule import Rule
from .tolerances import AllClose, AssertClose, Ggml, MIOpen
from .tosa import Tosa

RIVALS: list[Rule] = [AssertClose(), AllClose(), Benchdnn(), Tosa(), MIOpen(), Ggml()]

__all__ = ["RIVALS", "Rule"]
