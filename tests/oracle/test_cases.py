import hashlib
import shlex
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, find, given, settings
from hypothesis import strategies as st

from kernelgate import supports
from kernelgate.oracle import Case, GateError, build
from kernelgate.oracle.backends import as_result
from kernelgate.oracle.cases.grammar import draw_case
from kernelgate.oracle.cases.signature import capability_of
from kernelgate.oracle.cases.strategies import cases
from kernelgate.oracle.model.call import most_terms
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.choices import Choices
from kernelgate.oracle.model.layouts import LAYOUTS, lay_out, repeat_as
from kernelgate.oracle.model.operation import OPERATIONS
from kernelgate.problems import PRIMITIVES, ProblemError

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def drawn(capability, count, effort=1.0):
    return [
        draw_case(Choices(Random(seed).randrange), capability, capability.dtypes, effort)
        for seed in range(count)
    ]


def test_every_primitive_is_registered():
    assert list(OPERATIONS) == list(PRIMITIVES)


@pytest.mark.parametrize("op", OPERATIONS)
def test_text_round_trips_and_needs_no_quoting(op):
    capability = Capability.complete(op)
    for case in drawn(capability, 150):
        assert Case.parse(str(case)) == case == capability.conform(case)
        assert shlex.quote(str(case)) == str(case)


def test_any_path_name_stays_one_safe_word():
    case = Case.parse("kg1:linear:f32:mb1ic1oc1:path=a%20b%3A%24%28x%29/c")
    assert case["path"] == "a b:$(x)/c"
    assert shlex.quote(str(case)) == str(case)


@settings(seeded, max_examples=200)
@given(
    st.sampled_from(["", "kg1:", "kg1:conv:f32:", "kg1:conv:f32:ic1oc1iw3kw1:seed="]), st.text(max_size=20)
)
def test_any_text_gives_a_case_or_a_clear_error(start, rest):
    try:
        case = Case.parse(start + rest)
    except (GateError, ProblemError):
        return
    assert Case.parse(str(case)) == case


def test_a_case_too_large_to_build_is_refused():
    with pytest.raises(GateError, match="smaller batch"):
        Case.parse("kg1:linear:f32:mb1000000ic1000000oc1")


# These digests are part of the format: if one changes, stored cases no longer mean what they did.
@pytest.mark.parametrize(
    ("text", "digest"),
    [
        ("kg1:conv:f32:mb2ic3oc4_iw9kw3:bias=same:multiply=full", "be015046cf0d"),
        ("kg1:conv:bf16:mb2ic3oc4_iw9kw3:data=random:seed=7:special=mixed:special_in=w", "284c3f76abef"),
        ("kg1:linear:f16:mb3ic40oc5:data=range:seed=3:add=per_channel", "d3bcb8f6c1bf"),
        ("kg1:linear:f32:mb3ic40oc5:data=subnormal:seed=4", "288c8b6f951a"),
        ("kg1:conv_int8:s8:mb1ic5oc3_iw6kw2:data=random:bias=same:scale=per_channel", "d52d57f022d0"),
        ("kg1:max_pool_backward:f16:mb1ic2_iw8kw3sw2:data=small:indices=1", "ee9e3ec7638f"),
    ],
)
def test_a_case_always_builds_the_same_bits(text, digest):
    arrays = Case.parse(text).call().arrays
    assert (
        hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()[:12] == digest
    )


@pytest.mark.parametrize("op", ["conv", "conv_backward_weights", "conv_backward_bias", "avg_pool", "linear"])
def test_exact_data_fits_the_accumulator_in_any_order(op):
    exact = [
        c for c in drawn(Capability.complete(op), 120, 0.1) if c.call().nature == "exact" and not c["special"]
    ]
    assert len(exact) > 40
    for case in exact:
        call = case.call()
        units = {name: np.abs(array.astype(np.float64)) for name, array in call.arrays.items()}
        peak = {name: array.max(initial=0) for name, array in units.items()}
        terms = most_terms(case.operation.terms(case.problem), case["thin"])
        total = terms * np.prod([peak[name] for name in case.operation.factors])
        total = (total + peak.get("bias", 0)) * max(peak.get("multiply", 1), 1) + peak.get("add", 0)
        assert total <= 2**24 * call.quantum, str(case)
        assert all(np.isfinite(array).all() for array in units.values())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_changes_strides_and_no_value(layout):
    values = repeat_as(layout, np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5))
    view = lay_out(layout, values)
    assert np.array_equal(view, values)
    assert (view.strides == values.strides) == (layout == "first")


