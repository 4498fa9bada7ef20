"""PoCL accepts some names that OpenCL C reserves, such as `quad`, and a GPU's compiler may not."""

import re
from pathlib import Path

import pytest

KERNELS = sorted((Path(__file__).parents[2] / "optimized" / "opencl" / "kernels").glob("*.cl"))
SCALARS = "bool|u?char|u?short|u?int|u?long|half|float|double|quad"
RESERVED = re.compile(
    rf"({SCALARS})(\d+(x\d+)?)?|complex|imaginary|(size|ptrdiff|u?intptr|sampler|event|queue|ndrange)_t"
    r"|(clk_event|reserve_id|image[123]d\w*)_t|atomic_\w+|pipe|uniform|vec_step"
    r"|(__)?(global|local|constant|private|generic|kernel|read_only|write_only|read_write)"
    r"|auto|register|signed|unsigned|volatile|extern|static|inline|union|goto|switch|case|default|true|false"
)
# The kernels use these as the language means them, so every compiler would refuse them as names too.
MEANT = {
    "__global",
    "__kernel",
    "__local",
    "bool",
    "float",
    "float4",
    "int",
    "long",
    "uchar",
    "uint",
    "ushort",
}


def misused(source):
    code = re.sub(r"//.*|/\*[\s\S]*?\*/|\(const half \*\)|\(__global half \*\)", "", source)
    return {word for word in re.findall(r"\b[A-Za-z_]\w*", code) if RESERVED.fullmatch(word)} - MEANT


def test_no_identifier_is_reserved():
    assert KERNELS
    assert {path.name: words for path in KERNELS if (words := misused(path.read_text("utf-8")))} == {}


@pytest.mark.parametrize("name", ["quad", "quad4", "half", "local", "float5", "float4x4", "complex", "pipe"])
def test_a_reserved_name_is_seen(name):
    assert misused(f"int quads, {name} = 0;  // a quad") == {name}
