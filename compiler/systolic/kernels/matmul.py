"""Sums of activations times weights on the array: convolutions, dense layers, matrix products."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from systolab.compiler.kit import Array, Block, DType, Function, Read, Target, axes_in
from systolab.compiler.systolic.emission.footprint import weight_lines
from systolab.compiler.systolic.emission.memory import by_column_tile
from systolab.compiler.systolic.emission.stream import Stream
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import MAX_COUNT, Relative, Space
from systolab.compiler.systolic.isa.limits import unavailable
from systolab.compiler.systolic.isa.timing import array_latency
from systolab.compiler.systolic.kernels.epilogue import byte
from systolab.compiler.systolic.kernels.head_start import head_start
from systolab.compiler.systolic.kernels.kernel import Grain, Kernel, Limit, Work
from systolab.compiler.systolic.kernels.requantization import is_constant
from systolab.compiler.systolic.kernels.window import (
    WindowMatch,
    factors,
    match_window,
    offset_read,
)
from systolab.compiler.systolic.tiles.access import MismatchError
from systolab.compiler.systolic.tiles.ir import NO_AXIS, WEIGHTS, Geometry
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.systolic.tiles.tilings import Tilings


@dataclass(frozen=True)
class MatmulKernel(Kernel):
    """Weights that are i4 on chip are packed. Computed ones are fetched as they lie."""

    name: str = "matmul"
    summary: str = "convolutions and dense layers on the array"
    is_local: ClassVar[bool] = True
    spaces: ClassVar[Mapping[str, str]] = {**Kernel.spaces, "weights": WEIGHTS}

    def recognise(self, block: Block, function: Function, target: Target) -> WindowMatch:
        activation, weight = factors(block, function)
        weights, weight_zp = offset_read(weight)
        constant = is_constant(weights, function)
        fixed = () if constant else axes_in(weights)
        found = match_window(self, block, function, target, activation, mixes=True, fixed=fixed)
        if not constant:
            _check_matrix(found, weights)
            attrs = {"weight_zp": byte(weight_zp), "input_zp": byte(found.input_zp)}
            if (
                found.input_zp
                and _has_spare_row(found.geometry, target)
                and not found.epilogue.biased
            ):
                attrs["relative"] = int(found.source.fill is None)
            return replace(found, weights=weights, input_zp=0, attrs=attrs)
        found = found.weighted(weights, weight_zp)
        if "int4" in target.extensions and not weight_zp:
            return replace(found, weight_type=function.buffers[weights.buffer].type.dtype)
        return found

    def grain(self, task: Task, target: Target) -> Grain:
        """Small groups share the array, with their weights on its diagonal."""
        extents, axes = task.extents, task.geometry
        fit = min(target.cols // extents[axes.channel], target.rows // extents[axes.depth])
        groups = max(1, min(fit, extents[axes.group]))
        spare = not task.operands["weights"].constant and _has_spare_row(axes, target)
        return Grain(target.rows * (1 + _packed(task)), groups, spare=spare)

    def limits(self, task: Task, tilings: Tilings, target: Target) -> Iterable[Limit]:
        axes, tile, most = task.geometry, tilings.tile, self.grain(task, target).groups
        whole = [tile[axis] == task.extents[axis] for axis in (axes.channel, axes.depth)]
        yield from super().limits(task, tilings, target)
        if self.grain(task, target).spare:
            yield Limit(f"the step of {axes.x} must be below {MAX_COUNT}", tile[axes.x] < MAX_COUNT)
        yield Limit(
            f"a tile must have one group, or up to {most} whole ones",
            (tile[axes.group] == 1) | (tile[axes.group] <= most) & whole[0] & whole[1],
        )

    def work(self, task: Task, tilings: Tilings, target: Target) -> Work:
        axes, tile, extents, packed = task.geometry, tilings.tile, task.extents, _packed(task)
        tap_y, tap_x, depth = axes.reduction_axes
        source, x = task.operands["input"], task.slides[1]
        run = extents[depth] * source.element_bytes
        pitch = source.strides[x.dimension or 0] if source.on_chip else run
        adjacent = x.dilation * pitch == run and axes.group == NO_AXIS
        folds = extents[tap_y] * np.where(
            adjacent & (tile[depth] == extents[depth]),
            tilings.pieces(tap_x, target.rows, extents[depth]),
            extents[tap_x] * tilings.pieces(depth, target.rows),
        )
        lines = extents[tap_y] * extents[tap_x] * extents[depth] * tile[axes.group] / (1 + packed)
        weight_bytes = tile[axes.group] ** 2 * tile[axes.channel] * tile[tap_y] * tile[tap_x]
        # Short runs of 4-bit weights are not packed, so only whole pairs of folds count as half.
        halved = packed & (tile[depth] % (2 * target.rows) == 0)
        columns, reads = tilings.column_tiles(target.cols), lines / target.segments
        return Work(
            columns * np.maximum(folds * tilings.pixels, reads * tilings.pixel_tiles),
            tilings.count(*extents),
            weight_bytes * tile[depth] / (1 + halved),
            array_latency(target),
        )

    def lower(self, tile: Tile) -> None:
        """A kernel row whose taps lie side by side is one run, so few channels fill the rows."""
        task, stream, fields, attrs = tile.task, tile.stream, tile.sliding(), tile.compute.attrs
        run = tile.size(task.geometry.group) * tile.size(task.geometry.depth)
        adjacent = fields["tap_x"] == run * task.operands["input"].element_bytes
        if adjacent and run * fields["taps_x"] <= MAX_COUNT:
            run *= fields["taps_x"]
            fields |= {"taps_x": 1, "tap_x": 0}
        packed = _packed(task)
        if task.operands["weights"].constant:
            part = task.weight_ranges(tile.ranges)
            lines = weight_lines(run, packed, stream.target.rows)
            size = fields["channels"] * fields["taps_y"] * fields["taps_x"] * lines
            weights = tile.fetch("weights", (part, run), size, lambda: _pack(tile, part, run))
        else:
            weights = _load_matrix(tile, run, fields["channels"])
        fields["run"], fields["weights"] = run, weights
        fields["weight_zp"] = attrs.get("weight_zp", 0)
        # No bias can hold zero point × unknown weights. A window of padding alone works it out.
        if attrs.get("relative"):
            step = max(fields["step_x"], run)
            fields |= {
                "source": fields["source"] + fields["origin_x"],
                "origin_x": -step,
                "step_x": step,
            }
            fields |= {"limit_x": fields["width"] * step, "width": fields["width"] + 1}
            stream.emit("conv", **fields | {"pad": attrs["input_zp"]})
            return
        for half in head_start(tile, {**fields, "packed": int(packed)}):
            stream.add("conv", half)
        owed = -attrs.get("input_zp", 0)  # with no `Relative`, that takes a window for each
        while owed:
            fields |= {"limit_y": 0, "pad": min(owed, 127), "accumulate": 1}
            stream.emit("conv", **fields)
            owed -= fields["pad"]


def _has_spare_row(geometry: Geometry, target: Target) -> bool:
    """Whether a line of pixels can have one of padding before it, for a `Relative`."""
    return geometry.y == NO_AXIS and not unavailable(Relative, target.isa_revision)


def _packed(task: Task) -> bool:
    return task.operands["weights"].dtype is DType.I4


def _check_matrix(found: WindowMatch, weights: Read) -> None:
    """Weights that are no constant are loaded as they lie, a line of channels at a time."""
    matrix, axes = found.access(weights), found.geometry
    lines = {axis for index in matrix.indices[:-1] for axis, _ in index.terms}
    if (
        matrix.dtype is not DType.I8
        or {axes.group, axes.tap_y, axes.tap_x} != {NO_AXIS}
        or matrix.indices[-1].terms != ((axes.channel, 1),) * (axes.channel != NO_AXIS)
        or not lines <= {axes.depth, *axes.outer}
        or matrix.is_padded(found.extents)
    ):
        raise MismatchError("its weights are no constant, and no plain int8 matrix either")


def _pack(tile: Tile, part: tuple[tuple[int, int], ...], run: int) -> Array:
    """The lines of a part of the weights, in the order in which `Conv` reads them."""
    weights = tile.task.weights[tuple(slice(*span) for span in part)]
    groups, channels, taps_y, taps_x, depth = weights.shape
    if groups > 1:
        shape = groups, channels, taps_y, taps_x, groups, depth
        diagonal = np.full(shape, tile.compute.attrs.get("weight_zp", 0), np.int8)
        for group in range(groups):
            diagonal[group, ..., group, :] = weights[group]
        weights = diagonal
    taps = weights.reshape(groups * channels, -1, run)
    rows, packed = tile.stream.target.rows, _packed(tile.task)
    starts = range(0, run, rows * (1 + packed))
    order = np.concatenate([np.arange(start, min(start + rows, run))[::-1] for start in starts])
    lines = taps[..., order]
    if packed:
        high = np.pad(taps, ((0, 0), (0, 0), (0, rows)))[..., order + rows]
        lines = lines & 15 | high << 4
    return by_column_tile(lines.reshape(len(lines), -1), tile.stream.target.cols)


def _load_matrix(tile: Tile, run: int, channels: int) -> int:
    """Gathers a tile of a matrix into the weight buffer, each fold's last line first."""
    stream, rows, cols = tile.stream, tile.stream.target.rows, tile.stream.target.cols
    matrix = tile.task.operands["weights"]
    offsets = zip(matrix.first(tile.ranges), matrix.strides, strict=True)
    corner = stream.address_of(matrix) + sum(index * stride for index, stride in offsets)
    key = tile.compute.operands["weights"].buffer, corner
    first, missing = stream.rings[Space.WEIGHTS].hold(key, run * channels)
    line = matrix.stride_of(tile.task.geometry.depth, matrix.strides)
    whole, rest = divmod(run, rows)
    tiles, spare = divmod(channels, cols)
    if matrix.on_chip:  # a Move walks the column tiles itself
        parts = [(0, tiles * cols), (tiles * cols, spare)]
    else:
        parts = [(column, min(cols, channels - column)) for column in range(0, channels, cols)]
    for column, width in (it for it in parts if it[1] and missing):
        for start, folds, lines in ((0, whole, rows), (whole * rows, 1, rest)):
            if folds and lines:
                size = min(width, cols)
                origin, place = corner + column + start * line, first + column * run + start * size
                if matrix.on_chip:
                    _move_folds(stream, origin, place, (folds, lines, width), line, run)
                else:
                    _load_folds(stream, origin, place, (folds, lines, width), line)
    return first


def _move_folds(
    stream: Stream, origin: int, place: int, shape: tuple[int, int, int], line: int, run: int
) -> None:
    (folds, lines, channels), target = shape, stream.target
    width = min(channels, target.cols)
    stream.emit(
        "move",
        to_weights=1,
        height=folds,
        width=lines,
        channels=channels,
        source=origin,
        source_y=lines * line * (folds > 1),
        source_x=line,
        destination=place + (lines - 1) * width,
        destination_tile=run * target.cols,
        destination_y=lines * width,
        destination_x=-width,
    )


def _load_folds(
    stream: Stream, origin: int, place: int, shape: tuple[int, int, int], line: int
) -> None:
    (folds, lines, width), rows = shape, stream.target.rows
    stream.emit(
        "load",
        space=int(Space.WEIGHTS),
        external=origin + (lines - 1) * line,
        local=place,
        length=width,
        lines=lines,
        planes=folds,
        external_line=-line,
        external_plane=rows * line,
        local_line=width,
        local_plane=rows * width,
    )
