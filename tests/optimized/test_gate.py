import kernelgate


def test_the_gate_reaches_every_path_and_finds_nothing():
    report = kernelgate.verify(seed=1, cases=6000, saved=None)
    assert report.findings == []
    assert report.unreached == []
    assert (report.checked, report.skipped) == (6000, 0)
