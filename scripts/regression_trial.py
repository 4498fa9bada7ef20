"""Measures the regression gate: how often it alarms on unchanged code, and on a 15% slowdown.

    python scripts/regression_trial.py [--runs 20] [--keep FOLDER] [-- OPTIONS OF kernelgate bench]

Every run is a whole `kernelgate bench`, in processes of its own, and is judged against the unchanged run
before it. The slowdown is real: after each call, the slowed kernel stays busy for 15% of the time it took.
"""

import argparse
import tempfile
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from kernelgate.cli.bench import bench
from kernelgate.reports.regression.compare import compare
from kernelgate.reports.results.bench import BenchRun
from kernelgate.reports.results.reading import read_results

ROWS = ["--quick", "--dtype", "f32", "--match", "plan", "--op", "conv,conv_backward_data,max_pool,linear"]
BACKEND = """
from time import perf_counter

from kernelgate import optimized

def slowed(kernel):
    def run(*arrays, **options):
        start = perf_counter()
        result = kernel(*arrays, **options)
        end = start + (perf_counter() - start) * {factor}
        while perf_counter() < end:
            pass
        return result
    return run

def plan(op, *arrays, **options):
    planned = optimized.plan(op, *arrays, **options)
    return slowed(planned) if op == {op!r} else planned

def __getattr__(name):
    return getattr(optimized, name)
"""


def timed(folder: Path, name: str, op: str, factor: float, rows: list[str]) -> BenchRun:
    backend, results = folder / "kernels.py", folder / f"{name}.json"
    backend.write_text(BACKEND.format(op=op, factor=factor))
    with redirect_stdout(StringIO()) as shown:
        status = bench(
            [str(backend), *rows, "--peers", "none", "--json", str(results)], standalone_mode=False
        )
    if status:
        raise SystemExit(shown.getvalue())
    run = read_results(results)
    assert isinstance(run, BenchRun)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--slow", default="conv_backward_data", help="the primitive whose plans are slowed")
    parser.add_argument("--keep", type=Path, help="a folder for the results of every run")
    parser.add_argument("rows", nargs="*", default=ROWS)
    given, start = parser.parse_args(), time.monotonic()
    alarms = caught = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        baseline = timed(folder, "unchanged-0", given.slow, 1.0, given.rows)
        for run in range(1, given.runs + 1):
            planted = compare(timed(folder, f"slowed-{run}", given.slow, 1.15, given.rows), baseline)
            unchanged = compare(timed(folder, f"unchanged-{run}", given.slow, 1.0, given.rows), baseline)
            slowed = [change for change in planted.changes if change.facts.op == given.slow]
            found, alarm = (
                any(change.verdict == "slower" for change in slowed),
                bool(unchanged.having("slower")),
            )
            caught, alarms, baseline = caught + found, alarms + alarm, unchanged.new
            print(
                f"{run:2}: unchanged {'ALARM' if alarm else 'quiet'} "
                f"(worst row {unchanged.changes[0].factor - 1:+.1%}), "
                f"slowed {'caught' if found else 'MISSED'} ({slowed[0].factor - 1:+.1%})",
                flush=True,
            )
    print(f"{len(baseline.rows)} rows a run, {time.monotonic() - start:.0f} s in all, on {baseline.machine}")
    print(f"Unchanged: {alarms} alarms in {given.runs}. Slowed by 15%: {caught} caught in {given.runs}.")


if __name__ == "__main__":
    main()
