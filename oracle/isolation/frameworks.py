"""What the gate knows about the frameworks that compile kernels."""

import re
import sys

# Frames that are on the stack while a framework loads, compiles or tunes. Tuning also runs the kernel.
COMPILING_FRAME = re.compile(
    r"torch/_dynamo/(?!eval_frame|external_utils|utils)|/sympy/|<frozen importlib"
    r"|torch/_inductor/(?!output_code|utils|runtime|cudagraph)"
    r"|torch/utils/cpp_extension\.py|triton/compiler/|triton/runtime/build\.py"
    r'|(autotuner|triton_heuristics)\.py", line \d+ in (_bench|benchmark_all_configs|precompile)'
    r"|jax/_src/compiler\.py|numba/core/compiler\.py|cupy/cuda/compiler\.py"
)
_MOST_RECOMPILATIONS = 2**20


def keep_compiling() -> None:
    """After eight forms of a call, torch.compile would run the plain function, and that would be checked."""
    if config := getattr(sys.modules.get("torch._dynamo"), "config", None):
        config.cache_size_limit = config.accumulated_cache_size_limit = _MOST_RECOMPILATIONS
