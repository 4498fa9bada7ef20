"""Streams, the allocator and faults of a device, on a copying device that is given a GPU's habits."""

from contextlib import closing
from pathlib import Path

import pytest

from kernelgate.oracle import Case, GateError, replay
from kernelgate.oracle.devices.torch_device import Share, TorchDevice
from kernelgate.oracle.diagnosis.examiner import Examiner, Passed, Skipped
from kernelgate.oracle.isolation.sandbox import Sandbox, Source

torch = pytest.importorskip("torch")

# The number of outputs chooses the fault, so that torch loads only twice.
KERNEL = """\
import torch, kernelgate

pending, is_broken = [], False

def synchronize(device=None):
    if is_broken:
        raise RuntimeError("an illegal memory access was encountered")
    while pending:
        pending.pop()()

torch.cpu.synchronize = synchronize

@kernelgate.supports(dtypes=["f32"], arrays="torch", device="cpu:0")
def linear(x, w, out=None):
    global is_broken
    y, right, fault = x.new_empty(len(x), len(w)), x @ w.T, len(w)
    if fault == 2:
        pending.append(lambda: y.copy_(right))
        return y
    if fault == 3:
        y[:, :2] = right[:, :2]
        return y
    if fault == 4:
        return right + 0 * x.as_strided((1,), (1,), x.storage_offset() + x.numel())
    if fault >= 300:
        raise torch.OutOfMemoryError("out of memory. Tried to allocate 90.00 GiB")
    if fault == 7:
        w.packed = getattr(w, "packed", w.clone())
        return x @ w.packed.T
    if fault == 8:  # right, since it notices a change
        if getattr(w, "packed_at", None) != w._version:
            w.packed, w.packed_at = w.clone(), w._version
        return x @ w.packed.T
    if fault == 9:
        past = [each.as_strided((1,), (1,), each.storage_offset() + each.numel()) for each in (out, x)]
        past[0].copy_(past[1])
    is_broken = fault == 5
    return right
"""


def test_faults_of_a_device_are_found_and_blamed_on_their_own_case():
    Path("mine.py").write_text(KERNEL)
    with closing(Sandbox(Source.of("mine.py"))) as sandbox:
        examine = Examiner(sandbox, {})
        stream, unwritten, read, illegal, after, greedy = (
            examine(Case.parse(f"kg1:linear:f32:mb2ic3oc{k}")) for k in (2, 3, 4, 5, 6, 300)
        )
        large = examine(Case.parse("kg1:linear:f32:mb300ic300oc300"))
        stale, fresh = (examine(Case.parse(f"kg1:linear:f32:mb2ic3oc{k}:calls=reused")) for k in (7, 8))
        copied = examine(Case.parse("kg1:linear:f32:mb2ic3oc9:out=1"))
    assert ("values wrong" in stale.message, isinstance(fresh, Passed)) == (True, True)
    assert "past the end of out" in copied.message
    assert "work was left on another stream" in stream.message
    assert "2 of 6 values wrong: y[0, 2] is nan" in unwritten.message
    assert "8 of 8 values wrong" in read.message
    assert illegal.message == "the kernel broke its device: an illegal memory access was encountered"
    assert isinstance(after, Passed)
    assert (greedy.kind, large) == (
        "crash",
        Skipped("the kernel needs more than a job's share of --device-memory"),
    )


def test_every_free_block_is_poisoned(monkeypatch):
    def segment(stream, *blocks):
        return {
            "device": None,
            "stream": stream,
            "segment_type": "small",
            "blocks": [{"size": n, "state": state} for n, state in blocks],
        }

    segments = [
        segment(0, (512, "inactive"), (1024, "active_allocated"), (2**20 + 2048, "inactive")),
        segment(7, (9, "inactive")),
    ]
    monkeypatch.setattr(torch.cpu, "memory_snapshot", lambda: segments, raising=False)
    device, asked = TorchDevice("cpu:0", Share()), []
    monkeypatch.setattr(device, "poisoned", asked.append)
    device.poison_free_blocks([40])
    assert asked[:4] == [2**20, 2048, 512, 40]


@pytest.mark.parametrize(
    ("share", "fraction"), [(Share(None, 4), 1 / 8), (Share(4, 2), 1 / 8), (Share(99), 1)]
)
def test_jobs_share_the_memory(monkeypatch, share, fraction):
    capped = []
    monkeypatch.setattr(torch.cpu, "mem_get_info", lambda _: (0, 2**34), raising=False)
    monkeypatch.setattr(
        torch.cpu, "set_per_process_memory_fraction", lambda part, _: capped.append(part), raising=False
    )
    TorchDevice("cpu:0", share)
    assert capped == [fraction]


def test_an_absent_device_is_a_usage_error(kernel):
    with pytest.raises(GateError, match="the device 'cuda:99' cannot be used"):
        replay("kg1:linear:f32:mb2ic3oc5", kernel(arrays="torch", device="cuda:99"))
