"""A `Compute` with its operands resolved to storage: what a kernel's limits and cost depend on."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from systolab.compiler.kit import Array
from systolab.compiler.systolic.tiles.access import Access, ConstantRead, Ranges
from systolab.compiler.systolic.tiles.ir import Compute, Geometry, TileFunction, TileNest


class Slide(NamedTuple):
    """One of a window's two directions: index `dimension` is stride × axis + dilation × tap.

    With no `dimension`, it runs along the channels, if it has an axis at all.
    """

    dimension: int | None
    axis: str
    tap: str
    stride: int
    dilation: int


@dataclass(frozen=True)
class Task:
    """Tasks of the same form are equal, and share their tiling.

    An operand that is a copy stands for the tensor that it is a copy of, in the copy's type.
    """

    axes: tuple[tuple[str, int], ...]  # every axis with its extent, NO_AXIS among them
    geometry: Geometry
    accesses: tuple[tuple[str, Access], ...]
    attrs: tuple[tuple[str, int], ...] = ()  # those that its cost depends on

    @staticmethod
    def of(
        function: TileFunction, nest: TileNest, compute: Compute, costed: Collection[str] = ()
    ) -> "Task":
        extents, origins, accesses = nest.extents, nest.origins, []
        for role, read in compute.operands.items():
            origin = origins.get(read.buffer, read.buffer)
            access = Access.of(function, origin, read.indices, extents)
            dtype = function.buffers[read.buffer].type.dtype
            accesses.append(
                (role, access if dtype is access.dtype else replace(access, dtype=dtype))
            )
        attrs = tuple((name, compute.attrs[name]) for name in costed if name in compute.attrs)
        return Task(tuple(extents.items()), compute.geometry, tuple(accesses), attrs)

    @cached_property
    def extents(self) -> Mapping[str, int]:
        return dict(self.axes)

    @cached_property
    def operands(self) -> Mapping[str, Access]:
        return dict(self.accesses)

    @cached_property
    def slides(self) -> tuple[Slide, Slide]:
        """How the window moves down and across the input."""
        geometry = self.geometry
        return self._slide(geometry.y, geometry.tap_y), self._slide(geometry.x, geometry.tap_x)

    @cached_property
    def window_ranges(self) -> Callable[[Ranges], Hashable]:
        """Picks, of a tile's ranges, those that its window on the input depends on."""
        slides = (axis for it in self.slides for axis in (it.axis, it.tap))
        return itemgetter(*sorted(self.operands["input"].axes.union(slides)))

    @cached_property
    def weight_ranges(self) -> Callable[[Ranges], tuple[tuple[int, int], ...]]:
        return itemgetter(*self.geometry.weight_axes)

    @cached_property
    def weights(self) -> Array:
        """Constant weights, over the geometry's `weight_axes`."""
        axes = self.geometry.weight_axes
        return ConstantRead(self.operands["weights"], axes, self.extents).array()

    def _slide(self, axis: str, tap: str) -> Slide:
        for dimension, index in enumerate(self.operands["input"].indices[:-1]):
            steps = dict(index.terms)
            if axis in steps or tap in steps:
                return Slide(dimension, axis, tap, steps.get(axis, 1), steps.get(tap, 1))
        return Slide(
            None, axis, tap, dict(self.operands["input"].indices[-1].terms).get(axis, 1), 1
        )
