"""The tile IR's data.

A nest's statements run in order. Each sees the range of every axis that the loops around it have
left: its tile. A `Read` stands for all the elements that it touches in that tile, and takes whole
any last dimensions that it has no index for.

Nests run in order too, but for those of a `Chain`, which share a loop over their stripes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from systolab.compiler.kit import Axis, Loop, Read, Routine

EXTERNAL = "external"
SCRATCHPAD = "scratchpad"
WEIGHTS = "weights"
PARAMETERS = "parameters"
ACCUMULATORS = "accumulators"
SPACES = (EXTERNAL, SCRATCHPAD, WEIGHTS, PARAMETERS, ACCUMULATORS)

NO_AXIS = ""  # stands for an axis that a block lacks; its extent is 1


class Slots(NamedTuple):
    """Consecutive places of `size` bytes in the scratchpad, which windows take in turn."""

    address: int
    number: int
    size: int


@dataclass(frozen=True)
class Alloc:
    """Room on chip for a window of a buffer, until the end of the body that it stands in.

    The buffer has the whole tensor's type. Only the scratchpad has `slots`: the other spaces are
    rings, which give a window its place when it is first needed.
    """

    window: Read
    slots: Slots | None = None


@dataclass(frozen=True)
class TileCopy:
    """Moves an allocated buffer's window from or to external memory, unless it is there already.

    The kernel that reads a window in a ring chooses its layout, and fetches it piece by piece.
    """

    source: str
    destination: str


@dataclass(frozen=True)
class Geometry:
    """The roles of a kernel's axes."""

    y: str = NO_AXIS
    x: str = NO_AXIS
    tap_y: str = NO_AXIS
    tap_x: str = NO_AXIS
    group: str = NO_AXIS  # the output channel is group × extent of `channel` + channel
    channel: str = NO_AXIS
    depth: str = NO_AXIS  # the reduction over input channels
    outer: tuple[str, ...] = ()  # other pixel axes, such as the batch; a tile has one point of each

    @property
    def pixel_axes(self) -> tuple[str, ...]:
        return *self.outer, self.y, self.x

    @property
    def channel_axes(self) -> tuple[str, str]:
        return self.group, self.channel

    @property
    def reduction_axes(self) -> tuple[str, str, str]:
        return self.tap_y, self.tap_x, self.depth

    @property
    def weight_axes(self) -> tuple[str, ...]:
        return *self.channel_axes, *self.reduction_axes


@dataclass(frozen=True)
class Compute:
    """One kernel's work on the tile. The first to write a window of sums replaces what it held."""

    kernel: str
    block: str  # that it came from
    layer: str  # that its cycles go to
    geometry: Geometry
    operands: Mapping[str, Read]  # by role; "output" is written, and the others are read
    attrs: Mapping[str, int] = field(default_factory=dict)
    lower: str | None = None  # a micro-kernel that took this kernel's match, and emits in its place


@dataclass(frozen=True)
class For:
    """Steps through the current range of an axis; the last step may be short."""

    axis: str
    step: int
    body: "Body"


Body = tuple[For | Alloc | TileCopy | Compute, ...]


class Stripe(NamedTuple):
    """In round r of its chain, a nest runs over `step` points of an axis, from r·step - delay.

    The rounds start again for each point of the `outer` axis.
    """

    axis: str
    step: int
    delay: int = 0
    outer: str = NO_AXIS


class Band(NamedTuple):
    """A tensor that is never whole: `size` bytes at its address hold the rows that are in use."""

    tensor: str
    size: int


@dataclass(frozen=True)
class Chain:
    """So many nests in a row take turns, a stripe at a time. A schedule names it by its number."""

    number: int
    length: int
    bands: tuple[Band, ...] = ()


@dataclass(frozen=True)
class TileNest:
    """The statements of one block, or of several that share their axes."""

    axes: tuple[Axis, ...]
    body: Body
    stripe: Stripe | None = None  # in a chain
    chain: Chain | None = None  # that begins with it

    @property
    def stripe_extents(self) -> dict[str, int]:
        """The most that its outermost statements see of each axis."""
        extents, stripe = self.extents, self.stripe
        if stripe:
            extents |= {stripe.outer: 1, stripe.axis: min(stripe.step, extents[stripe.axis])}
        return extents

    @property
    def extents(self) -> dict[str, int]:
        return {NO_AXIS: 1} | {axis.name: axis.extent for axis in self.axes}

    @cached_property
    def _flat(self) -> list[Alloc | TileCopy | Compute]:
        return [it for it, _ in statements(self.body)]

    @property
    def computes(self) -> list[Compute]:
        return [it for it in self._flat if isinstance(it, Compute)]

    @property
    def allocs(self) -> dict[str, Alloc]:
        return {it.window.buffer: it for it in self._flat if isinstance(it, Alloc)}

    @property
    def origins(self) -> dict[str, str]:
        """The tensor that each allocated buffer is a copy of, in the order of the copies."""
        allocs = self.allocs
        copies = (it for it in self._flat if isinstance(it, TileCopy))
        pairs = ((it.source, it.destination) for it in copies)
        return dict(pair if pair[0] in allocs else pair[::-1] for pair in pairs)

    @property
    def buffers(self) -> set[str]:
        """All that it names."""
        reads = (read.buffer for it in self.computes for read in it.operands.values())
        return {*reads, *self.allocs, *self.origins.values()}

    @property
    def loops(self) -> tuple[Loop, ...]:
        """Those around the first kernel, outermost first."""
        return next(loops for it, loops in statements(self.body) if isinstance(it, Compute))

    @property
    def is_fused(self) -> bool:
        return len({it.block for it in self.computes}) > 1


@dataclass(frozen=True)
class TileFunction(Routine[TileNest]):
    """One region. Its buffers are the loop IR's, and those that its nests allocate."""

    @cached_property
    def bands(self) -> Mapping[str, int]:
        """The size of each tensor's band."""
        return dict(band for nest in self.body if nest.chain for band in nest.chain.bands)

    def held_bytes(self, tensor: str) -> int:
        return self.bands.get(tensor, self.buffers[tensor].type.nbytes)


def statements(
    body: Body, loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Alloc | TileCopy | Compute, tuple[Loop, ...]]]:
    """Every statement but the loops, in order, with the loops around it."""
    for statement in body:
        if isinstance(statement, For):
            yield from statements(statement.body, (*loops, Loop(statement.axis, statement.step)))
        else:
            yield statement, loops
