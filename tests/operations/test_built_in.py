"""The built-in operations that have a signature."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest

import kernelgate
from corpus.transformers import FAULTS, OPERATIONS, RIGHT_KERNELS
from kernelgate import assert_correct, reference
from kernelgate.oracle import build
from kernelgate.oracle.cases.grammar import draw_case
from kernelgate.oracle.cases.kernels import kernels_of
from kernelgate.oracle.cases.signature import capability_of
from kernelgate.oracle.model.choices import Choices
from kernelgate.oracle.model.registry import DEFERRED
from kernelgate.oracle.operations.attention_hints import explain


def verdict(kernel, case):
    trial = build(case)
    return trial.judge(getattr(kernel(), trial.call.operation.name)(*trial.arrays, **trial.options))


def test_the_corpus_covers_each():
    assert {*DEFERRED} == {*OPERATIONS}


def test_a_backend_without_them_does_not_load_them():
    program = (
        "import sys, kernelgate.oracle.search.run, kernelgate.optimized as backend;"
        "from kernelgate.oracle.cases.kernels import kernels_of;"
        "from kernelgate.oracle.model.registry import DEFERRED;"
        "assert kernels_of(backend) and not sys.modules.keys() & DEFERRED.values()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("op", OPERATIONS)
def test_right_kernels_pass(op):
    capability = capability_of(op, getattr(RIGHT_KERNELS["flash"](), op))
    for seed, kernel in enumerate(RIGHT_KERNELS.values()):
        case = draw_case(Choices(Random(seed).randrange), capability, capability.dtypes)
        assert verdict(kernel, case) is None, case


@pytest.mark.parametrize("data", ["flat", "peaked"])
def test_each_probe_shows_one_lost_key_of_many(data):
    case = f"kg1:attention:bf16:batch=1,heads=1,group=1,queries=16,d=16,keys=1537,dv=16:data={data}"
    assert verdict(RIGHT_KERNELS["flash"], case) is None
    assert verdict(FAULTS["lone_last_key_lost"].kernel, case) is not None


@pytest.mark.parametrize(
    ("fault", "settings", "hint"),
    [
        ("lone_last_key_lost", "keys=1537,dv=16:data=flat", "ignored key 1536 of 1537"),
        ("causal_always_bottom_right", "keys=9,dv=16:causal=True", "aligned bottom-right"),
        ("groups_interleaved", "keys=9,dv=16", "h % (KV heads)"),
    ],
)
def test_a_wrong_attention_is_explained(fault, settings, hint):
    trial = build(f"kg1:attention:f32:batch=1,heads=2,group=2,queries=4,d=8,{settings}")
    got = FAULTS[fault].kernel().attention(*trial.arrays, **trial.options)
    wrong = np.abs(got - reference.attention(*trial.arrays, **trial.options)) > 1e-5
    assert hint in explain(trial.call, got, wrong)


@pytest.mark.parametrize(
    "case",
    [
        "kg1:softmax_backward:f32:axis0=32,axis1=1,axis2=2,width=194:x.values=x32:seed=10398",
        "kg1:rms_norm_backward:f32:axis0=146,axis1=3,width=3:eps=1e-06:dy.values=rows:special=lowest_block"
        ":special_in=dy:seed=1491",
    ],
)
def test_a_distributed_factor_may_underflow_or_overflow(case):
    assert verdict(RIGHT_KERNELS["two_pass"], case) is None


def test_saved_results_go_to_a_kernel_that_names_them():
    def layer_norm_backward(dy, x, w, *, eps, mean, rstd):
        assert mean.shape == rstd.shape == (3,)
        unit, g = (x - mean[:, None]) * rstd[:, None], dy * w
        dx = (g - g.mean(-1, keepdims=True) - unit * (g * unit).mean(-1, keepdims=True)) * rstd[:, None]
        return dx, (dy * unit).sum(0), dy.sum(0)

    trial = build("kg1:layer_norm_backward:f32:axis0=3,width=40:eps=0.001:mean=1:rstd=1")
    assert trial.judge(layer_norm_backward(*trial.arrays, **trial.options)) is None


def test_assert_correct_takes_the_name():
    x = np.random.default_rng(0).standard_normal((4, 50), np.float32)
    y = reference.softmax(x).astype(np.float32)
    assert_correct(y, "softmax", x)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_correct(y * np.float32(1.001), "softmax", x)


def test_verify_checks_a_function_by_its_name(tmp_path):
    file = tmp_path / "kernel.py"
    file.write_text(
        "import numpy as np\n"
        "def softmax(x):\n"
        "    e = np.exp(x.astype(np.float32))\n"
        "    return (e / e.sum(-1, keepdims=True)).astype(x.dtype)\n"
    )
    report = kernelgate.verify(file, seed=0, cases=200, jobs=1, saved=None, max_findings=1, shrink=False)
    assert [str(finding.case).split(":")[1] for finding in report.findings] == ["softmax"]


def test_the_reference_of_a_users_operation_is_no_kernel():
    def softmax(x):
        return np.exp(x)

    class Backend:
        own = kernelgate.operation("n -> n")(softmax)

    backend = Backend()
    backend.softmax = softmax
    assert kernels_of(backend) == {}
