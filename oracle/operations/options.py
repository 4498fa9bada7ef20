"""The options that several families share: a bias, post-ops, the result's type and the accuracy."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...problems import DTYPES, FLOATS, check_choice, dtype_name, resolve_dtype
from ..bounds.transforms import is_winograd_shape
from ..model.capability import Capability
from ..model.choices import Choices
from ..model.operation import Tensor
from ..model.setting import Draft, Setting, resets
from .clamps import CLAMP

_ACTIVATIONS = {None: 58, "relu": 26, "sigmoid": 16}
_ON_REQUEST: dict[str | None, int] = {
    "gelu": 8,
    "gelu_tanh": 8,
    "silu": 8,
}  # an `activation` parameter does not promise these


def channel_vector(name: str, dimension: str = "outputs", axis: int = 1) -> Tensor:
    return Tensor(name, lambda problem: (problem.y_shape[axis],), (dimension,), lambda _: ("channels",))


def _activation(odds: dict[str | None, int]) -> Setting:
    def taken(capability: Capability) -> list[str | None]:
        # One declaration may serve several primitives, of which some lack GELU and SiLU.
        declared = capability.allowed("activations") or (odds if capability.takes_all else _ACTIVATIONS)
        return [name for name in declared if name in odds] or [None]

    def offer(capability: Capability) -> dict[str | None, int]:
        return {name: weight for name, weight in odds.items() if name in taken(capability)}

    def fit(activation: str | None, _: Draft, capability: Capability) -> str | None:
        return activation if activation in taken(capability) else taken(capability)[0]

    def describe(given: Any) -> Any:
        check_choice("activation", given, odds)
        return given

    def undeclared(capability: Capability) -> tuple[str, str] | None:
        names = [str(name) for name in odds if name not in taken(capability)]
        if not names or "activation" not in capability.named or "activations" in capability.declared:
            return None
        every = ", ".join(f'"{name}"' if name else "None" for name in odds)
        return ", ".join(names), f"activations=[{every}]"

    return Setting(
        "activation", None, odds, "without the activation", "option",
        fit=fit, describe=describe, offer=offer, undeclared=undeclared,
    )  # fmt: skip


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
ACTIVATION = _activation(_ACTIVATIONS)
PRODUCT_FINISH = (_activation(_ACTIVATIONS | _ON_REQUEST), CLAMP)
OUT_DTYPE = Setting(
    "out_dtype",
    None,
    {None: 74, "f32": 18, "bf16": 4, "f16": 4},
    "without out_dtype",
    "extra",
    describe=describe_dtype,
    meaning=DTYPES.get,
)
ACCURACY = Setting(
    "accuracy", "strict", {"strict": 1, "fast": 1}, role="extra", draw=_draw_accuracy,
    traits=(resets("fast", 'with accuracy="strict"', "accuracy", "strict"),),
)  # fmt: skip
