"""What a strategy uses to turn one node into blocks."""

from collections.abc import Callable, Collection, Sequence

from systolab.compiler.graph.ir import Graph, Node
from systolab.compiler.loops.expressions import own
from systolab.compiler.loops.ir import (
    Affine,
    Axis,
    Block,
    Buffer,
    Const,
    Expr,
    Read,
    Reduction,
    View,
)
from systolab.compiler.loops.storage import row_major
from systolab.compiler.tensor import Array, Constant, DType, TensorType


def named_axes(names: str, extents: Sequence[int]) -> tuple[Axis, ...]:
    """One axis for each letter."""
    return tuple(map(Axis, names, extents))


def axes_of(shape: Sequence[int]) -> tuple[Axis, ...]:
    """Axes over a shape: the last of n, y, x and c, or numbered ones above rank 4."""
    if len(shape) <= 4:
        return named_axes("nyxc"[4 - len(shape) :], shape)
    return tuple(Axis(f"i{number}", extent) for number, extent in enumerate(shape))


class BlockBuilder:
    """Collects the blocks and buffers of one node. If the strategy refuses, they are dropped."""

    def __init__(self, graph: Graph, node: Node, taken: Collection[str]) -> None:
        self.graph, self.node, self.attrs = graph, node, node.attrs
        self.result = graph.types[node.output]
        self.axes = axes_of(self.result.shape)
        self.blocks: list[Block] = []
        self.buffers: dict[str, Buffer] = {}
        self._taken = taken
        self._names: set[str] = set()

    def type(self, operand: int = 0) -> TensorType:
        return self.graph.types[self.node.inputs[operand]]

    def read(self, operand: int, *indices: Expr, fill: int | float | None = None) -> Read:
        return Read(self.node.inputs[operand], indices, fill)

    def element(self, operand: int = 0) -> Read:
        """The operand's element at the result's place, with broadcasting."""
        shape = self.type(operand).shape
        axes = self.axes[len(self.axes) - len(shape) :]
        places = zip(own(axes), axes, shape, strict=True)
        return self.read(operand, *(i if a.extent == size else Affine() for i, a, size in places))

    def parameter(self, operand: int) -> Expr:
        """A value for each channel, or one for all; a single constant is read now."""
        constant = self.graph.constants.get(self.node.inputs[operand])
        if constant is not None and constant.type.size == 1:
            return Const(constant.array.item())
        return self.element(operand)

    def block(
        self,
        value: Expr,
        reduction: Reduction | None = None,
        *,
        axes: Sequence[Axis] | None = None,
        indices: Sequence[Affine] | None = None,
    ) -> None:
        """Writes the result: by default all of it, over `self.axes`."""
        axes = tuple(self.axes if axes is None else axes)
        output = self.node.output
        name = self._fresh("part") if any(b.name == output for b in self.blocks) else output
        written = own(axes) if indices is None else tuple(indices)
        self.blocks.append(Block(name, (self.node.layer,), axes, output, written, value, reduction))

    def temporary(
        self,
        role: str,
        dtype: DType,
        axes: Sequence[Axis],
        value: Expr,
        reduction: Reduction | None = None,
    ) -> Read:
        """Computes a buffer of the node's own, and reads it at the same axes."""
        name, axes = self._fresh(role), tuple(axes)
        self.buffers[name] = Buffer(TensorType(tuple(axis.extent for axis in axes), dtype))
        self.blocks.append(Block(name, (self.node.layer,), axes, name, own(axes), value, reduction))
        return Read(name, own(axes))

    def constant(self, role: str, type: TensorType, make: Callable[[], Array]) -> str:
        """A constant buffer of the node's own, made when it is first read."""
        name = self._fresh(role)
        self.buffers[name] = Buffer(type, Constant(type, make))
        return name

    def alias(self) -> None:
        """Makes the result a view of the first operand's elements, in their order."""
        view = View(self.node.inputs[0], 0, row_major(self.result.shape))
        self.buffers[self.node.output] = Buffer(self.result, view=view)

    def _fresh(self, role: str) -> str:
        name, number = f"{self.node.output}.{role}", len(self._names)
        while name in self._taken or name in self._names:
            name, number = f"{self.node.output}.{role}{number}", number + 1
        self._names.add(name)
        return name
