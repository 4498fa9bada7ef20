"""A peer that computed something else would make every ratio meaningless."""

from contextlib import closing
from dataclasses import replace

import pytest

from kernelgate.oracle.model.capability import Capability
from kernelgate.reports.bench.checks import checks_for
from kernelgate.reports.bench.process import Process, RequestFailed
from kernelgate.reports.bench.store import Store
from kernelgate.reports.bench.suite import AVG, FUSED, MAX, PASSES, REQUANTISED, rows_of
from kernelgate.reports.results.bench import Contender

LAYOUTS = ("channels_first", "channels_last")
CONV, GROUPED, POOL = "mb2ic9oc11ih9kh3sh2ph1iw12kw2dw1pw0", "g3mb2ic6oc9ih7kh3ph1", "mb2ic9ih9kh3sh2ph1"


def rows(traits):
    return [
        *rows_of("", PASSES, traits, None, CONV),
        *rows_of("", PASSES, f"{traits} first", None, GROUPED),
        *rows_of("", "conv", traits, FUSED, CONV),
        *rows_of("", f"{MAX} {AVG}", traits, None, POOL),
        *rows_of("", "linear", traits, FUSED, "mb3ic17oc5"),
    ]


def failures(*entries):
    """Each entry is a contender of one library, and its rows."""
    store = Store()
    with store.file, closing(Process(entries[0][0].backend, "", store, 300)) as process:
        try:
            process.ask("version")
        except RequestFailed as error:
            pytest.skip(str(error))
        found = {}
        for contender, row in ((one, row) for one, chosen in entries for row in chosen):
            check = checks_for(row, Capability.complete(row.op), store)[-1]
            result, *_ = process.ask("check", "", check.job(replace(row, threads=1), contender), False)
            found[row.name, contender.name] = check.failure(result, contender)
    return {name: message for name, message in found.items() if message}


@pytest.mark.parametrize(("name", "layouts"), [("onednn", [""]), ("torch", LAYOUTS)])
def test_floats(name, layouts):
    routes = {"": "native", "bf16": "cast", "f16": "cast"}
    entries = [
        (Contender(name, "peer", layout, routes[dtype]), rows(dtype))
        for layout in layouts
        for dtype in routes
    ]
    assert failures(*entries) == {}


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_graph_runtimes(name):
    forward = [row for row in rows("") if "backward" not in row.op]
    assert failures(*((Contender(name, "peer", layout), forward) for layout in LAYOUTS)) == {}


def test_onednn_int8_is_right_where_it_cannot_saturate():
    chosen = [
        row
        for descriptor in (CONV, GROUPED)
        for options in (None, REQUANTISED | {"x_zero_point": 3, "y_zero_point": 5})
        for row in rows_of("", "conv_int8", "small", options, descriptor)
    ]
    assert failures((Contender("onednn", "peer"), chosen)) == {}
