"""The builds of the kernels that this processor can run."""

from functools import cache
from importlib import import_module
from types import ModuleType

from ..problems import check_choice
from .forks import delays_forks
from .native.launcher import cpu_features, level2_cache
from .planning.request import Machine

_USUAL_CACHE = 512 * 1024


def instruction_sets() -> list[str]:
    """Best first. "portable16" is AVX-512's geometry on baseline instructions, to test it anywhere."""
    features = cpu_features()
    return [name for name in ("avx512", "avx2") if features[name]] + ["baseline", "portable16"]


@cache
@delays_forks
def kernels(isa: str) -> ModuleType:
    check_choice("isa", isa, instruction_sets())
    return import_module(f".native.kernels_{isa}", __package__)


def machine_of(isa: str, threads: int, cache: int | None = None) -> Machine:
    build = kernels(isa)
    # Some systems report a cache that several cores share.
    own_cache = min(level2_cache() or _USUAL_CACHE, 2 * _USUAL_CACHE)
    return Machine(
        build.VECTOR_LANES, build.VECTOR_REGISTERS, threads, cache or own_cache, build.MASKED_LOADS
    )
