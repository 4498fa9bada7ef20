"""benchdnn's descriptors and options: each descriptor runs over the cross product of the lists in force."""

import re
from dataclasses import replace
from itertools import product
from math import prod

from ..descriptor import parse_descriptor
from ..errors import ProblemError
from ..layers import Conv, Linear, Pool, Problem
from ..limits import MAX_LIST_ENTRIES
from .batch_file import PROGRAM, unquoted, words_with_includes
from .deconvolution import Deconvolutions
from .onednn_terms import Primitive
from .problem_list import Collector, Unsupported, located
from .text import Text, integer

Settings = dict[str, tuple[str, ...]]

_DRIVERS: dict[str, type[Problem]] = {"conv": Conv, "pool": Pool, "ip": Linear}
_OTHER_DRIVERS = re.compile(
    "binary|bnorm|brgemm|concat|deconv|eltwise|gnorm|graph|lnorm|lrn|matmul|prelu|reduction|reorder"
    "|resampling|rnn|shuffle|softmax|sum|zeropad"
)
_NO_EFFECT_ON_THE_PROBLEM = re.compile(
    "wtag|dtag|strides|(global-)?(skip-)?impl|check-ref-impl|allow-(enum-tags-only|unimpl)|cpu-isa-hints"
    "|attr-(scratchpad|deterministic)|mode(-modifier)?|engine|verbose|canonical|fast-ref(-gpu)?|mem-check"
    "|(fix-times|max-ms|repeats)-per-prb|perf-template|cold-cache|ctx-(init|exe)|(memory|stream)-kind"
    "|num-streams|execution-mode|summary|start"
)
_ATTRIBUTES = re.compile(
    "attr-(post-ops|scales|oscale|zero-points|fpmath|acc-mode|rounding-mode|dropout|precomputed-reductions)"
)
_DIRECTIONS = {
    "fwd_b": "forward",
    "fwd_d": "forward",
    "fwd_i": "forward",
    "bwd_d": "backward_data",
    "bwd_w": "backward_weights",
    "bwd_wb": "backward_weights",
}
_DTYPE = r"(?:[sufe][0-9]+|bf16)(?:_e[0-9]m[0-9]|m[0-9])?"
_VALUES = {
    "dir": ("|".join(_DIRECTIONS), "FWD_B, FWD_D, FWD_I, BWD_D, BWD_W or BWD_WB"),
    "dt": (rf"{_DTYPE}(:{_DTYPE}){{0,2}}", "a type such as f32, or src:wei:dst"),
    "cfg": (rf"({_DTYPE}){{1,3}}(_[a-z_]+)?", "a configuration such as f32 or u8s8f32"),
    "bia-dt": (rf"{_DTYPE}|undef", "a type such as f32, or undef"),
    "mb": ("[0-9]{1,19}", "a whole number"),
    "alg": (r"\w+", "an algorithm such as direct or max"),
    "stag": (r"\S+", "a tag such as axb"),
    "tag": (r"\S+", "a tag such as axb"),
}


def read(text: Text, found: Collector) -> None:
    runs = _runs(text)
    deconvolutions = Deconvolutions((source, word) for source, _, word, driver, _ in runs if not driver)
    for source, line, descriptor, driver, settings in runs:
        with located(source.place(line)), found.skipping(descriptor):
            if not driver:
                deconvolutions.refuse(source, descriptor)
            elif driver not in _DRIVERS:
                raise Unsupported(f"benchdnn --{driver}")
            problem, name = parse_descriptor(descriptor, _DRIVERS.get(driver))
            for values in product(*settings.values()):
                chosen = dict(zip(settings, values, strict=True))
                with found.skipping((descriptor, values)):
                    _add(found, problem, name, descriptor, chosen)


def _runs(text: Text) -> list[tuple[Text, int, str, str, Settings]]:
    """Each descriptor with the settings in force. Nothing is multiplied out until the total is known."""
    runs = []
    settings: Settings = {}
    driver, total = "", 0
    for source, line, word in words_with_includes(text):
        if word == PROGRAM:
            driver, settings = "", {}
        elif word == "--reset":
            settings = {}
        elif not word.startswith("-"):
            runs.append((source, line, word, driver, settings))
            total += prod(map(len, settings.values()))
            if total > MAX_LIST_ENTRIES:
                raise ProblemError(
                    f"{source.place(line)}: the options multiply out to more than the limit of "
                    f"{MAX_LIST_ENTRIES:,} problems; shorten their lists, or split the file"
                )
        elif word[2:] in _DRIVERS or _OTHER_DRIVERS.fullmatch(word[2:]):
            driver, settings = word[2:], settings if driver in ("", word[2:]) else {}
        elif not driver or driver in _DRIVERS:
            with located(source.place(line)):
                settings = _with_option(settings, word)
    return runs


