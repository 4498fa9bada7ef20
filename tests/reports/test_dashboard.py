import re

HOSTILE = """</script><img src=x onerror="document.title='run'"><a href='//x'>link</a>{{ 7 * 7 }}"""


def test_every_part_is_drawn_offline_and_names_stay_text(
    command, document, simulated_rows, verify_document, save, browser, tmp_path
):
    runs = [document(simulated_rows(day, 4, {0: 1.5} if day == 3 else {}), day) for day in (1, 2, 3)]
    for run in runs:
        run["kernelgate"]["backend"] = HOSTILE
        run["commit_info"]["id"] = "<b>x</b>"
        for entry in run["benchmarks"]:
            entry["params"].update(label=HOSTILE, family=HOSTILE)
    finding = verify_document["findings"][0]
    finding.update(message=HOSTILE, replay=HOSTILE)
    finding["error_map"]["rows"] = verify_document["backend"] = verify_document["rows"][0]["op"] = HOSTILE
    files = [save(f"{index}.json", run) for index, run in enumerate([*runs, verify_document])]

    assert command("report", *files, "--baseline", files[1], "--html", "page.html").exit_code == 1
    shown = browser(tmp_path / "page.html")
    assert "CONSOLE" not in shown.stderr  # script errors, and whatever the page's policy had to block
    page = re.sub(r'data-(figure|unformatted)="[^"]*"', "", shown.stdout.partition("</main>")[0])
    assert "<title>kernelgate: failed</title>" in page
    drawn = re.findall(r'class="chart ([a-z-]+) js-plotly-plot"', page)
    assert sorted(drawn) == ["budget", "error-map", "history", "ratios", "roofline"]
    for text in ("Regression: 1 of 4 rows", "rows that slowed", "avx2/direct", "avx2/winograd", "1,234"):
        assert text in page
    assert "<img" not in page
    assert not re.search(r'href="(?!#|data:)', page)
    assert re.search(r"<text[^>]*>&lt;/script&gt;&lt;img", page)


def test_results_of_one_kind_are_enough(command, document, simulated_rows, verify_document, save, tmp_path):
    rows = simulated_rows(0, 1)
    rows[0].peers = []
    for run in (document(rows), verify_document | {"findings": [], "unreached": []}):
        assert command("report", save("run.json", run), "--html", "new/page.html").exit_code == 0
        assert "<h1>Passed</h1>" in (tmp_path / "new/page.html").read_text()


def test_the_page_never_replaces_its_results(command, verify_document, save):
    path = save("run.json", verify_document)
    assert command("report", path, "--html", "run.json").exit_code == 2
    assert path.read_text().startswith("{")
