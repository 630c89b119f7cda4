"""Copies of bytes whose neighbours in the result lie apart in the source."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from systolab.compiler.integers import ceil_div
from systolab.compiler.kit import Block, DType, Function, Read, Target, extents_of
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import Move
from systolab.compiler.systolic.isa.limits import unavailable
from systolab.compiler.systolic.isa.timing import HANDOVER, move_latency, square_side
from systolab.compiler.systolic.kernels.kernel import Matched, Work
from systolab.compiler.systolic.kernels.vector.lowering import is_lookup
from systolab.compiler.systolic.kernels.vector.rows import (
    RowKernel,
    choose_loops,
    corners,
    own_sizes,
    places_of,
    probe,
    stride_along,
    strides_of,
    tile_counts,
    unit_axis,
)
from systolab.compiler.systolic.tiles.access import Access, OtherKindError
from systolab.compiler.systolic.tiles.builder import NestBuilder
from systolab.compiler.systolic.tiles.ir import SCRATCHPAD, Geometry
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.systolic.tiles.tilings import Tilings


@dataclass(frozen=True)
class _Transposition(Matched):
    kernel: str
    geometry: Geometry
    source: Read

    def build(self, nest: NestBuilder) -> None:
        operands = {"input": self.source, "output": Read(nest.block.output, nest.block.indices)}
        nest.compute(self.kernel, self.geometry, operands, {}, matched=True)


@dataclass(frozen=True)
class TransposeKernel(RowKernel):
    """The source's bytes lie side by side along `channel`, and the result's along `x`."""

    name: str = "transpose"
    summary: str = "transposition, a square of bytes at a time"
    is_local: ClassVar[bool] = True
    spaces: ClassVar[Mapping[str, str]] = {"input": SCRATCHPAD, "output": SCRATCHPAD}

    def recognise(self, block: Block, function: Function, target: Target) -> Matched:
        read, extents = block.value, extents_of(block)
        if reason := unavailable(Move, target.isa_revision):
            raise OtherKindError(reason)
        if block.reduction or not isinstance(read, Read) or is_lookup(read):
            raise OtherKindError("it is no copy")
        source = Access.of(function, read.buffer, read.indices, extents)
        output = Access.of(function, block.output, block.indices, extents)
        channel, x = unit_axis(source), unit_axis(output)
        if not channel or not x or channel == x or source.is_padded(extents):
            raise OtherKindError("it is no transposition")
        gaps = any(
            len(it.terms) > 1 or any(step > 1 for _, step in it.terms) for it in output.indices
        )
        if gaps or {source.dtype, output.dtype} != {DType.I8}:
            raise OtherKindError("it does not fill its result with bytes")
        others = tuple(axis for axis in extents if axis in output.axes - {channel, x})
        return _Transposition(self.name, Geometry(x=x, channel=channel, outer=others), read)

    def work(self, task: Task, tilings: Tilings, target: Target) -> Work:
        source, output = (strides_of(task.operands[role]) for role in self.spaces)
        axes, side = task.geometry, square_side(target)
        loops = choose_loops(own_sizes(task, task.extents), [source, output], axes.channel, axes.x)
        channels, width, instructions = tile_counts(loops, tilings)
        squares = ceil_div(channels, side) * ceil_div(width, side)
        each = (squares + 1) * side + move_latency(target) + HANDOVER
        return Work(instructions * each, instructions, 0 * each, 0)

    def lower(self, tile: Tile) -> None:
        task, places = tile.task, places_of(tile)
        sizes = own_sizes(task, {axis: tile.size(axis) for axis in task.extents})
        strides = [it.strides for it in places.values()]
        loops = choose_loops(sizes, strides, task.geometry.channel, task.geometry.x)
        channels, width = (math.prod(sizes[axis] for axis in it) for it in loops[:2])
        for at in corners(places, loops.others, sizes):
            tile.stream.emit(
                "move",
                width=width,
                channels=channels,
                source=at["input"],
                source_x=stride_along(places["input"], loops.outer),
                destination=at["output"],
                destination_x=stride_along(places["output"], loops.inner),
                transpose=1,
                **probe(tile, at["probe"], stride_along(places["probe"], loops.inner)),
            )
