import pytest

from kernelgate.problems import Conv, format_descriptor
from kernelgate.problems.formats import read_workloads

EITHER, UPSAMPLING, POOL = "ic4ih5oc6oh5kh3ph1", "ic4ih3oc6oh9kh3sh3ph0", "ic4ih6kh2sh2"


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write_file


def outcome(source):
    found = read_workloads(source)
    assert all("--conv" in reason for reason in found.skipped)
    return len(found.workloads), sum(found.skipped.values())


@pytest.mark.parametrize("name", ["deconv/shapes", "test_deconv_all", "conv/Deconv2.txt"])
def test_the_place_marks_a_deconvolution_and_the_driver_overrules_it(write, name):
    path = write(name, f"{EITHER} {POOL}")
    assert outcome(path) == outcome(f"--batch={path}") == (1, 1)
    assert outcome(write(name, f"--conv {EITHER} {UPSAMPLING}")) == (2, 0)


def test_a_deconvolution_need_not_be_a_valid_convolution(write, monkeypatch):
    monkeypatch.chdir(write("deconv/shapes", "ic4ih1oc6kh4").parent)
    assert outcome("shapes") == (0, 1)


def test_an_include_takes_the_place_of_its_parent(write):
    plain = write("conv/shapes", EITHER)
    assert outcome(write("deconv/all", "--batch=../conv/shapes")) == (0, 1)
    assert outcome(write("deconv/all", f"--conv --batch={plain}")) == (1, 0)
    assert outcome(write("mine", "--batch=deconv/all")) == (1, 0)
    write("deconv/shapes", UPSAMPLING)
    assert outcome(write("mine", "--batch=deconv/shapes --batch=conv/shapes")) == (1, 1)


@pytest.mark.parametrize(
    "descriptor",
    [
        UPSAMPLING,
        "ic4ih3oc6oh9kh3sh3",
        "ic4ih1oc6oh4kh4ph0",
        "ic4iw5oc6ow10kw3sw2pw1",
        "ic4id5oc6od9kd3dd1pd0",
        "ic4ih5iw5oc6oh5ow10kh1kw4sw2ph0pw1",
        f'{EITHER}n"net:deconv3"',
    ],
)
def test_one_doubtful_descriptor_makes_its_file_ambiguous(write, descriptor):
    path = write("layers", f"{EITHER} {descriptor}")
    assert (outcome(descriptor), outcome(path)) == ((0, 1), (0, 2))
    assert outcome(f"--conv --batch={path}")[1] == 0
    assert read_workloads(f"--deconv --batch={path}").skipped == {"benchdnn --deconv": 2}


def test_in_a_conv_folder_only_the_doubtful_shape_is_ambiguous(write):
    assert outcome(write("conv/layers", f'{EITHER}n"deconv" {UPSAMPLING}')) == (1, 1)


def test_padded_convolutions_stay_convolutions():
    assert outcome("ic4ih5oc6oh7kh3 ic4ih3oc6oh9kh3sh3ph0eh24") == (2, 0)
    for size in (1, 2, 5):
        for kernel, stride, pad in ((1, 1, 1), (1, 2, 3), (3, 1, 2), (3, 2, 6), (2, 3, 7)):
            problem = Conv.forward((1, 2, size), (3, 2, kernel), stride, pad)
            assert [each.problem for each in read_workloads(format_descriptor(problem)).workloads] == [
                problem
            ]
