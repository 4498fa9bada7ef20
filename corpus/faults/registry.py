"""How a fault is declared: a subclass of a right kernel, and a call that shows the difference."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from kernelgate.problems import PRIMITIVES, Array, parse_descriptor

from ..calls import Call
from ..kernels import RIGHT_KERNELS, Kernel

K = TypeVar("K", bound=type[Kernel])


@dataclass(frozen=True)
class Fault:
    name: str
    category: str
    kernel: type[Kernel]
    witness: Call
    values: Mapping[str, ArrayLike]  # by role, repeated to fill the operand
    before: Call | None = None  # a call that must come just before the witness

    @property
    def description(self) -> str:
        return inspect.getdoc(self.kernel) or ""

    @property
    def origin(self) -> str:
        """The right kernel in which it is planted."""
        return next(
            name for base in self.kernel.__mro__ for name, right in RIGHT_KERNELS.items() if base is right
        )

    def witness_operands(self, seed: int = 0) -> dict[str, Array]:
        """Whatever `values` leaves open holds small integers, on which right kernels agree."""
        rng = np.random.default_rng(seed)

        def fill(role: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
            if role in self.values:
                return np.resize(self.values[role], shape)
            if dtype.itemsize == 1:
                return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
            return rng.integers(-15, 15, shape, endpoint=True)

        return self.witness.operands(fill)


FAULTS: dict[str, Fault] = {}


@dataclass(frozen=True)
class Category:
    """A class of faults. Calling it gives the decorator that plants one in the primitive `op`.

    `before` asks for a preceding call with inputs of the same shapes, and says how it differs:
    in "descriptor", "layouts" or options.
    """

    name: str

    def __call__(
        self,
        op: str,
        descriptor: str,
        dtype: str = "f32",
        *,
        layouts: Mapping[str, str] | None = None,
        values: Mapping[str, ArrayLike] | None = None,
        before: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Callable[[K], K]:
        def call(descriptor: str, layouts: Mapping[str, str] | None, **options: Any) -> Call:
            return Call(op, parse_descriptor(descriptor, PRIMITIVES[op])[0], dtype, options, layouts or {})

        settings = {"descriptor": descriptor, "layouts": layouts, **options}
        witness, preceding = call(**settings), None if before is None else call(**{**settings, **before})

        def plant(kernel: K) -> K:
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", kernel.__name__).lower()
            if name in FAULTS:
                raise ValueError(f"two faults are named {name}")
            FAULTS[name] = Fault(name, self.name, kernel, witness, values or {}, preceding)
            return kernel

        return plant
