"""The options that several families share: a bias, post-ops, the result's type and the accuracy."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...problems import DTYPES, FLOATS, dtype_name, resolve_dtype
from ..bounds.transforms import is_winograd_shape
from ..model.capability import Capability
from ..model.choices import Choices
from ..model.operation import Tensor
from ..model.setting import Draft, Setting, resets


def channel_vector(name: str, dimension: str = "outputs") -> Tensor:
    return Tensor(name, lambda problem: problem.y_shape[1:2], (dimension,), lambda _: ("channels",))


def _fit_activation(activation: str | None, _: Draft, capability: Capability) -> str | None:
    allowed = capability.allowed("activations")
    return activation if not allowed or activation in allowed else allowed[0]


def _draw_accuracy(choose: Choices, draft: Draft, _: Capability) -> str:
    percent = 60 if is_winograd_shape(draft["problem"]) else 25 if draft.get("activation") == "sigmoid" else 3
    return "fast" if choose.chance(percent) else "strict"


def _post_op(name: str, full: int) -> Setting:
    def describe(given: Any) -> str:
        return given if isinstance(given, str) else "full" if given.size > max(given.shape) else "per_channel"

    return Setting(
        name,
        None,
        {None: 92 - full, "per_channel": 8, "full": full},
        f"without {name}",
        "extra",
        describe=describe,
    )


def describe_dtype(given: Any) -> str | None:
    name = dtype_name(resolve_dtype("out_dtype", given, DTYPES))
    return None if name == "s32" else name


def post_ops(result: Tensor) -> tuple[Tensor, ...]:
    return replace(result, name="multiply"), replace(result, name="add")


def where(
    condition: Callable[[Draft], Any], otherwise: Any = None
) -> Callable[[Any, Draft, Capability], Any]:
    """A fit that keeps a value only where it means something."""
    return lambda value, draft, _: value if condition(draft) else otherwise


BIAS = Setting(
    "bias", None, {None: 50, "same": 32, "f32": 18}, "without bias", "option",
    fit=lambda bias, draft, _: bias and (bias if draft["dtype"] in FLOATS[1:] else "same"),
    describe=lambda given: None if given is False else "same",
)  # fmt: skip
POST_OPS = (
    _post_op("multiply", 8),
    _post_op("add", 12),
    # multiply and add are f32, whatever the dtype
    Setting(
        "post_f32",
        False,
        {False: 65, True: 35},
        fit=where(lambda d: d["dtype"] != "f32" and (d["multiply"] or d["add"]), False),
    ),
)
ACTIVATION = Setting(
    "activation",
    None,
    {None: 58, "relu": 26, "sigmoid": 16},
    "without the activation",
    "option",
    fit=_fit_activation,
)
OUT_DTYPE = Setting(
    "out_dtype",
    None,
    {None: 74, "f32": 18, "bf16": 4, "f16": 4},
    "without out_dtype",
    "extra",
    describe=describe_dtype,
)
ACCURACY = Setting(
    "accuracy", "strict", {"strict": 1, "fast": 1}, role="extra", draw=_draw_accuracy,
    traits=(resets("fast", 'with accuracy="strict"', "accuracy", "strict"),),
)  # fmt: skip
