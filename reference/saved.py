"""What a forward pass keeps for its gradient. A backward kernel receives those that it names."""

from typing import Any

from ..problems import Array, check_choice
from .arguments import widened
from .dot_product_attention import attention
from .norms import inverse_rms, row_mean
from .operands import quietly
from .softmaxes import log_softmax, log_sum_exp, softmax

SAVED_RESULTS = {
    "softmax": ("y", "lse"),
    "log_softmax": ("y", "lse"),
    "cross_entropy": ("lse",),
    "layer_norm": ("mean", "rstd"),
    "rms_norm": ("rstd",),
    "attention": ("y", "lse"),
}


@quietly
def saved_results(op: str, *inputs: Array, **options: Any) -> dict[str, Array]:
    """For a call of the forward operation `op`.

    A kernel gets `y`, the output, in the input's type. It gets the others in float32, one for each row:
    `lse`, the natural log-sum-exp; `mean`; and `rstd`, which is 1 / sqrt(variance or mean square + eps).
    """
    check_choice("op", op, SAVED_RESULTS)
    if op == "attention":
        y, lse = attention(*inputs, **{**options, "return_lse": True})
        return {"y": y, "lse": lse}
    x = widened("x", inputs[0])
    if op == "layer_norm":
        mean = row_mean(x)
        return {"mean": mean[..., 0], "rstd": inverse_rms(x - mean, options["eps"])[..., 0]}
    if op == "rms_norm":
        return {"rstd": inverse_rms(x, options["eps"])[..., 0]}
    if op == "cross_entropy":
        return {"lse": log_sum_exp(x)}
    return {"y": softmax(x) if op == "softmax" else log_softmax(x), "lse": log_sum_exp(x)}
