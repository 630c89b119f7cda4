"""The tiles that a nest's loops cut, for many choices of steps at once."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from systolab.compiler.kit import Loop
from systolab.compiler.systolic.kernels.access import Access
from systolab.compiler.systolic.kernels.operation import Operation

Numbers = NDArray[np.float64]  # one for each choice; floats, since counts of cycles can be vast


def ceil_div(number: Numbers | float, unit: Numbers | float) -> Numbers:
    return np.asarray(np.ceil(number / unit))


class Tilings:
    """Loops in one order. Depth d is the place inside the first d loops."""

    def __init__(self, operation: Operation, loops: Sequence[tuple[str, Numbers]]) -> None:
        self.operation = operation
        self.axes = [axis for axis, _ in loops]
        self.one = np.ones(len(loops[0][1]) if loops else 1)
        self.sizes = [{axis: extent * self.one for axis, extent in operation.axes}]
        self._trips = []
        for axis, step in loops:
            around = self.sizes[-1]
            self._trips.append(ceil_div(around[axis], step))
            self.sizes.append(around | {axis: np.minimum(around[axis], step)})
        reducing = [d for d, axis in enumerate(self.axes) if axis in operation.reduction_axes]
        self.innermost = len(loops)
        self.summed = min(reducing, default=self.innermost)  # the depth of a finished sum
        self.tile = self.sizes[-1]

    @staticmethod
    def of(operation: Operation, loops: Sequence[Loop]) -> "Tilings":
        return Tilings(operation, [(loop.axis, np.array([float(loop.step)])) for loop in loops])

    def count(self, *axes: str) -> Numbers:
        """How many tiles the loops cut along these axes."""
        count = self.one
        for axis, trips in zip(self.axes, self._trips, strict=True):
            if axis in axes:
                count = count * trips
        return count

    def changes(self, axes: Collection[str], depth: int) -> Numbers:
        """How often, at a depth, the ranges of these axes differ from what they last were."""
        changes = visits = self.one
        for axis, trips in zip(self.axes[:depth], self._trips, strict=False):
            visits = visits * trips
            if axis in axes:
                changes = np.where(trips > 1, visits, changes)
        return changes

    def pieces(self, axis: str, unit: int, scale: Numbers | float = 1) -> Numbers:
        """The pieces of at most `unit` in all tiles of an axis, each `scale` times as long."""
        whole, rest = np.divmod(self.operation.extents[axis], self.tile[axis])
        return whole * ceil_div(self.tile[axis] * scale, unit) + ceil_div(rest * scale, unit)

    def box(self, access: Access, depth: int) -> list[Numbers]:
        """The shape of the largest part of a buffer that is touched inside a depth."""
        sizes = self.sizes[depth]
        return [
            np.minimum(extent, sum((step * (sizes[a] - 1) for a, step in index.terms), self.one))
            for index, extent in zip(access.indices, access.shape, strict=True)
        ]

    def box_bytes(self, access: Access, depth: int) -> Numbers:
        return np.asarray(np.prod(self.box(access, depth), axis=0) * access.element_bytes)
