"""The pytest plugin: a test with the `kernelgate` fixture becomes an item for each primitive and dtype.

    @pytest.mark.kernelgate("my_kernels.py", time=5)
    def test_my_kernels(kernelgate):
        kernelgate()

pytest loads this module in every project, so the gate itself is imported only when a test asks for it.
"""

import os
from collections.abc import Callable, Generator
from typing import Any

import pytest

_CASES_AN_ITEM = 500
_HAS_RUN = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelgate")
    group.addoption("--kernelgate-seed", type=int, help="repeat the gate's search with this seed")
    group.addoption("--kernelgate-time", type=float, help="seconds of search for each item")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "kernelgate(backend, **options): verify a backend, as kernelgate.verify does"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("kernelgate")
    if marker is None or "kernelgate" not in metafunc.fixturenames:
        return
    from ..problems import ProblemError
    from .errors import GateError
    from .search.run import rows_of

    options = dict(marker.kwargs)
    backend = marker.args[0] if marker.args else options.pop("backend", "optimized")
    if (
        isinstance(backend, str)
        and backend.endswith(".py")
        and (metafunc.definition.path.parent / backend).is_file()
    ):
        backend = os.path.relpath(metafunc.definition.path.parent / backend)
    try:
        rows = rows_of(backend, options.pop("ops", None), options.get("dtypes"))
    except (GateError, ProblemError) as error:
        raise pytest.Collector.CollectError(f"{metafunc.definition.name}: {error}") from None
    items = [(options | {"backend": backend, "ops": op}, dtype) for op, dtype in rows]
    metafunc.parametrize("kernelgate", items, indirect=True, ids=["-".join(row) for row in rows])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """A marked test that forgets to run the gate must not pass."""
    result = yield
    is_marked = any(marker.name == "kernelgate" for marker in item.own_markers) or (
        item.get_closest_marker("kernelgate") and "kernelgate" in getattr(item, "fixturenames", ())
    )
    if is_marked and _HAS_RUN not in item.stash:
        pytest.fail("nothing was checked: take the kernelgate fixture, and call it", pytrace=False)
    return result


@pytest.fixture
def kernelgate(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """Call it to run this item's share of the gate. It returns the report, or fails the test."""
    from .search.run import verify

    def check(**overrides: Any) -> Any:
        request.node.stash[_HAS_RUN] = True
        marked, dtype = getattr(request, "param", ({}, None))
        whole = marked | overrides  # of which this item has one dtype
        options = {**marked, "dtypes": dtype, **overrides}
        if "backend" not in options:
            pytest.fail("name the backend: @pytest.mark.kernelgate('my_kernels.py')", pytrace=False)
        for name in ("seed", "time"):
            if (value := request.config.getoption(f"kernelgate_{name}")) is not None:
                options[name] = value
        if not options.keys() & {"time", "cases", "shapes"}:
            options |= {"cases": _CASES_AN_ITEM, "time": 60}
        report = verify(**options)
        if report.interrupted:
            raise KeyboardInterrupt
        lines = [f"{each.kind}: {each.message}\nreplay: {each.replay}" for each in report.new_findings]
        if not (report.checked or lines) and (report.skipped or "shapes" in options):
            # A function may skip a dtype that nobody asked for, and a list need not have every primitive.
            wider = {"ops": None} if "shapes" in options else {"cases": _CASES_AN_ITEM // 5}
            if (
                not report.gaps
                or verify(**options | wider | {"dtypes": whole.get("dtypes"), "shrink": False}).passed
            ):
                pytest.skip(f"nothing could be checked: {', '.join([*report.skip_reasons, *report.notes])}")
        if not report.passed:
            lines += [*(f"not checked: {gap}" for gap in report.gaps), *report.skip_reasons, *report.notes]
            pytest.fail("\n\n".join([*lines, f"--kernelgate-seed={report.seed}"]), pytrace=False)
        return report

    return check
