"""The rivals on each fault's witness, with their own data."""

import numpy as np

from ..comparison import Verdict
from ..rivals.rule import DRAWS
from .faults import FAULTS
from .kernels import RIGHT_KERNELS
from .rivals import RIVALS

_CONTROLS = 3


def controls(fault: str) -> list[str]:
    """The right kernels that also run this fault's call. They take turns."""
    names, first = list(RIGHT_KERNELS), list(FAULTS).index(fault)
    return [names[(first + step * _CONTROLS) % len(names)] for step in range(_CONTROLS)]


@np.errstate(all="ignore")
def ask_rivals(name: str, seed: int, draws: int = DRAWS) -> list[Verdict]:
    """Each rule's verdict on the fault and on three right kernels. One failed draw rejects a kernel."""
    fault, verdicts = FAULTS[name], []
    kernels = {name: fault.kernel} | {right: RIGHT_KERNELS[right] for right in controls(name)}
    for rule in RIVALS:
        rng = np.random.default_rng(seed)
        standing = {label: kernel() for label, kernel in kernels.items()}
        for _ in range(draws):
            sample = rule.sample(fault, rng)
            standing = {label: kernel for label, kernel in standing.items() if rule.passes(kernel, sample)}
        verdicts += [Verdict(rule.name, name, label, label not in standing) for label in kernels]
    return verdicts
