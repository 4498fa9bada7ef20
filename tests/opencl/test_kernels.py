"""The kernels against the reference, on whatever device is present."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("kernelgate.optimized.opencl", exc_type=ImportError)

from kernelgate import reference
from kernelgate.optimized import opencl
from kernelgate.optimized.opencl import launch
from kernelgate.optimized.opencl.planner import Limits
from kernelgate.oracle import check_function, make_call
from kernelgate.problems import DTYPES, FLOATS, Axis, Conv, Workload, parse_descriptor

WEIGHTS, BIAS = "conv_backward_weights", "conv_backward_bias"
LAYOUTS = ("channels_first", "channels_last")
PROBLEMS = [
    parse_descriptor(text, Conv)[0]
    for text in [
        "g3mb5ic15oc21ih11kh3ph1iw13kw3pw1",
        "g2mb3ic14oc4ih2kh5ph4iw9kw6pw2",  # fewer rows than the filter has
        "g5mb3ic5oc5ih17kh7ph3iw10kw7pw3",
        "g3mb2ic3oc6ih21kh4sh2dh2ph3iw30kw9sw3dw1pw5",
        "mb3ic3oc5ih12kh2sh5ph-2eh7iw19kw3sw2dw3pw-1ew-2",
        "mb4ic6oc3iw70kw11pw20",
        "mb1ic1oc1ih1kh1iw1kw1",
        "mb2ic2oc2ih2kh2sh9ph5eh5iw2kw2sw9pw5ew5",  # every window lies in padding
    ]
]


def problem_of(text):
    return parse_descriptor(text, Conv)[0]


def check(function, problem, op=WEIGHTS, dtype="f32", layout="channels_first"):
    assert check_function(function, Workload(problem, op, dtype, layout)) is None


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", [WEIGHTS, BIAS])
def test_each_dtype_and_layout(op, dtype, layout):
    for problem in PROBLEMS:
        check(getattr(opencl, op), problem, op, dtype, layout)


@pytest.mark.parametrize(("op", "name"), [(op, name) for op in (WEIGHTS, BIAS) for name in opencl.paths(op)])
def test_each_path(op, name):
    problems = [problem for problem in PROBLEMS if name in opencl.paths_for(op, problem, "f32", "strict")]
    assert problems
    for problem in problems:
        for layout in LAYOUTS:
            check(opencl.paths(op)[name], problem, op, layout=layout)


@pytest.fixture
def pretend(monkeypatch):
    """Plans for other limits, and runs the plan here."""
    launch.prepare.cache_clear()
    yield lambda limits: monkeypatch.setattr(launch, "limits_of", lambda device: limits)
    launch.prepare.cache_clear()


@pytest.mark.parametrize(
    ("text", "dtype", "layout"),
    [
        ("g18mb3ic18oc18ih56kh7ph3", "bf16", "channels_last"),
        ("g7mb2ic7oc7ih28kh13ph6", "f16", "channels_first"),
        ("g3mb2ic3oc3ih56kh31ph15", "f32", "channels_first"),
        ("g6mb2ic24oc24ih56kh3ph1", "f32", "channels_last"),
        ("mb2ic3oc20ih60kh7sh2ph3", "bf16", "channels_first"),
    ],
)
def test_programs_specialised_for_an_h100(pretend, text, dtype, layout):
    pretend(Limits(48 * 1024, 1024, 132))
    check(opencl.paths(WEIGHTS)["specialised"], problem_of(text), dtype=dtype, layout=layout)


@pytest.mark.parametrize("limits", [Limits(1024, 1, 1), Limits(1024, 24, 2)])
def test_tiny_devices(pretend, limits):
    pretend(limits)
    for op in (WEIGHTS, BIAS):
        for problem in PROBLEMS[:2]:
            check(getattr(opencl, op), problem, op)


def test_a_kernel_that_allows_fewer_work_items_is_planned_again(pretend, monkeypatch):
    monkeypatch.setattr(launch, "largest_group", lambda kernel, device: 16)
    sizes, enqueue = [], launch.enqueue
    monkeypatch.setattr(launch, "enqueue", lambda *args: sizes.append(args[3]) or enqueue(*args))
    check(opencl.conv_backward_weights, PROBLEMS[0])
    assert set(sizes) == {16}


@pytest.mark.parametrize("text", ["g2mb1ic2oc2ih40kh31ph15", "mb1ic1oc2ih45kh41ph0iw80kw70pw9"])
def test_large_filters(text):
    check(opencl.conv_backward_weights, problem_of(text))


def test_strides_and_padding_beyond_32_bits():
    x, dy = np.arange(1, 13, dtype="f4").reshape(1, 1, 3, 4), np.ones((1, 1, 2, 4), "f4")
    options = {"stride": (2**33, 1), "padding": ((2**33, 0), (0, 0)), "kernel_size": (2, 1)}
    assert opencl.conv_backward_weights(x, dy, **options).ravel().tolist() == [10, 26]


def products_only(x, dy, problem):
    """The definition with padding left out, rather than multiplied."""
    dw = np.zeros(problem.w_shape)
    rows, columns = problem.axes
    for k, c, r, s in np.ndindex(dw.shape):
        channel = k // (problem.out_channels // problem.groups) * dw.shape[1] + c
        for p, q in np.ndindex(problem.output_size):
            h, w = p * rows.stride - rows.before + r, q * columns.stride - columns.before + s
            if h in rows.visible and w in columns.visible:
                dw[k, c, r, s] += (x[:, channel, h, w] * dy[:, k, p, q]).sum()
    return dw


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("corner", [(0, 0, 0, 0), (2, -1, -1, -1), (1, 2, 0, -1)])
@pytest.mark.parametrize("operand", [0, 1])
@np.errstate(invalid="ignore")
def test_a_non_finite_value_reaches_only_its_own_weights(operand, corner, value):
    problem = Conv(3, 6, 2, (Axis(5, 3, 1, 2, 0), Axis(6, 3, 2, 1, 1)), 2)
    rng = np.random.default_rng(0)
    arrays = [rng.integers(1, 5, shape).astype("f4") for shape in (problem.x_shape, problem.y_shape)]
    arrays[operand][tuple(np.minimum(corner, np.array(arrays[operand].shape) - 1))] = value
    expected = products_only(*arrays, problem)
    assert 0 < np.isfinite(expected).sum() < expected.size
    for name in ("span tails", "row bands", "batch blocks"):
        run = opencl.paths(WEIGHTS)[name]
        result = run(*arrays, kernel_size=3, stride=(1, 2), padding=problem.padding, groups=2)
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_every_16_bit_value_and_tie_is_stored_as_numpy_would(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(DTYPES[dtype])
    with np.errstate(all="ignore"):
        wide = values.astype("f4")
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate(
            [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520]], dtype="f4"
        )
        expected = near.astype(DTYPES[dtype]).astype("f4")
    np.testing.assert_array_equal(opencl.conv_backward_bias(values[None, :, None], out_dtype="f32"), wide)
    stored = opencl.conv_backward_bias(near[None, :, None], out_dtype=dtype)
    np.testing.assert_array_equal(stored.astype("f4"), expected)


def test_partial_sums_stay_in_f32():
    x = np.ones((7, 1, 37, 1), DTYPES["bf16"])  # 259 is no bf16 value
    for name in ("batch blocks", "row bands"):
        assert opencl.paths(WEIGHTS)[name](x, x, kernel_size=1, out_dtype="f32").item() == 259


def test_the_same_input_gives_the_same_bits():
    arrays, options = make_call(Workload(PROBLEMS[0], WEIGHTS, "f32"))
    run = partial(opencl.conv_backward_weights, *arrays, **options)
    assert len({run().tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 130, 1, 1), (600, 2, 3), (2, 3, 4, 5, 6), (1, 2, 90, 101)])
def test_bias_of_any_rank(shape):
    dy = np.random.default_rng(0).integers(-9, 9, shape).astype("f4")
    np.testing.assert_array_equal(opencl.conv_backward_bias(dy), reference.conv_backward_bias(dy))
