"""The search's cases come in numbered blocks, each a function of the seed alone.

Every case comes from one grammar. Hypothesis makes the decisions for a tenth of them, with its leaning
toward small and repeated values. It costs more than checking a case does, so the rest are decided by a
plain generator, at the odds that the grammar states.
"""

import hashlib
from collections.abc import Iterator
from random import Random

from ..cases.capability import Capability
from ..cases.case import Case
from ..cases.choices import Choices
from ..cases.grammar import draw_case
from ..isolation.pace import Pace

BLOCK = 200
_HYPOTHESIS_EVERY = 10


def block_cases(
    seed: int, block: int, positions: range, capability: Capability, dtypes: tuple[str, ...], pace: Pace
) -> Iterator[Case]:
    """Negative blocks are for touring the paths, and leave Hypothesis out."""
    key = int.from_bytes(hashlib.sha256(f"{seed} {capability.op} {block}".encode()).digest()[:8])
    from_hypothesis: list[Case] = []
    for position in positions:
        turn, place = divmod(position + 1, _HYPOTHESIS_EVERY)
        if place == 0 and block >= 0:
            from ..cases.strategies import cases_for, examples  # a run over listed problems never loads it

            strategy = cases_for(capability, dtypes, pace.effort)
            from_hypothesis = from_hypothesis or examples(strategy, key, BLOCK // _HYPOTHESIS_EVERY)
            yield from_hypothesis[turn % len(from_hypothesis)]
        else:
            yield draw_case(Choices(Random(key + position).randrange), capability, dtypes, pace.effort)
