"""ONEDNN_VERBOSE logs, from MKL-DNN 0.21 to oneDNN 3, among any other output."""

import re

from ..descriptor import parse_descriptor
from ..errors import ProblemError
from ..layers import Conv, Linear, Pool, Problem
from ..workload import Workload
from .onednn_terms import Primitive
from .problem_list import Collector, Unsupported, located
from .text import Text, without_comment

_MARKER = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,")
_PREAMBLE = re.compile(r"(?:v[0-9]+,)?(?:[0-9.]+,)?(?:(?:primitive|common),)?")
_TENSOR = re.compile(r"(?:diff_)?(src|wei|bia|dst|data)[_:]([a-z0-9_]+):(?:[a-z0-9]*:blocked:(\w+))?")
_INTEGER_IMPLEMENTATION = re.compile("int8|int16|igemm|[sux]8s")
_COLUMNS = [
    *("operation", "engine", "primitive", "implementation", "prop_kind", "memory_descriptors"),
    *("attributes", "auxiliary", "problem_desc", "exec_time"),
]
_COLUMNS_BEFORE_1_0 = [column for column in _COLUMNS if column not in ("engine", "attributes")]
_KINDS: dict[str, type[Problem]] = {
    "convolution": Conv,
    "pooling": Pool,
    "pooling_v2": Pool,
    "inner_product": Linear,
}
_RELATIVES = ("deconvolution", "matmul")


def read(text: Text, found: Collector) -> bool:
    """Whether the text is such a log."""
    if "_verbose," not in text.content:
        return False
    columns, is_log = _COLUMNS, False
    seen = set()
    for number, line in text.lines():
        for record in _MARKER.split(without_comment(line))[1:]:
            is_log = True
            record = _PREAMBLE.sub("", record.strip(), count=1)
            if record.startswith(("info,template:", "info,prim_template:")):
                named = record.partition(":")[2].removeprefix("timestamp,").split(",")
                columns = named if set(named) >= set(_COLUMNS_BEFORE_1_0) else _COLUMNS
            elif record.startswith("exec,") and (untimed := _untimed(record)) not in seen:
                seen.add(untimed)
                with located(text.place(number)), found.skipping(untimed):
                    found.add(_workloads(record.split(","), columns))
    return is_log


def _untimed(record: str) -> str:
    head, _, time = record.rpartition(",")
    return head if time[:1].isdigit() else record


def _workloads(values: list[str], columns: list[str]) -> list[Workload]:
    if values[1] in (*_KINDS, *_RELATIVES):
        columns = _COLUMNS_BEFORE_1_0
    fields = dict(zip(columns, values, strict=False))
    kind = fields.get("primitive", "")
    if kind in _RELATIVES:
        raise Unsupported(kind)
    if kind not in _KINDS:
        return []
    # Only the time shows that the descriptor before it is whole.
    if len(values) < len(columns) or not fields.get("exec_time", "0").strip()[:1].isdigit():
        raise Unsupported("log line cut short, or broken by other output")
    direction = "forward" if fields["prop_kind"].startswith("forward") else fields["prop_kind"]
    if direction not in ("forward", "backward_data", "backward_weights"):
        raise ProblemError(f"{direction[:40]!r} is no direction; are the log's columns complete?")
    types, tags = _tensors(fields["memory_descriptors"])
    algorithm = re.search(r"alg:(\w+)", fields["auxiliary"])
    src = types.get("src") or types.get("data", "")
    if not src and _INTEGER_IMPLEMENTATION.search(fields["implementation"]):
        raise Unsupported("integer data in a log that names no types")
    primitive = Primitive(
        direction=direction,
        bias=tags.get("bia", "undef") != "undef",
        src=src,
        wei=types.get("wei", src),
        dst=types.get("dst", src),
        tag=tags.get("src") or tags.get("data", ""),
        algorithm=algorithm[1] if algorithm else "",
        attributes=_attributes(fields.get("attributes", "")),
    )
    return primitive.workloads(parse_descriptor(fields["problem_desc"].strip(), _KINDS[kind])[0])


def _tensors(text: str) -> tuple[dict[str, str], dict[str, str]]:
    """The types and the layout tags, by tensor. Logs before 1.0 give no types."""
    types, tags = {}, {}
    for tensor in text.split():
        if early := re.fullmatch(r"f(src|wei|bia|dst|data):(\w+)", tensor):
            tags[early[1]] = early[2]
        elif (match := _TENSOR.match(tensor)) and not match[2].startswith(("undef", "fused")):
            types[match[1]], tags[match[1]] = match[2], match[3] or "any"
    return types, tags


def _attributes(text: str) -> tuple[tuple[str, str], ...]:
    """`attr-post-ops:sum+eltwise_relu attr-...`, or the earlier `post_ops:'sum;eltwise_relu;';...`."""
    entries = re.findall(r"(?<![\w-])(?:attr-)?([\w-]+):('[^']*'|[^\s;]*)", text.lower())
    separator = re.compile(r";|_(?=(?:src|wei|dst):)")  # zero_points:'src:0:5_dst:0:3'
    return tuple((name.replace("_", "-"), separator.sub("+", value.strip("'"))) for name, value in entries)
