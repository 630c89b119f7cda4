"""The loop IR's data.

A `Block` says what is computed. A `Nest` says how it is cut into tiles, and where copies of its
operands are made. A `Call` is what a micro-kernel turns a tile into. Expressions are evaluated in
64 bits; a value takes its buffer's type when it is written, and each element is written once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from systolab.compiler.graph.ir import Layer
from systolab.compiler.tensor import Constant, TensorType


class _Tree:
    """It never changes, so it keeps what takes a walk to find. A copy or a pickle starts afresh."""

    __slots__ = "_axes", "_hash", "_inside"
    _axes: frozenset[str]
    _hash: int
    _inside: "tuple[Expr, ...]"

    def __hash__(self) -> int:
        try:
            return self._hash
        except AttributeError:
            object.__setattr__(self, "_hash", hash(tuple(vars(self).values())))
            return self._hash

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True)
class Const:
    value: int | float


@dataclass(frozen=True)
class Affine:
    """`offset` plus the sum of axis × coefficient. Terms are sorted by axis, and none is zero."""

    terms: tuple[tuple[str, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(offset: int = 0, /, **coefficients: int) -> "Affine":
        return Affine(tuple(sorted(term for term in coefficients.items() if term[1])), offset)


@dataclass(frozen=True)
class Read(_Tree):
    """An element of a buffer, or `fill` where an index is out of its range."""

    buffer: str
    indices: tuple["Expr", ...]
    fill: int | float | None = None

    __hash__ = _Tree.__hash__


@dataclass(frozen=True)
class Acc:
    """In a block's value, the finished reduction."""


@dataclass(frozen=True)
class Apply(_Tree):
    """A scalar operation, such as add, sub, mul, clamp(x, low, high), or scale_single,
    scale_double or scale_even(x, multiplier, shift)."""

    op: str
    args: tuple["Expr", ...]

    __hash__ = _Tree.__hash__


Expr = Const | Affine | Read | Acc | Apply


def walk(expr: Expr) -> Iterator[Expr]:
    """The expression and everything inside it, outermost first."""
    return iter((expr, *_inside(expr)))


def _inside(expr: Expr) -> tuple[Expr, ...]:
    if not isinstance(expr, _Tree):
        return ()
    if not hasattr(expr, "_inside"):
        parts: list[Expr] = []
        for part in expr.args if isinstance(expr, Apply) else expr.indices:
            parts += part, *_inside(part)
        object.__setattr__(expr, "_inside", tuple(parts))
    return expr._inside


def used_axes(expr: Expr) -> frozenset[str]:
    if not isinstance(expr, _Tree):
        return frozenset([axis for axis, _ in expr.terms] if isinstance(expr, Affine) else ())
    if not hasattr(expr, "_axes"):
        parts = expr.args if isinstance(expr, Apply) else expr.indices
        object.__setattr__(expr, "_axes", frozenset().union(*map(used_axes, parts)))
    return expr._axes


@dataclass(frozen=True)
class Axis:
    name: str
    extent: int


@dataclass(frozen=True)
class Reduction:
    """`term` combined over `axes` with `op`: add, max or min."""

    op: str
    axes: tuple[Axis, ...]
    term: Expr


@dataclass(frozen=True)
class Block:
    """For each point of `axes`: `output[indices] = value`.

    With a reduction, `value` is the epilogue, and holds `Acc`. `layers` are the user's layers
    whose work is done here; the block's cycles go to the first.
    """

    name: str
    layers: tuple[Layer, ...]
    axes: tuple[Axis, ...]
    output: str
    indices: tuple[Affine, ...]
    value: Expr
    reduction: Reduction | None = None


@dataclass(frozen=True)
class Loop:
    """Steps through the current range of one of the block's axes, `step` points at a time.

    Inside the loop, that axis ranges over the step alone; the last step may be short.
    """

    axis: str
    step: int


@dataclass(frozen=True)
class Copy:
    """Holds the part of `buffer` that is touched inside the first `depth` loops in `staging`.

    An operand is copied in before those loops' body, and the output is copied out after it.
    Successive copies take the staging buffer's first axis in turn.
    """

    buffer: str
    staging: str
    depth: int


@dataclass(frozen=True)
class Nest:
    """A block inside its loops, outermost first. `kernel` names the micro-kernel for a tile.

    The epilogue applies after the last tile of the reduction.
    """

    block: Block
    loops: tuple[Loop, ...] = ()
    copies: tuple[Copy, ...] = ()
    kernel: str | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """A backend's own primitive: an instruction, or an external function."""

    name: str
    args: Mapping[str, int | str]


Statement = Nest | Call
S = TypeVar("S", covariant=True)


@dataclass(frozen=True)
class View:
    """Where a buffer's elements lie in `base`, a buffer that is no view; counted in elements."""

    base: str
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Buffer:
    """A tensor's storage. One that holds a tensor of the graph has that tensor's name."""

    type: TensorType
    constant: Constant | None = None
    view: View | None = None
    space: str = "external"
    address: int | None = None  # in bytes, once storage is flattened


@dataclass(frozen=True)
class Routine(Generic[S]):
    """One region: its statements run in order. `attrs` holds JSON values, for passes' own use."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    buffers: Mapping[str, Buffer]
    body: tuple[S, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Function(Routine[Statement]):
    """A region in the loop IR. A backend's own IR is a `Routine` of other statements."""
