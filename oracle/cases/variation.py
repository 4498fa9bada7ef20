"""Further cases on code that a kernel has just compiled, which cost far less than the compilation did."""

from collections import Counter, deque
from dataclasses import dataclass

from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.geometry import work
from .grammar import redrawn

_MOST_CASES = 40  # on one compilation
_CHANGES = ("placement", "layout", "sizes", "options")  # each is free for some compilers, and not for others
_STEP = 16  # compilers specialise on whether a size is 1 or a multiple of this
_CHANGED_PERCENT = 40
_SMALL_WORK = 10**6  # up to which a problem may grow


@dataclass
class _Compiled:
    case: Case
    seconds: float  # left to spend on it
    cases: int = _MOST_CASES


class Variations:
    """Of one function. New data is always free; which other changes are, it learns as it goes."""

    def __init__(self) -> None:
        self._waiting: deque[_Compiled] = deque(maxlen=8)
        self._free, self._paid, self._forms = Counter[str](), Counter[str](), 0
        self._change: str | None = None  # in the case that is running; None if it is no variation

    def draw(self, choose: Choices, capability: Capability) -> Case | None:
        if not self._waiting:
            return None
        case, op = self._waiting[0].case, capability.operation
        # A change that has cost a compilation is tried again, now and then.
        free = [name for name in _CHANGES if 4 * self._paid[name] <= self._free[name] + self._forms // 4]
        self._change = choose.pick(free) if free and choose.chance(_CHANGED_PERCENT) else "data"
        names = [*(each.name for each in op.data.settings), "seed", "calls", "team"]
        if self._change == "sizes":
            sizes = {key: size for key, size in case.sizes.items() if size > 1 and op.geometry.dimension(key)}
            for key in [choose.pick([*sizes])] if sizes else ():
                step = _STEP * choose.between(1, 4)
                other = case.resized({key: sizes[key] + (-step if sizes[key] > step + 1 else _STEP)})
                case = other if work(other.problem) <= max(work(case.problem), _SMALL_WORK) else case
        elif self._change == "options":
            names = [
                each.name for each in op.options if each.name in capability.named - op.tensors.keys()
            ] + names
        elif self._change == "placement":
            names.append("placement")
        elif self._change == "layout":
            names.append(f"{choose.pick([*case.layouts])}.layout")
        return redrawn(choose, case.but(changed=None), capability, names)

    def record(self, case: Case, seconds: float, compiling: float) -> None:
        """After any case of the search, which took `seconds` in all."""
        change, self._change = self._change, None
        if change:
            (self._paid if compiling else self._free)[change] += 1
            own = self._waiting[0]
            own.cases, own.seconds = own.cases - 1, own.seconds - (seconds - compiling)
            if own.cases <= 0 or own.seconds <= 0 or (compiling and change == "data"):
                self._waiting.popleft()
        if compiling and change != "data":
            self._forms += 1
            self._waiting.append(_Compiled(case, compiling / 2))
