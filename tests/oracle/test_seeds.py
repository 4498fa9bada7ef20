import subprocess
import sys

PROGRAM = """
from kernelgate.oracle.cases.strategies import cases, examples

before = examples(cases("linear"), 1, 100)
import local
assert examples(cases("linear"), 1, 100) == before
"""


def test_a_seed_gives_the_same_cases_whatever_modules_are_loaded(tmp_path):
    (tmp_path / "local.py").write_text(f"NUMBERS = {list(range(100, 400))}\n")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
