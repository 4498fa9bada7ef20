import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.problems import ProblemError, Workload, limits, parse_descriptor
from kernelgate.problems.formats import read_workloads

SHARED = Path(__file__).parents[3] / "shared" / "benchdnn"
CONV, POOL, IP = "ic4ih5oc8kh3", "ic4ih6kh2sh2", "ic4oc8"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        (tmp_path / "list").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_workloads(str(tmp_path / "list"), **options)

    return write_and_read


def runs(found):
    return [(entry.op, entry.dtype, entry.layout, dict(entry.options)) for entry in found.workloads]


def test_a_bare_list_leaves_every_choice_open_and_drops_duplicates(read):
    found = read(f'# layers\n{CONV}n"a#1" {POOL} # {IP}\nmb2{CONV}n"b"\n{IP}')
    assert found.workloads == [Workload(parse_descriptor(text)[0]) for text in (CONV, POOL, IP)]
    assert (found.workloads[0].name, found.skipped) == ("a#1", {})


def test_batch_size_beats_mb_which_beats_the_descriptor(read):
    text = f"--mb=0,7 mb3{CONV}"
    assert [entry.problem.batch for entry in read(text).workloads] == [3, 7]
    assert [entry.problem.batch for entry in read(text, batch_size=1).workloads] == [1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"--dir=FWD_B --stag=axb {CONV}", [("conv", None, "channels_last", {"bias": True})]),
        (f"--dir=FWD_I --stag=aBcd16b {CONV}", [("conv", None, None, {"bias": False})]),
        (f"--dir=fwd_d --bia-dt=f32 --dt=bf16 {IP}", [("linear", "bf16", None, {"bias": True})]),
        (
            f"--dir=BWD_D --dt=f32:bf16:bf16 {CONV}",
            [("conv_backward_data", "bf16", None, {"out_dtype": "f32"})],
        ),
        (
            f"--dir=BWD_WB --cfg=bf16f32bf16 {CONV}",
            [(f"conv_backward_{of}", "bf16", None, {"out_dtype": "f32"}) for of in ("weights", "bias")],
        ),
        (f"--dt=f32,f16 --alg=WINO {CONV}", [(None, t, None, {"accuracy": "fast"}) for t in ("f32", "f16")]),
        (
            f"--attr-post-ops=mul:f32:per_oc+sum+relu {CONV}",
            [
                (
                    "conv",
                    None,
                    None,
                    {"bias": True, "multiply": "per_channel", "add": "full", "activation": "relu"},
                )
            ],
        ),
        (f"--dt=u8:s8:s32 --dir=FWD_I {CONV}", [("conv_int8", "u8", None, {"bias": False})]),
        (
            f"--dt=u8:s8:s8 --attr-scales=src:common:0.5+wei:per_oc --attr-zero-points=src:common:3 {CONV}",
            [
                (
                    "conv_int8",
                    "u8",
                    None,
                    {"bias": True, "scale": "per_channel", "out_dtype": "s8", "x_zero_point": 3},
                )
            ],
        ),
        (f"--pool --dir=BWD_D --tag=abx {POOL}", [("max_pool_backward", None, "channels_first", {})]),
        (
            f"--alg=avg_np {POOL}",
            [(op, None, None, {"count_include_pad": False}) for op in ("avg_pool", "avg_pool_backward")],
        ),
        (f"--dt=f16 --dir=BWD_D --reset {CONV}", [(None, None, None, {})]),
        (f"--dt=f16 --dt= --attr-fpmath=strict --mode=P -v1 {CONV}", [(None, None, None, {})]),
    ],
)
def test_options_are_honoured(read, text, expected):
    found = read(text)
    assert (runs(found), found.skipped) == (expected, {})


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--attr-post-ops=gelu_erf", "post-op gelu_erf"),
        ("--attr-post-ops=relu:0.1", "post-op relu:0.1"),
        ("--attr-post-ops=sum:0.5", "post-op sum:0.5"),
        ("--attr-post-ops=relu+sum", "another order"),
        ("--attr-fpmath=bf16", "attr-fpmath"),
        ("--attr-acc-mode=f16", "attr-acc-mode"),
        ("--attr-rounding-mode=dst:stochastic", "attr-rounding-mode"),
        ("--attr-scales=src:common:2", "attr-scales on float"),
        ("--dt=u8:s8:u8 --attr-zero-points=wei:common:1", "zero points on the weights"),
        ("--dt=f8_e5m2", "data type f8_e5m2"),
        ("--dt=f32:bf16:f32", "mixed data types"),
        ("--deconv", "deconv"),
    ],
)
def test_other_mathematics_is_a_named_and_counted_skip(read, options, reason):
    found = read(f"{options} {CONV} mb1{CONV}")
    ((name, count),) = found.skipped.items()
    assert (found.workloads, count) == ([], 2)
    assert reason in name


def test_match_searches_the_regenerated_line(read):
    shapes = 'oc8ic4kh3ih5n"first" ic4ih5oc9kh3n"second"'
    assert [entry.name for entry in read(f"--match=.*sec.* {shapes}").workloads] == ["second"]
    assert [entry.name for entry in read(f"--match=ic4ih5oc8oh3kh3ph0n {shapes}").workloads] == ["first"]


