"""python -m scripts.gpu_checks: runs every check that needs a GPU, and prints a table."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import click

_ROOT = Path(__file__).parents[2]
# Each fault of `guards`, and words of the finding that it must get.
_FAULTS = {
    "stray_write": "past the end of out",
    "stray_read": "values wrong",
    "unwritten_result": "values wrong",
    "stale_weights": "values wrong",
}
_GPU_FAULTS = {
    "illegal_access": "broke its device",
    "stream_not_awaited": "another stream",
    "stream_does_not_wait": "values wrong",
}


@dataclass(frozen=True)
class Check:
    name: str
    command: str  # after `python -m`
    must_find: str = ""  # words of a finding; without them, the command must pass
    is_read: bool = False  # its findings or times are for a person to read
    environment: dict[str, str] = field(default_factory=dict)


def checks(device: str, cases: int, seconds: float) -> Iterator[Check]:
    verify, own = "kernelgate verify --no-saved", f"--time {seconds} {__package__}"
    yield Check("opencl", f"{verify} opencl --time {seconds}")
    yield Check(
        "opencl_speed",
        f"kernelgate.reports.gpu_bench --torch-device {device.partition(':')[0]}",
        is_read=True,
    )
    yield Check("guard_right", f"{verify} {own}.guards --op linear.right")
    for fault, words in (_FAULTS if "cpu" in device else _FAULTS | _GPU_FAULTS).items():
        yield Check(f"guard_{fault}", f"{verify} {own}.guards --op linear.{fault} --max-findings 1", words)
    contracts = f"{verify} {__package__}.contracts --cases {cases}"
    yield Check("contract_tensor_core", f"{contracts} --op linear,matmul --dtype bf16,f16")
    yield Check("contract_tf32", f"{contracts} --op linear,matmul --dtype f32")
    yield Check("contract_hopper_fp8", f"{contracts} --op scaled_matmul")
    for name in ("matmul", "norm", "attention"):
        example = f"{verify} examples/triton/{name}.py --time {seconds}"
        yield Check(f"triton_{name}", example)
        yield Check(
            f"triton_{name}_bug", f"{example} --max-findings 1", "values wrong", environment={"BUG": "1"}
        )
    yield Check("triton_bench", "kernelgate bench examples/triton/norm.py --shapes axis0=4096,width=1024")
    library = "torch" if "cpu" in device else "torch-cuda"
    yield Check("hunt_torch", f"{verify} {library} --time {4 * seconds}", is_read=True)
    yield Check("hunt_attention", f"{verify} --time {2 * seconds} {__package__}.attention", is_read=True)
    yield Check("hunt_liger", f"{verify} --time {2 * seconds} {__package__}.liger", is_read=True)


def run(check: Check, device: str, folder: Path) -> tuple[str, str]:
    """A verdict, and the command's last line."""
    report, is_gate = folder / f"{check.name}.json", " verify " in check.command
    report.unlink(missing_ok=True)
    environment = {"GPU_CHECKS_DEVICE": device} | {"TRITON_INTERPRET": str(int("cpu" in device))}
    done = subprocess.run(
        [sys.executable, "-m", *check.command.split(), "--json", report],
        cwd=_ROOT, env=os.environ | environment | check.environment, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    report.with_suffix(".txt").write_text(done.stdout, "utf-8")
    last = done.stdout.strip().rpartition("\n")[2]
    findings = json.loads(report.read_bytes())["findings"] if is_gate and report.exists() else []
    if check.is_read and (findings or not (is_gate or done.returncode)):
        return "read", last
    is_found = any(check.must_find in each["message"] for each in findings)
    is_met = is_found if check.must_find else done.returncode == 0
    return "ok" if is_met else "FAILED", last


@click.command()
@click.argument("prefixes", nargs=-1)
@click.option("--device", default="cuda", show_default=True, help="cpu:0 rehearses without a GPU.")
@click.option("--cases", default=20_000, show_default=True, help="For each contract.")
@click.option("--time", "seconds", default=60.0, show_default=True, help="Seconds for each search.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="gpu-checks", show_default=True
)
def main(prefixes: tuple[str, ...], device: str, cases: int, seconds: float, out: Path) -> None:
    """Run the checks whose names start with one of PREFIXES, or all. Their output is kept in --out."""
    chosen = [each for each in checks(device, cases, seconds) if each.name.startswith(prefixes or "")]
    if not chosen:
        raise click.UsageError(f"no check's name starts with {prefixes[0]!r}")
    out.mkdir(parents=True, exist_ok=True)
    verdicts = []
    for check in chosen:
        verdict, last = run(check, device, out.resolve())
        click.echo(f"{check.name:<28} {verdict:<7} {last[:120]}")
        verdicts.append(verdict)
    sys.exit("FAILED" in verdicts)


if __name__ == "__main__":
    main()