def test_the_grammar_reaches_each_class_of_fault():
    seen = Counter()
    for case in drawn(Capability.complete("conv"), 1500):
        problem, axes = case.problem, case.problem.axes
        reached = {
            "negative padding": any(min(a.before, a.after) < 0 for a in axes),
            "padding past the kernel": any(a.before >= a.extent for a in axes),
            "kernel past the input": any(a.extent > a.size for a in axes),
            "stride past the kernel": any(a.stride > a.extent for a in axes),
            "empty": 0 in problem.x_shape + problem.y_shape,
            "tail of 64": problem.w_shape[1] in (63, 65),
            "long sum": case.operation.terms(problem) > 4096,
            "batch equals threads": problem.batch == case["threads"] == 27,
            "depthwise": problem.groups == problem.in_channels > 16,
            f"threads {case['threads']}": True,
            f"layout {case.layouts['x']}": True,
        }
        seen.update(name for name, is_reached in reached.items() if is_reached)
        seen.update(dict.fromkeys(reached, 0))
    assert min(seen.values()) > 0, seen
    assert {f"threads {count}" for count in (1, 2, 3, 7, 27, 28, 64)} <= seen.keys()
    assert {f"layout {layout}" for layout in LAYOUTS} <= seen.keys()


def test_a_declaration_narrows_every_case():
    @supports(
        rank=2, dtypes=["bf16"], layout="channels_last", padding="symmetric", multiple_of={"channels": 8}
    )
    def conv(x, w, stride, padding): ...

    capability = capability_of("conv", conv)
    for case in drawn(capability, 200):
        problem = case.problem
        assert (problem.rank, case.dtype, problem.groups, problem.dilation) == (2, "bf16", 1, (1, 1))
        assert problem.in_channels % 8 == problem.out_channels % 8 == 0
        assert all(before == after >= 0 for before, after in problem.padding)
        assert case.layouts == {"w": "last", "x": "last"}
    assert capability.keywords(case.call()).keys() == {"stride", "padding"}


@pytest.mark.parametrize(
    ("declaration", "complaint"),
    [
        ({"ranks": 2}, "no keyword 'ranks'"),
        ({"layout": "nhwc"}, "channels_last"),
        ({"contract": "sloppy"}, "not a contract"),
        ({"multiple_of": 8}, "a mapping"),
        ({"dtypes": ["f64"]}, "dtypes"),
        ({"align": [16, 64]}, "align is .16, 64.; give one of"),
        ({"device": "cuda"}, 'add arrays="torch"'),
    ],
)
def test_a_bad_declaration_names_the_remedy(declaration, complaint):
    with pytest.raises(GateError, match=complaint):
        capability_of("linear", supports(**declaration)(lambda x, w: None))


def test_the_strategy_shrinks():
    smallest = find(cases("linear"), lambda case: case["bias"] is not None, settings=seeded)
    assert (smallest.problem.x_shape, smallest.dtype, {*smallest.layouts.values()}) == (
        (1, 1),
        "f32",
        {"first"},
    )


@pytest.mark.parametrize("op", OPERATIONS)
def test_the_definition_passes_its_own_gate(op):
    definition = OPERATIONS[op].definition
    for case in drawn(capability_of(op, definition), 60, 0.1):
        trial = build(case)
        result = as_result(definition, definition(*trial.arrays, **trial.options), trial.call.result_dtype)
        assert trial.judge(result) is None, str(case)