def _with_option(settings: Settings, word: str) -> Settings:
    key, equals, value = word.removeprefix("--").partition("=")
    value = unquoted(value)
    if re.fullmatch(r"-v[0-9]+", word) or (equals and _NO_EFFECT_ON_THE_PROBLEM.fullmatch(key)):
        return settings
    if not equals or not (key in _VALUES or key == "match" or _ATTRIBUTES.fullmatch(key)):
        raise ProblemError(f"{word[:80]!r} is no option of benchdnn's conv, pool or ip; write --name=value")
    others = {name: values for name, values in settings.items() if name != key}
    if not value:
        return others
    if key == "match":
        try:
            re.compile(value)
        except (re.error, OverflowError, RecursionError) as error:
            raise ProblemError(f"--match is not a regular expression: {error}") from None
        return others | {key: (value,)}
    # Case matters in tags alone: aBcd is blocked.
    values = tuple(dict.fromkeys((value if key.endswith("tag") else value.lower()).split(",")))
    pattern, remedy = _VALUES.get(key, (".*", ""))
    for entry in values:
        if not re.fullmatch(pattern, entry):
            raise ProblemError(f"--{key} has the value {entry[:40]!r}; use {remedy}")
    return others | {key: values}


def _add(found: Collector, problem: Problem, name: str, descriptor: str, chosen: dict[str, str]) -> None:
    if batch := integer("--mb", chosen.get("mb", "0")):
        problem = replace(problem, batch=batch)
    if "match" in chosen and not re.search(chosen["match"], _reproducer(problem, name, descriptor, chosen)):
        return
    types = re.findall(_DTYPE, chosen.get("dt") or chosen.get("cfg", "")) or [""]
    if len(types) == 2 and not isinstance(problem, Pool):
        raise ProblemError(f"--dt has two types, {':'.join(types)}; give one, or three as src:wei:dst")
    direction = chosen.get("dir", "")
    primitive = Primitive(
        direction=_DIRECTIONS.get(direction, ""),
        bias=direction in ("", "fwd_b", "bwd_wb") or chosen.get("bia-dt", "undef") != "undef",
        src=types[0],
        wei=types[len(types) == 3],
        dst=types[-1],
        tag=chosen.get("tag" if isinstance(problem, Pool) else "stag", ""),
        algorithm="" if isinstance(problem, Linear) else chosen.get("alg", ""),
        attributes=tuple((key[5:], value) for key, value in chosen.items() if key.startswith("attr-")),
    )
    found.add(primitive.workloads(problem, name))


def _reproducer(problem: Problem, name: str, descriptor: str, chosen: dict[str, str]) -> str:
    """The line that --match searches: options, the descriptor in benchdnn's order, and the name."""
    options = [
        f"--{key}={value.upper() if key == 'dir' else value}"
        for key, value in chosen.items()
        if value and key not in ("match", "mb")
    ]
    if isinstance(problem, Linear):
        return " ".join([*options, descriptor])
    letters = "dhw"[-problem.rank :][: 1 if len(set(problem.axes)) == 1 else None]

    def spatial(key: str, values: tuple[int, ...], default: int | None = None) -> str:
        fields = (f"{key}{letter}{value}" for letter, value in zip(letters, values, strict=False))
        return "" if set(values) == {default} else "".join(fields)

    is_conv = isinstance(problem, Conv)
    fields = [
        f"g{problem.groups}" if isinstance(problem, Conv) and re.match(r"[^n]*g", descriptor) else "",
        f"mb{problem.batch}" * (problem.batch != 2),
        f"ic{problem.x_shape[1]}" + spatial("i", problem.input_size),
        f"oc{problem.y_shape[1]}" * is_conv + spatial("o", problem.output_size),
        spatial("k", problem.kernel_size) + spatial("s", problem.stride, 1),
        spatial("p", tuple(axis.before for axis in problem.axes)),
        spatial("d", tuple(dilation - 1 for dilation in problem.dilation), 0),
        descriptor[descriptor.index("n") :] if name else "",
    ]
    return " ".join([*options, "".join(fields)])
