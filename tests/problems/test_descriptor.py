import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.problems import Axis, Conv, Linear, Pool, ProblemError, format_descriptor, parse_descriptor

SEEDED = settings(max_examples=400, deadline=None, derandomize=True)


@st.composite
def axes(draw, ceil_mode):
    kernel, stride, dilation = (draw(st.integers(1, 5)) for _ in range(3))
    size, before = draw(st.integers(0, 12)), draw(st.integers(-3, 6))
    if ceil_mode:  # the first window must start before the input ends
        size = max(size, 1 - before)
    least = (kernel - 1) * dilation + 1 - size - before
    return Axis(size, kernel, stride, before, least + draw(st.integers(0, 7)), dilation, ceil_mode)


@st.composite
def problems(draw):
    kind, ceil_mode = draw(st.sampled_from([(Conv, False), (Pool, False), (Pool, True), (Linear, False)]))
    batch, inputs, outputs = (draw(st.integers(0, 70)) for _ in range(3))
    if kind is Linear:
        return Linear(batch, inputs, outputs)
    window, groups = tuple(draw(st.lists(axes(ceil_mode), min_size=1, max_size=3))), draw(st.integers(1, 4))
    if kind is Pool:
        return Pool(batch, inputs, window)
    return Conv(batch, inputs * groups, outputs * groups, window, groups)


@SEEDED
@given(problems())
def test_text_round_trips(problem):
    assert parse_descriptor(format_descriptor(problem)) == (problem, "")


FIELDS = st.tuples(
    st.sampled_from(["g", "mb", "ic", "oc", "ceil", *(key + axis for key in "iokspde" for axis in "dhw")]),
    st.integers(-2, 9) | st.integers(0, 10**20),
)


@SEEDED
@given(st.text() | st.lists(FIELDS, max_size=8).map(lambda f: "ic4ih9kh3" + "".join(f"{k}{v}" for k, v in f)))
def test_any_text_gives_a_problem_or_a_clear_error(text):
    try:
        problem, _ = parse_descriptor(text)
    except ProblemError:
        return
    assert parse_descriptor(format_descriptor(problem))[0] == problem


@pytest.mark.parametrize(
    ("text", "x_shape", "y_shape", "padding"),
    [
        ("ic16ih7oc16oh7kh5ph2", (2, 16, 7, 7), (2, 16, 7, 7), (2, 2)),
        ("ic3ih224oc64oh112kh7sh2", (2, 3, 224, 224), (2, 64, 112, 112), (2, 3)),
        # benchdnn's trailing pad here is -1; 0 leaves the same last input unread.
        ("ic8ih56oc8oh28kh1sh2", (2, 8, 56, 56), (2, 8, 28, 28), (0, 0)),
        ("g4ic4iw10oc4kw3dw1", (2, 4, 10), (2, 4, 6), (0, 0)),
        ("mb1ic1iw10oc1ow4kw3", (1, 1, 10), (1, 1, 4), (-2, -2)),
        ("ic1oc1id4kd2pd1", (2, 1, 4, 4, 4), (2, 1, 5, 5, 5), (1, 1)),
        ("ic5_iw11ow1_kw11sw11_iw15kw15", (2, 5, 15), (2, 5, 1), (0, 0)),
        ("ic1ceil1iw4kw3sw2pw1", (2, 1, 4), (2, 1, 3), (1, 1)),
    ],
)
def test_worked_descriptors(text, x_shape, y_shape, padding):
    problem, _ = parse_descriptor(text)
    assert (problem.x_shape, problem.y_shape, set(problem.padding)) == (x_shape, y_shape, {padding})


def test_an_inner_product_flattens_its_image_and_keeps_its_name():
    assert parse_descriptor('mb4ic8ih3oc5n"net:fc*2"') == (Linear(4, 72, 5), "net:fc*2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ic3ih7oc4kh3kw1", "iw is missing"),
        ("_ic3oc4", "cannot read '_ic3oc4'"),
        ("ic3__oc4", "cannot read '_oc4'"),
        ("ic3ocih7", "cannot read 'ocih7'"),
        ("ic-3oc4", "ic is -3"),
        ("ih7oc4kh3", "ic is missing"),
        ("ic3ih7oc4kh3sh0", "sh is 0"),
        ("g0ic3ih7oc4kh3", "groups is 0"),
        ("g2ic3ih7oc4kh3", "does not divide the 3 input channels"),
        ("ic3ih2oc4kh5", "output would be empty"),
        ("ic3oc4id4kd1ih4kh1", "both a height and a width"),
        ("ic3ih7oc4kh3ceil1", "ceil is not a key of a conv"),
    ],
)
def test_a_bad_descriptor_names_the_cause(text, message):
    with pytest.raises(ProblemError, match=message):
        parse_descriptor(text)
