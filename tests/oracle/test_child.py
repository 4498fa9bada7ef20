import operator
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from kernelgate.oracle.isolation.child import Child, Died
from kernelgate.oracle.isolation.pool import available_cores

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def child_of(source, **environment):
    """Loads the source. `child.call(operator.call)` then runs its function `run`."""
    loader = "exec(source, names := {}) or names['run']"
    return closing(Child(os.environ | environment, eval, (loader, {"source": source}), may_fork=True))


@on_linux
@pytest.mark.skipif(available_cores() < 2, reason="OpenBLAS starts no more threads than there are cores")
def test_blas_threads_do_not_rule_out_forks_and_return_in_each():
    source = """
import os, numpy
def run():
    ones = numpy.ones((600, 600))
    return (ones @ ones == 600).all(), len(os.listdir("/proc/self/task"))
assert run() == (True, 2)
"""
    with child_of(source, OPENBLAS_NUM_THREADS="2") as child:
        for _ in range(2):
            assert (child.call(operator.call), child.forks) == ((True, 2), True)
            child.retire()


def test_any_other_thread_rules_out_forks():
    source = "import threading; threading.Thread(target=threading.Event().wait).start(); run = int"
    with child_of(source) as child:
        assert (child.call(operator.call), child.forks) == (0, False)


@pytest.mark.parametrize(
    ("source", "error"), [("raise EOFError", EOFError), ("import os; os._exit(3)", Died)]
)
def test_a_failure_to_prepare_is_raised_by_the_receiving_half(source, error):
    with child_of(source) as child:
        child.send(operator.call)
        with pytest.raises(error):
            child.receive()
        assert not child.is_running


def test_a_flood_of_output_is_stored_nowhere_but_its_end():
    source = """
import os
def run():
    for _ in range(500):
        os.write(1, b"retrying " * 10_000)
    os.write(2, b"stored %d" % os.fstat(1).st_size)
    os._exit(3)
"""
    with child_of(source) as child, pytest.raises(Died, match="status 3") as death:
        child.call(operator.call)
    assert len(death.value.output) == 20_000
    assert int(death.value.output.rpartition("retrying stored ")[2]) <= 2**20


def test_output_outlasts_its_process_but_is_not_blamed_on_the_next():
    with child_of("def run(): print('said')") as child:
        child.call(operator.call)
        child.retire()
        assert child.take_output() == "said\n"
        child.call(operator.call)
        child.retire()
        child.start()
        assert child.take_output() == ""


def test_a_child_may_print_what_the_terminal_cannot_show():
    with child_of(r"def run(): print('\xe9')", PYTHONIOENCODING="ascii") as child:
        child.call(operator.call)
        assert child.take_output() == "\xe9\n"


def is_gone(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@on_linux
def test_what_a_paused_child_started_does_not_outlive_a_killed_parent():
    parent = """
import os, signal
from kernelgate.oracle.isolation.child import Child
signal.signal(signal.SIGHUP, signal.SIG_IGN)
child = Child(os.environ, str, ("__import__('subprocess').Popen(['sleep', '600']).pid",))
print(child.call(eval), flush=True)
child.pause()
os.kill(os.getpid(), signal.SIGKILL)
"""
    sleeper = int(subprocess.run([sys.executable, "-c", parent], stdout=subprocess.PIPE).stdout)
    deadline = time.monotonic() + 120
    while not is_gone(sleeper):
        assert time.monotonic() < deadline
        time.sleep(0.01)
