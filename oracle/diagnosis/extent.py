"""The extent of a fault: where its errors lie, and which cases beside it pass."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from random import Random
from typing import Any

import numpy as np

from ...problems import Array
from ..errors import GateError
from ..model.capability import Capability
from ..model.case import Case
from ..model.geometry import work
from .examiner import Failure, Passed, Result
from .location import wrong_positions

Pattern = dict[str, int]  # such as {"output channels: only the last": 3, "all 0": 1, "axes": 2}

_VALUES: dict[str, Callable[[Array], Array]] = {
    "all 0": lambda values: values == 0,
    "all NaN": np.isnan,
    "all finite": np.isfinite,
}
_MARK = re.compile(r"(SIG)[A-Z]+|(input) \w+$")  # of a crash or a stray write: its signal, or its operand
_RIGHT = "right output"
_NEAR, _NEAR_OPTION, _MIXED = 17, 4, 24
_FAR = (
    31,
    32,
    33,
    47,
    48,
    63,
    64,
    65,
    96,
    100,
    127,
    128,
    129,
    200,
    255,
    256,
    257,
    512,
    1000,
    1024,
    2049,
    4096,
)
_MOST_WORK, _SURVEY_SECONDS = 10**6, 4.0
_WHOLE_RANGE, _TILED = 161, (256, 1024)
_MOST_IN_SPAN = 1000
_LEADING_AXES = 2  # these mean the same in a result of any rank


def measure(failure: Failure) -> Pattern:
    if failure.wrong is None:
        mark = _MARK.search(failure.message.partition("\n")[0])
        return {mark[0]: 1} if mark else {}
    facts = {"axes": failure.wrong.ndim}
    for name, size, hit in zip(
        failure.axis_names, failure.wrong.shape, wrong_positions(failure.wrong), strict=True
    ):
        ends = {
            "only the first": hit[-1] + 1,
            "only the last": size - hit[0],
            "not the first": hit[0],
            "not the last": size - 1 - hit[-1],
        }
        facts |= {f"{name}: {end}": count for end, count in ends.items()}
    for number, output in enumerate(failure.judge.call.outputs if failure.judge else ()):
        facts[f"{_RIGHT}: {output.name}"] = int(number not in failure.outputs)
    values = failure.values[failure.wrong].astype(np.float32)
    return facts | {name: int(test(values).all()) for name, test in _VALUES.items()}


def broken(pattern: Pattern | None, failure: Failure, *, is_plain: bool) -> Pattern:
    """The facts that these errors do not keep to. Only in a plain case do their values say anything."""
    if not pattern:
        return {}
    facts, case = measure(failure), failure.case
    if failure.wrong is None:  # an overrun may be fatal or not, so only marks of one sort are compared
        return {mark: 1 for mark in pattern for own in facts if own != mark and own[:3] == mark[:3]}
    is_tame = not case["special"] and case["data"] in case.operation.data.plain and case.dtype != "f16"
    names = failure.axis_names
    judged = {
        _RIGHT,
        *names[: None if facts["axes"] == pattern.get("axes") else _LEADING_AXES],
        *(_VALUES if is_plain else ["all finite"] * is_tame),
    }
    wrong = {
        fact: count
        for fact, count in pattern.items()
        if fact.partition(":")[0] in judged
        and fact in facts
        and (facts[fact] > count if ": only" in fact else facts[fact] < count)
    }
    return wrong and wrong | {"axes": pattern.get("axes", 0)}


def kept(pattern: Pattern, failure: Failure, *, is_plain: bool) -> Pattern:
    lost = broken(pattern, failure, is_plain=is_plain).keys() - {"axes"}
    return {fact: count for fact, count in pattern.items() if fact not in lost}


def survey(
    failure: Failure, capability: Capability, run: Callable[[Case], Result | None], *, is_recorded: bool
) -> tuple[Pattern, dict[str, str]]:
    """The facts that hold of the failures around a shrunk case; and the values that, changed alone, pass.

    If the fault `is_recorded` now, every such failure is its own. Otherwise newer faults may lie among them.
    """
    pattern = {fact: count for fact, count in measure(failure).items() if count}
    passes, lengths, deadline = defaultdict(list), defaultdict(set), time.time() + _SURVEY_SECONDS
    for key, value, case in _around(failure.case, capability, is_recorded):
        result = run(case) if time.time() < deadline else None
        if key and isinstance(result, Passed):
            passes[key].append(value)
        if failure.wrong is None and isinstance(result, Failure):
            pattern = kept(pattern, result, is_plain=True)
        elif (
            pattern
            and isinstance(result, Failure)
            and result.wrong is not None
            and (is_recorded or _has_its_edges(result, failure))
        ):
            pattern = kept(pattern, result, is_plain=True)
            for name, size in zip(result.axis_names, result.wrong.shape, strict=True):
                lengths[name].add(size)
    # A fact that no longer axis has put to the test says nothing.
    tested = {
        fact: count
        for fact, count in pattern.items()
        if ":" not in fact
        or fact.startswith(_RIGHT)
        or max(lengths[fact.partition(":")[0]], default=0) > count + 2
    }
    return tested, {key: _spans(values) for key, values in passes.items()}


def _has_its_edges(other: Failure, failure: Failure) -> bool:
    """On each axis where the failure spares an end, the other spares the same, within one of its limits."""
    own, others = measure(failure), measure(other)
    lost = broken(own, other, is_plain=False)
    for name in failure.axis_names:
        for end, opposite in (("first", "last"), ("last", "first")):
            spared, confined, reaches = (
                f"{name}: {fact}"
                for fact in (f"not the {end}", f"only the {opposite}", f"not the {opposite}")
            )
            if own[spared] and (
                {spared, confined} <= lost.keys() or bool(own[reaches]) != bool(others[reaches])
            ):
                return False
    return True


def _around(case: Case, capability: Capability, is_recorded: bool) -> Iterator[tuple[str, Any, Case]]:
    """Other values of its settings, then of its sizes: the nearest first, in case the time runs out."""
    op, random = case.operation, Random(0)
    changes: list[tuple[int, str, Any, Case]] = [
        (0, "dtype", dtype, case.but(dtype=dtype)) for dtype in capability.dtypes
    ]
    for name in (name for name, _ in case.settings if op.settings[name].all_traits and is_recorded):
        others = (each for each in op.settings[name].odds if isinstance(each, str))
        changes += [(0, name, each, case.but({name: each})) for each in others]
    sizes = {key: (value, size) for key, value in case.sizes.items() if (size := op.geometry.dimension(key))}
    for key, (value, size) in sizes.items():
        reach, far = (_NEAR, _FAR * is_recorded) if size.plain else (_NEAR_OPTION, ())
        values = {*range(max(size.least, value - 2 * reach), value + reach + 1), *far}
        if (
            size.plain and value > size.plain and is_recorded
        ):  # the fault needs this size, so each value counts
            values |= {*range(1, _WHOLE_RANGE), *(start + step for start in _TILED for step in range(_NEAR))}
        changes += [(abs(each - value), key, each, case.resized({key: each})) for each in values]
    for number in range(_MIXED * is_recorded):
        steps = {
            key: random.choice((0, 0, 1, 2, 3, 8 * bool(size.plain))) for key, (_, size) in sizes.items()
        }
        changes.append((number, "", 0, case.resized({key: sizes[key][0] + steps[key] for key in sizes})))
    seen = {case}
    for _, key, each, other in sorted(changes, key=lambda each: each[:2]):
        other = capability.conform(other)
        if other not in seen and work(other.problem) < max(_MOST_WORK, 2 * work(case.problem)):
            seen.add(other)
            yield key, each, other


def _spans(values: list[Any]) -> str:
    if isinstance(values[0], str):
        return " ".join(values)
    runs = (
        [value for _, value in run]
        for _, run in groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0])
    )
    return " ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def passing_cases(case: Case, passes: dict[str, str]) -> Iterator[Case]:
    """They are not yet fitted to a function."""
    for key, text in passes.items():
        for word in text.split():
            span = re.fullmatch(r"(\d{1,7})(?:-(\d{1,7}))?", word)
            if key == "dtype" and word in case.operation.dtypes:
                yield case.but(dtype=word)
            elif key in case.operation.settings:
                yield case.but({key: case.operation.settings[key].read(word)})
            elif (
                key in case.sizes
                and span
                and len(values := range(int(span[1]), int(span[2] or span[1]) + 1)) < _MOST_IN_SPAN
            ):
                yield from (case.resized({key: value}) for value in values)
            else:
                raise GateError(f"passes has {word[:40]!r} for {key[:40]!r}, which this case cannot take")
