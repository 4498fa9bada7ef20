"""A finished state file vouches only for the code that it checked, whatever lies behind the wrapper."""

from pathlib import Path

import pytest

from kernelgate.oracle import GateError


@pytest.fixture
def refuses_after(search):
    def check(change, name):
        options = {"cases": 20, "state": "state.json"}
        assert search("mine.py", **options).passed
        assert search("mine.py", **options).passed
        change()
        with pytest.raises(GateError, match=f"other code: .*{name} has changed"):
            search("mine.py", **options)

    return check


@pytest.mark.parametrize("is_late", [False, True], ids=["at the start", "in the call"])
def test_a_module_has_changed(refuses_after, kernel, is_late):
    Path("inner.py").write_text("FACTOR = 1\n")
    kernel("import inner; y *= inner.FACTOR", tail="" if is_late else "import inner")
    refuses_after(lambda: Path("inner.py").write_text("FACTOR = 20\n"), "inner.py")


def test_a_data_file_has_changed(refuses_after, kernel):
    Path("factor.txt").write_text("1")
    kernel("y *= int(open('factor.txt').read())")
    refuses_after(lambda: Path("factor.txt").write_text("2"), "factor.txt")


def test_a_shared_library_has_changed(refuses_after, kernel, compile_c):
    compile_c("int factor(void) { return 1; }")
    kernel("y *= library.factor()", tail="library = ctypes.CDLL('./libmine.so')")
    refuses_after(lambda: compile_c("int factor(void) { return 2; }"), "libmine.so")


def test_a_file_that_the_kernel_writes_is_no_code(search, kernel):
    kernel("open('log.txt', 'a').write('called')")
    assert search("mine.py", cases=20, state="state.json").passed
    Path("log.txt").write_text("")
    assert search("mine.py", cases=40, state="state.json").checked == 40


def test_a_change_from_outside_any_file(search, kernel, monkeypatch):
    assert search(kernel("y *= int(os.environ.get('FACTOR', 1))"), cases=50, state="state.json").passed
    monkeypatch.setenv("FACTOR", "2")
    with pytest.raises(GateError, match="passed, but it fails now"):
        search("mine.py", cases=50, state="state.json")
