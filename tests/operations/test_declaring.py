"""What an author is told when a description does not hold together."""

import re
import subprocess
import sys

import numpy as np
import pytest

import kernelgate
from kernelgate import Input, operation
from kernelgate.oracle import GateError
from kernelgate.oracle.cases.signature import capability_of

HERE = r"test_declaring\.py, line \d+: "
X = np.ones((3, 4), np.float32)


@pytest.mark.parametrize(
    ("signature", "more", "says"),
    [
        ("n", {}, "an arrow"),
        ("n (a -> n", {}, "cannot read"),
        ("n ... -> n", {}, "only leading axes"),
        ("n, n, n -> n", {}, "a parameter for each input"),
        ("x, x -> x", {}, "x names both an input and an axis"),
        ("n -> n", {}, 'options={"scale"'),
        ("n, n -> m", {}, "no input has the axis m"),
        ("n, n -> n", {"sizes": {"n": 0.5}}, "a rising range"),
        ("n, n -> n", {"independent": "m"}, "no axis m"),
        ("n, n -> n", {"inputs": {"y": "positive"}}, "the inputs are x, scale"),
        ("n, n -> n", {"inputs": {"x": Input(between=(1, 0))}}, "the least value"),
        ("n -> n", {"options": {"scale": 2}}, "a list of values"),
        ("n -> n", {"options": {"scale": [object()]}}, "a case's text cannot hold"),
        ("n, n -> n", {"options": {"eps": [1]}}, "the reference does not take"),
    ],
)
def test_a_bad_description_names_its_line_and_the_remedy(signature, more, says):
    with pytest.raises(GateError, match=f"{HERE}times: .*{re.escape(says)}"):
        operation(signature, name="times", **more)(lambda x, scale: x * scale)


@pytest.mark.parametrize(
    ("reference", "says"),
    [
        (lambda x: x.T, r"the shape \(3, 4\), but the signature's \"m n\" is \(4, 3\)"),
        (lambda x: (x, x), "returns 2 arrays, but the signature has 1"),
        (lambda x: None, "return an array"),
        (lambda x: x @ x, r"raises ValueError in .*test_declaring\.py, line \d+"),
        (lambda x: x[:, :3], r"at m=3,n=4, the reference returns the shape \(3, 3\)"),
    ],
)
def test_a_reference_that_disagrees_with_its_signature_is_refused(reference, says):
    op = operation("m n -> m n", name="same")(reference)
    with pytest.raises(GateError, match=f"{HERE}same: .*{says}"):
        kernelgate.assert_correct(X, op, X)


@pytest.mark.parametrize(
    ("declared", "says"),
    [
        ({"depth": 3}, "no keyword 'depth'"),
        ({"n": "wide"}, "a rising range"),
        ({"multiple_of": {"k": 2}}, "(m, n)"),
    ],
)
def test_a_kernel_can_narrow_only_what_the_operation_has(declared, says):
    op = operation("m n -> m n", name="same")(lambda x: x)
    with pytest.raises(GateError, match=re.escape(says)):
        capability_of(op, kernelgate.supports(**declared)(lambda x: x))


def test_only_torch_has_a_backward():
    with pytest.raises(GateError, match="write it in torch"):
        _ = operation("n -> n", name="wave")(lambda x: np.sin(x)).backward


def test_implements_needs_an_operation():
    with pytest.raises(GateError, match=r"decorated with @kernelgate\.operation"):
        kernelgate.implements(np.sin)


def test_declaring_loads_little():
    program = (
        "import sys, kernelgate\n"
        "op = kernelgate.operation('n -> n', name='same')(lambda x: kernelgate.stored(x))\n"
        "kernelgate.implements(op)(kernelgate.supports(n=3)(lambda x: x))\n"
        "print([name for name in sys.modules if any(part in name for part in "
        "('hypothesis', 'torch', 'scipy', 'ml_dtypes', 'cloudpickle', 'oracle.bounds', 'oracle.search'))])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
