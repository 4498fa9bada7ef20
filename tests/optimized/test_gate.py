import kernelgate


def test_the_gate_reaches_every_path_and_finds_nothing():
    report = kernelgate.verify(seed=1, cases=6000, saved=None)
    assert report.findings == []
    assert report.unreached == []
    assert (report.checked, report.skipped) == (6000, 0)


def test_a_listed_int8_sum_that_could_overflow_is_a_named_skip():
    report = kernelgate.verify(ops="conv_int8", shapes="mb1ic70000oc1iw1kw1", seed=1, saved=None)
    assert report.findings == []
    assert (report.checked, report.skipped) == (2, 1)  # s8 without a zero point has room for it
    assert "could overflow int32" in next(iter(report.skip_reasons))
