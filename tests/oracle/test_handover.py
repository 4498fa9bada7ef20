"""What a kernel does to its operands is seen, also on a device; and so is what it returns beside `out`."""

from contextlib import closing
from pathlib import Path

import pytest

from kernelgate.oracle import Case, replay
from kernelgate.oracle.diagnosis.examiner import Examiner, Failure, Passed
from kernelgate.oracle.isolation.sandbox import Sandbox, Source

# The number of outputs chooses the fault, so that torch loads only once.
ON_A_DEVICE = """\
import kernelgate

@kernelgate.supports(dtypes=["f32"], arrays="torch", device="cpu:0")
def linear(x, w, out):
    out.copy_(x @ w.T)
    if len(w) == 2: x.zero_()
    if len(w) == 3: out.as_strided((out.numel() + 1,), (1,))[-1] = 0
    if len(w) == 4: w.as_strided((1,), (1,), w.storage_offset() - 1).zero_()
    return out
"""


def test_writes_on_a_device_are_seen():
    pytest.importorskip("torch")
    Path("mine.py").write_text(ON_A_DEVICE)
    with closing(Sandbox(Source.of("mine.py"))) as sandbox:
        examine = Examiner(sandbox, {})
        right, *wrong = (
            examine(Case.parse(f"kg1:linear:f32:mb2ic3oc{k}:out=1:placement=end")) for k in range(1, 5)
        )
    assert isinstance(right, Passed)
    assert [isinstance(each, Failure) and each.message for each in wrong] == [
        "the kernel wrote to its input x",
        "the kernel wrote up to 4 bytes past the end of out",
        "the kernel wrote up to 4 bytes before the start of its input w",
    ]


@pytest.mark.parametrize(
    ("declaration", "remedy"),
    [({"device": "cuda"}, 'add arrays="torch"'), ({"align": [16, 64]}, "give one of")],
)
def test_a_handover_that_cannot_be_made_is_a_usage_error(run, kernel, declaration, remedy):
    result = run(f"verify {kernel(**declaration)} --cases 5 --jobs 1")
    assert (result.exit_code, remedy in result.output) == (2, True)


@pytest.mark.parametrize(
    ("returned", "passes"), [("out", True), ("y", True), ("None", True), ("0 * y", False)]
)
def test_what_is_returned_beside_out_must_be_right(kernel, returned, passes):
    kernel(f"if out is not None: out[...] = y; return {returned}", "out=None")
    result, _ = replay("kg1:linear:f32:mb2ic3oc5:out=1", "mine.py")
    assert isinstance(result, Passed) if passes else "not what is returned" in result.message


def test_bench_takes_a_function_that_requires_out(run, kernel):
    kernel("out[...] = y; return out", "*, out")
    result = run("bench mine.py --shapes mb3ic5oc7 --peers none --passes 0 --threads 1")
    assert (result.exit_code, "1 row" in result.output, "does not take" in result.output) == (0, True, False)


def test_a_kernel_may_not_reshape_its_operand(first, kernel):
    finding = first(kernel("if w.flags.c_contiguous: w.resize(c, k)"))
    assert "changed the shape or strides of its input w" in finding.message
