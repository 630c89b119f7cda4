"""What the kernels without accumulators share: a tile's axes as an instruction's two loops."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import mul
from typing import ClassVar, NamedTuple

from systolab.compiler.kit import Target
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import MAX_COUNT, Unit
from systolab.compiler.systolic.kernels.kernel import Kernel, Limit
from systolab.compiler.systolic.tiles.access import Access
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.systolic.tiles.tilings import Numbers, Tilings

Strides = Mapping[str, int]  # by axis


@dataclass(frozen=True)
class RowKernel(Kernel):
    """It goes from the scratchpad to the scratchpad. Any tile will do that has whole reductions."""

    unit: ClassVar[Unit] = Unit.POST

    def limits(self, task: Task, tilings: Tilings, target: Target) -> Iterator[Limit]:
        for axis in task.extents:
            yield Limit(f"a step must be at most {MAX_COUNT}", tilings.tile[axis] <= MAX_COUNT)
            if axis not in task.operands["output"].axes:
                whole = tilings.tile[axis] == task.extents[axis]
                yield Limit(f"no loop may cut {axis}, as a kernel has no output along it", whole)


class Place(NamedTuple):
    """Where a tile of an operand begins, and how far a step of each axis moves it."""

    address: int
    strides: Strides


class Loops(NamedTuple):
    """Each has some axes that step as one, the fastest first. `others` take an instruction each."""

    inner: tuple[str, ...]
    outer: tuple[str, ...]
    others: tuple[str, ...]


def strides_of(access: Access, layout: Sequence[int] | None = None) -> dict[str, int]:
    return {axis: access.stride_of(axis, layout or access.strides) for axis in sorted(access.axes)}


def unit_axis(access: Access) -> str | None:
    """The axis along which its elements lie side by side."""
    return next((a for a, it in strides_of(access).items() if it == access.element_bytes), None)


def choose_loops(
    sizes: Mapping[str, int],
    operands: Sequence[Strides],
    inner: str | None,
    outer: str | None = None,
) -> Loops:
    """Each loop takes in the axes that continue it in every operand. `outer` is the longest."""

    def grown(seed: str | None, free: Sequence[str]) -> tuple[str, ...]:
        if seed is None:
            return ()
        axes, count = [seed], sizes[seed]
        while following := [
            axis
            for axis in free
            if axis not in axes and count * sizes[axis] <= MAX_COUNT
            if all(it.get(axis, 0) == it.get(seed, 0) * count for it in operands)
        ]:
            axes.append(following[0])
            count *= sizes[following[0]]
        return tuple(axes)

    free = [axis for axis, size in sizes.items() if size > 1]
    first = grown(inner, [axis for axis in free if axis != outer])
    free = [axis for axis in free if axis not in first]
    choices = [grown(axis, free) for axis in ([outer] if outer else reversed(free))]
    second = max(choices, key=lambda axes: math.prod(sizes[it] for it in axes), default=())
    return Loops(first, second, tuple(axis for axis in free if axis not in second))


def own_sizes(task: Task, sizes: Mapping[str, int]) -> dict[str, int]:
    """Without the axes of a nest that this kernel does not have."""
    own = {axis for access in task.operands.values() for axis in access.axes}
    return {axis: size for axis, size in sizes.items() if axis in own}


def tile_counts(loops: Loops, tilings: Tilings) -> tuple[Numbers, Numbers, Numbers]:
    """The lengths of an instruction's two loops, and the instructions in all tiles."""
    inner, outer, others = (
        math.prod((tilings.tile[axis] for axis in axes), start=tilings.one) for axes in loops
    )
    return inner, outer, others * tilings.count(*tilings.extents)


def addresses_of(tile: Tile) -> dict[str, int]:
    """Of its operands by role, in bytes; and as `probe`, of its output's tensor, in elements."""
    operands, ranges = tile.task.operands, tile.ranges
    found = {role: it.address_of(operands[role].first(ranges)) for role, it in tile.images.items()}
    output = operands["output"]
    first = output.offset + sum(map(mul, output.first(ranges), output.strides))
    found["probe"] = first // output.element_bytes
    return found


def places_of(tile: Tile) -> dict[str, Place]:
    """`addresses_of`, with their strides."""
    operands, output = tile.task.operands, tile.task.operands["output"]
    strides = {role: strides_of(operands[role], it.strides) for role, it in tile.images.items()}
    strides["probe"] = {a: it // output.element_bytes for a, it in strides_of(output).items()}
    return {role: Place(first, strides[role]) for role, first in addresses_of(tile).items()}


def corners(
    places: Mapping[str, Place], axes: Sequence[str], sizes: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Each operand's address at every point of these axes."""
    for point in itertools.product(*(range(sizes[axis]) for axis in axes)):
        yield {
            role: first + sum(strides.get(a, 0) * at for a, at in zip(axes, point, strict=True))
            for role, (first, strides) in places.items()
        }


def stride_along(place: Place, axes: Sequence[str]) -> int:
    return place.strides.get(axes[0], 0) if axes else 0


def probe(tile: Tile, element: int, stride: int) -> dict[str, int | str]:
    tensor = tile.task.operands["output"].base
    return {
        "probe_tensor": tensor,
        "probe_element": element,
        "probe_element_y": 0,
        "probe_element_x": stride,
    }
