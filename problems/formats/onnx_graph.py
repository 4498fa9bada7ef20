"""What an ONNX graph says about its tensors: sizes, constant values, and the nodes on either side."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from ..layers import Shape

# Runtimes move a DequantizeLinear past these, as they keep the values that they pass on.
_MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "MaxPool", "Cast")


class Scope:
    """One graph, with the names that it inherits from those around it."""

    def __init__(self, graph: Any, outer: "Scope | None" = None) -> None:
        self.graph = graph
        self.tensors: ChainMap[str, tuple[Shape, int]] = outer.tensors.new_child() if outer else ChainMap()
        self.constants: ChainMap[str, Any] = outer.constants.new_child() if outer else ChainMap()
        # The DequantizeLinear node that a tensor's values come from.
        self.dequantisers: ChainMap[str, Any] = outer.dequantisers.new_child() if outer else ChainMap()
        self._readers: dict[str, list[Any]] = {}
        self._results = {value.name for value in graph.output}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
                self.tensors[value.name] = tuple(dim.dim_value for dim in tensor.shape.dim), tensor.elem_type
        for constant in graph.initializer:
            self.tensors[constant.name] = tuple(constant.dims), constant.data_type
            self.constants[constant.name] = constant
        for node in graph.node:
            self._note(node)

    def _note(self, node: Any) -> None:
        for name in node.input:
            self._readers.setdefault(name, []).append(node)
        source, result = (names[0] if names else "" for names in (node.input, node.output))
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self.constants[result] = node.attribute[0].t
        elif node.op_type == "Identity" and source in self.constants:
            self.constants[result] = self.constants[source]
        elif node.op_type == "DequantizeLinear":
            self.dequantisers[result] = node
        elif node.op_type in _MOVES and source in self.dequantisers:
            self.dequantisers[result] = self.dequantisers[source]

    def only_readers(self, node: Any, kind: str) -> list[Any]:
        """The nodes that read this one's result, if nothing but nodes of that kind needs it."""
        result = node.output[0] if node.output else ""
        readers = self._readers.get(result, [])
        is_private = result not in self._results and all(each.op_type == kind for each in readers)
        return readers if is_private else []


def nodes(graph: Any, outer: Scope | None = None) -> Iterator[tuple[Scope, int, Any]]:
    """Every node with its scope and position, those of branches and loops included."""
    scope = Scope(graph, outer)
    for position, node in enumerate(graph.node):
        for body in _bodies(node):
            yield from nodes(body, scope)
        yield scope, position, node


def forget_shapes(graph: Any, stale: set[str]) -> None:
    """Drops the shapes of these tensors and of all that follow from them, as inference keeps stated ones."""
    for node in graph.node:
        is_stale = not stale.isdisjoint(node.input)
        for body in _bodies(node):
            if is_stale:
                stale.update(value.name for value in body.input)
            forget_shapes(body, stale)
            is_stale |= any(value.name in stale for value in body.output)
        if is_stale:
            stale.update(filter(None, node.output))
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.name in stale and value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _bodies(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