CLEAN = f"--dir=BWD_D --dt=f32,bf16\n{CONV}\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"# caf\xe9\r{CLEAN}".encode("latin-1"),
        CLEAN.replace(" ", "\xa0"),
        "--dir=BWD_D --dt=f32, \\ # note\n# more\n bf16 ic4ih5\\\n oc8 \\\n kh3",
        f"--dir=BWD_D \\\n --dt=f32,bf16 \\\n {CONV}",
        f"```sh\n$ A=4 ./build/benchdnn --conv --dir=BWD_D \\\n --dt='f32,bf16' {CONV} \\\n {CONV}\n```",
        f"0:PASSED (1 ms) __REPRO: --conv --dir=BWD_D --dt=f32 {CONV}\n"
        f"1:FAILED (errors:2) __REPRO: --conv --dir=BWD_D --dt=bf16 {CONV}\ntests:2 passed:1\n",
    ],
)
def test_a_file_as_people_save_or_paste_it_reads_as_the_clean_one(read, content):
    assert read(content) == read(CLEAN) == read_workloads(CLEAN)


def test_an_include_shares_its_settings_and_is_found_beside_its_parent(read, tmp_path):
    (tmp_path / "sets").mkdir()
    (tmp_path / "sets" / "outer").write_text("--batch=inner --dt=f16")
    (tmp_path / "sets" / "inner").write_text(CONV)
    found = read(f"--dt=bf16 --batch=sets/outer {IP} --batch=inner")
    assert [entry.dtype for entry in found.workloads] == ["bf16", "f16", "f16"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{CONV}\r\n\r\nic4ih5oc8kh", "list, line 3: descriptor 'ic4ih5oc8kh': cannot read 'kh'"),
        (f"\n--colour=red {CONV}", "list, line 2: '--colour=red' is no option"),
        ("--dir=UP", "line 1: --dir has the value 'up'; use FWD_B"),
        ("--match=(", "line 1: --match is not a regular expression"),
        (f"--conv {POOL}", "oc is missing"),
        (f"--alg=max {CONV}", "for a convolution use direct"),
        ("--batch=absent", "line 1: --batch: there is no file 'absent'"),
        ("--batch=list", "line 1: .* form a cycle"),
        ("# nothing", "holds no problem"),
        (CONV.encode("utf-16-le"), "not UTF-8 text, nor UTF-16 with a byte-order mark"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(read, content, message):
    with pytest.raises(ProblemError, match=message):
        read(content)


@pytest.mark.parametrize(
    "name", ["shapes_resnet", "my layers.txt", "mb32_shapes.txt", "g1/list", "a.onnx", ""]
)
def test_a_missing_file_is_not_called_a_bad_descriptor(name):
    with pytest.raises(ProblemError, match=r"^there is no file"):
        read_workloads(name)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(ProblemError, match="cannot read"):
        read_workloads(tmp_path)


def test_limits_on_size(read, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(ProblemError, match="limit of 256 MiB"):
        read_workloads(tmp_path / "huge")
    with pytest.raises(ProblemError, match="limit of 1,000,000 words"):
        read("a " * (limits.MAX_LIST_ENTRIES + 1))
    many = ",".join(map(str, range(1001)))
    with pytest.raises(ProblemError, match="line 2: the options multiply out"):
        read(f"--mb={many} --stag={many}\n{CONV}")


@pytest.mark.parametrize(("levels", "includes_each"), [(limits.MAX_INCLUDE_DEPTH + 1, 1), (20, 3)])
def test_limits_on_includes(tmp_path, levels, includes_each):
    for level in range(levels):
        (tmp_path / str(level)).write_text(f"--batch={level + 1} " * includes_each)
    (tmp_path / str(levels)).write_text(CONV)
    assert len(read_workloads(tmp_path / str(levels - 3)).workloads) == 1
    with pytest.raises(ProblemError, match="--batch is past the limit"):
        read_workloads(tmp_path / "0")


PIECES = (
    f"{CONV} {POOL} {IP} --conv --pool --ip --reset benchdnn \\ # , : + = ' ( --mb= --match= --alg=avg_p "
    "--dt= --dt=u8:s8: f32 s8 s32 bf16 --dir=BWD_W --dir=BWD_D --attr-post-ops= sum add relu per_oc "
    "--attr-scales= --attr-zero-points= src dst common 1 -7 --batch= __REPRO:"
)


@settings(max_examples=1000, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*PIECES.split(), *" " * 20, "\n"]) | st.text(max_size=2)).map("".join))
def test_any_text_gives_problems_or_a_clear_error(text):
    with contextlib.suppress(ProblemError):
        found = read_workloads(f"--reset {text} {CONV}")
        assert found.workloads or found.skipped


@pytest.mark.skipif(not SHARED.is_dir(), reason="oneDNN's lists are not beside the checkout")
def test_onednns_own_lists():
    lists = {f"{path.parent.name}/{path.name}": read_workloads(path) for path in SHARED.glob("*/*")}
    for name, found in lists.items():
        assert found.workloads
        if "/shapes_" in name:
            assert ({entry.op for entry in found.workloads}, found.skipped) == ({None}, {})
    assert len(lists["conv/shapes_resnet_50"].workloads) == 20
    # 18 2-D shapes, each with 2 types in 4 passes, then f16 and s8; 5 runs have a post-op that we lack.
    smoke = lists["conv/test_conv_smoke"]
    assert (len(smoke.workloads), smoke.skipped["post-op linear"]) == (18 * 10, 18 * 5)
