"""How a fault is declared: a subclass of a right kernel, and a call that shows the difference."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from kernelgate.problems import Array, Shape

from ..calls import Call
from ..kernels import RIGHT_KERNELS, TwoPass

K = TypeVar("K", bound=type[TwoPass])

# By role: values that broadcast to the operand, or a function that changes its ordinary data.
Values = Mapping[str, ArrayLike | Callable[[Array], ArrayLike]]


@dataclass(frozen=True)
class Fault:
    name: str
    category: str
    kernel: type[TwoPass]
    witness: Call
    values: Values

    @property
    def description(self) -> str:
        return inspect.getdoc(self.kernel) or ""

    @property
    def origin(self) -> str:
        """The right kernel in which it is planted."""
        names = {kernel: name for name, kernel in RIGHT_KERNELS.items()}
        return next(names[base] for base in self.kernel.__mro__ if base in names)

    def witness_operands(self, seed: int = 0) -> dict[str, Array]:
        rng = np.random.default_rng(seed)

        def fill(role: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
            ordinary = self.witness.ordinary(rng, role, shape)
            special = self.values.get(role, ordinary)
            return np.broadcast_to(special(ordinary) if callable(special) else special, shape)

        return self.witness.operands(fill)


FAULTS: dict[str, Fault] = {}


@dataclass(frozen=True)
class Category:
    """A class of faults. Calling it gives the decorator that plants one in the operation `op`."""

    name: str

    def __call__(
        self,
        op: str,
        sizes: Shape,
        dtype: str = "f32",
        values: Values | None = None,
        layouts: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Callable[[K], K]:
        if "norm" in op:
            options.setdefault("eps", 1e-5)

        def plant(kernel: K) -> K:
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", kernel.__name__).lower()
            if name in FAULTS:
                raise ValueError(f"two faults are named {name}")
            witness = Call(op, sizes, dtype, options, layouts or {})
            FAULTS[name] = Fault(name, self.name, kernel, witness, values or {})
            return kernel

        return plant


def times(factor: float, plus: float = 0) -> Callable[[Array], Array]:
    return lambda x: x * factor + plus


def put(index: Any, value: float) -> Callable[[Array], Array]:
    def change(x: Array) -> Array:
        x[index] = value
        return x

    return change
