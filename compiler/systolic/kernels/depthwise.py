"""Weighted sums in which each channel reads only itself: each column filters its own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from systolab.compiler.kit import Array, Block, Function, Target
from systolab.compiler.systolic.emission.memory import by_column_tile
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import Depthwise
from systolab.compiler.systolic.isa.timing import array_latency
from systolab.compiler.systolic.kernels.kernel import Grain, Kernel, Limit, Work
from systolab.compiler.systolic.kernels.polyphase import passes
from systolab.compiler.systolic.kernels.window import (
    WindowMatch,
    factors,
    match_window,
    offset_read,
)
from systolab.compiler.systolic.tiles.access import MismatchError
from systolab.compiler.systolic.tiles.ir import WEIGHTS
from systolab.compiler.systolic.tiles.task import Slide, Task
from systolab.compiler.systolic.tiles.tilings import Numbers, Tilings
from systolab.compiler.target import LINE_PIXELS


@dataclass(frozen=True)
class DepthwiseKernel(Kernel):
    name: str = "depthwise"
    summary: str = "a depthwise kernel in one pass"
    is_local: ClassVar[bool] = True
    spaces: ClassVar[Mapping[str, str]] = {**Kernel.spaces, "weights": WEIGHTS}

    def recognise(self, block: Block, function: Function, target: Target) -> WindowMatch:
        activation, weight = factors(block, function)
        found = match_window(self, block, function, target, activation)
        if found.access(found.source).leaves(-1, found.extents):
            raise MismatchError("its channels are padded")
        return found.weighted(*offset_read(weight))

    def grain(self, task: Task, target: Target) -> Grain:
        return Grain(target.rows, taps=(target.depthwise_lines, target.depthwise_taps))

    def limits(self, task: Task, tilings: Tilings, target: Target) -> Iterable[Limit]:
        yield from super().limits(task, tilings, target)
        if target.depthwise_lines > 1:
            widest, tile = LINE_PIXELS + 1 - target.depthwise_taps, tilings.tile
            fits = (tile[task.geometry.x] <= widest) | (tile[task.geometry.tap_y] == 1)
            yield Limit(f"a depthwise tile must be at most {widest} wide", fits)

    def work(self, task: Task, tilings: Tilings, target: Target) -> Work:
        axes, tile, tiles = task.geometry, tilings.tile, tilings.count(*task.extents)
        down, passes_y, lines = _streamed(tilings, task.slides[0], target.depthwise_lines)
        across, passes_x, _ = _streamed(tilings, task.slides[1], target.depthwise_taps)
        lines = lines * passes_x * target.depthwise_taps
        each = np.maximum(down * across, lines)
        # The last tile of each direction may be short.
        fullness = tilings.pixels / (tilings.pixel_tiles * tile[axes.y] * tile[axes.x])
        area = tile[axes.y] * tile[axes.x] * passes_y * passes_x
        each = each - np.minimum(area, each) * (1 - fullness)
        return Work(
            each * tiles / tilings.count(axes.channel) * tilings.column_tiles(target.cols),
            tiles * passes_y * passes_x,
            lines * tile[axes.channel],
            array_latency(target),
        )

    def lower(self, tile: Tile) -> None:
        target, (slide_y, slide_x) = tile.stream.target, tile.task.slides
        y, x, shared = tile.window()
        first_y, first_x = tile.ranges[slide_y.tap][0], tile.ranges[slide_x.tap][0]
        lines, taps = target.depthwise_lines, target.depthwise_taps
        for down in passes(y.outputs, y.taps, slide_y.stride, slide_y.dilation, lines):
            for across in passes(x.outputs, x.taps, slide_x.stride, slide_x.dilation, taps):
                part = tile.channels, _shifted(down.taps, first_y), _shifted(across.taps, first_x)
                size = shared["channels"] * len(down.taps) * taps
                weights = tile.fetch("weights", part, size, partial(_pack, tile, *part))
                walk = {
                    "origin_y": y.origin + down.origin * y.pitch,
                    "origin_x": x.origin + across.origin * x.pitch,
                    "step_y": down.step * y.pitch,
                    "step_x": across.step * x.pitch,
                    "height": len(down.outputs),
                    "width": len(across.outputs),
                    "taps_y": len(down.taps),
                    "taps_x": len(across.taps),
                }
                tile.stream.emit(
                    "depthwise",
                    **shared,
                    **walk | (_borders(shared | walk) if target.isa_revision > 1 else {}),
                    acc=tile.acc + down.outputs.start * x.outputs + across.outputs.start,
                    acc_tile=y.outputs * x.outputs * (shared["channels"] > target.cols),
                    acc_y=down.outputs.step * x.outputs * (len(down.outputs) > 1),
                    acc_x=across.outputs.step if len(across.outputs) > 1 else 1,
                    accumulate=int(tile.accumulate or bool(down.taps.start or across.taps.start)),
                    weights=weights,
                    weight_zp=tile.compute.attrs.get("weight_zp", 0),
                )


def _borders(fields: Mapping[str, int]) -> dict[str, int]:
    """The padding that a pass need not stream, and where the rest begins."""
    it = Depthwise(**fields)
    top = sum(it.origin_y + row * it.step_y < 0 for row in range(it.taps_y - 1))
    left = it.taps_x > 1 and it.origin_x + (it.channels << it.element) <= 0
    right = it.taps_x > 1 + left and it.origin_x + (it.streamed[1] - 1) * it.step_x >= it.limit_x
    return {
        "origin_y": it.origin_y + top * it.step_y,
        "origin_x": it.origin_x + left * it.step_x,
        "border_top": top,
        "border_left": int(left),
        "border_right": int(right),
    }


def _streamed(tilings: Tilings, slide: Slide, most_taps: int) -> Numbers:
    """Along one direction of a tile: the positions streamed, the passes, and their taps."""
    shapes = tilings.tile[slide.axis] + 1j * tilings.tile[slide.tap]
    distinct, which = np.unique(shapes, return_inverse=True)
    table = []
    for shape in distinct:
        cut = passes(int(shape.real), int(shape.imag), slide.stride, slide.dilation, most_taps)
        taps = sum(len(each.taps) for each in cut)
        table.append((sum(len(each.outputs) - 1 for each in cut) + taps, len(cut), taps))
    return np.asarray(np.array(table, float)[which].T)


def _shifted(taps: range, by: int) -> range:
    return range(taps.start + by, taps.stop + by, taps.step)


def _pack(tile: Tile, channels: range, taps_y: range, taps_x: range) -> Array:
    """The lines of one pass, in the order in which `Depthwise` reads them."""
    weights = tile.task.weights[0, channels, ..., 0][:, taps_y][:, :, taps_x]
    target, zero = tile.stream.target, tile.compute.attrs.get("weight_zp", 0)
    unused = (0, 0), (0, 0), (0, target.depthwise_taps - len(taps_x))
    lines = np.pad(weights, unused, constant_values=zero)[..., ::-1]
    return by_column_tile(lines.reshape(len(lines), -1), target.cols)
