"""A report as JSON and as JUnit XML."""

import json
import re
from xml.etree import ElementTree

from ...oracle.search.report import Report, Row

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_json(report: Report) -> str:
    return json.dumps(report.as_json(), indent=1) + "\n"


def as_junit(report: Report) -> str:
    """A test for each primitive and dtype, and one for each finding. Known findings are skips."""
    suite = ElementTree.Element(
        "testsuite", name=f"kernelgate {report.backend}", time=f"{report.seconds:.3f}"
    )
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("seed", "checked", "skipped"):
        ElementTree.SubElement(properties, "property", name=name, value=str(getattr(report, name)))

    def add(group: str, name: str, outcome: str | None = None, message: str = "", kind: str = "") -> None:
        test = ElementTree.SubElement(suite, "testcase", classname=f"{report.backend}.{group}", name=name)
        if outcome:
            ElementTree.SubElement(
                test, outcome, message=message.partition("\n")[0], type=kind
            ).text = message

    for row in report.rows:
        add(row.op, row.dtype, *_row_outcome(row))
    for finding in report.findings:
        text = f"{finding.message}\n{finding.replay}"
        add(
            finding.op,
            f"{finding.kind} {finding.case}",
            "skipped" if finding.known else "failure",
            text,
            finding.kind,
        )
    for name in report.unreached:
        add("paths", name, "failure", "no case reached this path", "unreached")
    for gap in report.unchecked:
        add("run", gap, "failure", f"not checked: {gap}", "unchecked")
    if report.interrupted or not report.checked:
        add(
            "run",
            "complete",
            "error",
            "the run was interrupted" if report.interrupted else "nothing was checked",
        )
    for attribute, tag in (
        ("tests", "testcase"),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_IN_XML.sub("\ufffd", text) + "\n"


def _row_outcome(row: Row) -> tuple[str | None, str]:
    if row.failed:
        return "skipped", f"{row.failed} of {row.checked} cases failed; each fault is a test of its own"
    return (None, "") if row.checked else ("skipped", "no case could be checked")
