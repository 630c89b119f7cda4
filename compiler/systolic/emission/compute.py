"""One tile of a reduction as compute instructions."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from systolab.compiler.systolic.emission.operands import Image
from systolab.compiler.systolic.emission.packing import Packer, weight_lines
from systolab.compiler.systolic.emission.stream import Stream
from systolab.compiler.systolic.isa import MAX_COUNT, Space
from systolab.compiler.systolic.kernels.access import Access, Ranges
from systolab.compiler.systolic.kernels.operation import Operation, Slide
from systolab.compiler.systolic.kernels.polyphase import passes


class _Direction(NamedTuple):
    """A slide over an image, in bytes."""

    origin: int
    last: int  # the offset of the image's last row or column
    pitch: int
    outputs: int
    taps: int


@dataclass(frozen=True)
class Tile:
    """Ranges of an operation, the image that they read, and the accumulators that they add to."""

    stream: Stream
    packer: Packer
    operation: Operation
    access: Access
    image: Image
    ranges: Ranges
    acc: int
    accumulate: bool

    def size(self, axis: str) -> int:
        start, stop = self.ranges[axis]
        return stop - start

    def window(self) -> tuple[_Direction, _Direction, dict[str, int]]:
        """Both directions, and the fields that all compute instructions share."""
        operation, element = self.operation, self.access.element_bytes
        box, first = self.image.box, self.access.first(self.ranges)
        y, x = self._direction(operation.y, first), self._direction(operation.x, first)
        x = x._replace(origin=x.origin + (first[-1] - box[-1][0]) * element)
        for dimension in (operation.y.dimension, operation.x.dimension, -1):
            if dimension is not None:
                first[dimension] = box[dimension][0]
        empty = any(start == stop for start, stop in self.access.box(self.ranges))
        if empty:  # all padding is alike, and the true origin may lie beyond the fields' range
            y, x = y._replace(origin=0), x._replace(origin=0)
        shared = {
            "source": self.image.address_of(first),
            "limit_y": 0 if empty else y.last + element,
            "limit_x": 0 if empty else x.last + (box[-1][1] - box[-1][0]) * element,
            "channels": self.size(operation.group) * self.size(operation.channel),
            "pad": operation.pad,
            "element": element.bit_length() - 1,
        }
        return y, x, shared

    def _direction(self, slide: Slide, first: list[int]) -> _Direction:
        if slide.dimension is None:
            return _Direction(0, 0, 0, 1, 1)
        start, stop = self.image.box[slide.dimension]
        pitch = self.image.strides[slide.dimension]
        origin, last = (first[slide.dimension] - start) * pitch, (stop - start - 1) * pitch
        return _Direction(origin, last, pitch, self.size(slide.axis), self.size(slide.tap))

    def sliding(self) -> dict[str, int]:
        """The fields of an instruction that walks the window tap by tap."""
        y, x, fields = self.window()
        slide_y, slide_x = self.operation.y, self.operation.x
        return fields | {
            "origin_y": y.origin,
            "origin_x": x.origin,
            "step_y": slide_y.stride * y.pitch * (y.outputs > 1),
            "step_x": slide_x.stride * x.pitch * (x.outputs > 1),
            "tap_y": slide_y.dilation * y.pitch * (y.taps > 1),
            "tap_x": slide_x.dilation * x.pitch * (x.taps > 1),
            "height": y.outputs,
            "width": x.outputs,
            "taps_y": y.taps,
            "taps_x": x.taps,
            "acc": self.acc,
            "accumulate": int(self.accumulate),
        }


def lower_conv(tile: Tile) -> None:
    """A kernel row whose taps lie next to each other is one run, so few channels fill the rows."""
    operation, stream, fields = tile.operation, tile.stream, tile.sliding()
    run = tile.size(operation.group) * tile.size(operation.depth)
    if fields["tap_x"] == run * tile.access.element_bytes and run * fields["taps_x"] <= MAX_COUNT:
        run *= fields["taps_x"]
        fields |= {"taps_x": 1, "tap_x": 0}
    part = tuple([tile.ranges[axis] for axis in operation.weight_axes])
    lines = weight_lines(run, operation.packed, stream.target.rows)
    size = fields["channels"] * fields["taps_y"] * fields["taps_x"] * lines
    if operation.matrix:
        weights = _load_matrix(tile, operation.matrix, run, fields["channels"])
    else:
        pack = partial(tile.packer.conv, part, run)
        weights = stream.fetch(Space.WEIGHTS, (tile.packer, part, run), size, pack)
    fields |= {"run": run, "weights": weights, "weight_zp": operation.weight_zp}
    stream.emit("conv", **fields, packed=int(operation.packed))
    # No bias can hold zero point × unknown weights: take it off with windows of padding alone.
    owed = -operation.input_zp if operation.matrix else 0
    while owed:
        fields |= {"limit_y": 0, "pad": min(owed, 127), "accumulate": 1}
        stream.emit("conv", **fields)
        owed -= fields["pad"]


def _load_matrix(tile: Tile, matrix: Access, run: int, channels: int) -> int:
    """Gathers a tile of a matrix into the weight buffer, each fold's last line first."""
    stream, rows, cols = tile.stream, tile.stream.target.rows, tile.stream.target.cols
    assert matrix.address is not None
    offsets = zip(matrix.first(tile.ranges), matrix.strides, strict=True)
    corner = matrix.address + matrix.offset + sum(index * stride for index, stride in offsets)
    first, missing = stream.rings[Space.WEIGHTS].hold((tile.packer, corner), run * channels)
    line, (whole, rest) = matrix.stride_of(tile.operation.depth, matrix.strides), divmod(run, rows)
    for column in range(0, channels * missing, cols):
        width = min(cols, channels - column)
        for start, folds, lines in ((0, whole, rows), (whole * rows, 1, rest)):
            if folds and lines:
                stream.emit(
                    "load",
                    space=int(Space.WEIGHTS),
                    external=corner + column + (start + lines - 1) * line,
                    local=first + column * run + start * width,
                    length=width,
                    lines=lines,
                    planes=folds,
                    external_line=-line,
                    external_plane=rows * line,
                    local_line=width,
                    local_plane=rows * width,
                )
    return first


def lower_depthwise(tile: Tile) -> None:
    operation, stream, target = tile.operation, tile.stream, tile.stream.target
    y, x, shared = tile.window()
    channels = tile.ranges[operation.channel]
    tap_y, tap_x = tile.ranges[operation.y.tap], tile.ranges[operation.x.tap]
    slide_y, slide_x = operation.y, operation.x
    for down in passes(y.outputs, y.taps, slide_y.stride, slide_y.dilation, target.depthwise_lines):
        for across in passes(
            x.outputs, x.taps, slide_x.stride, slide_x.dilation, target.depthwise_taps
        ):
            part = channels, _shifted(down.taps, tap_y[0]), _shifted(across.taps, tap_x[0])
            size = shared["channels"] * len(down.taps) * target.depthwise_taps
            pack = partial(tile.packer.depthwise, *part)
            weights = stream.fetch(Space.WEIGHTS, (tile.packer, part), size, pack)
            stream.emit(
                "depthwise",
                **shared,
                origin_y=y.origin + down.origin * y.pitch,
                origin_x=x.origin + across.origin * x.pitch,
                step_y=down.step * y.pitch,
                step_x=across.step * x.pitch,
                height=len(down.outputs),
                width=len(across.outputs),
                taps_y=len(down.taps),
                taps_x=len(across.taps),
                acc=tile.acc + down.outputs.start * x.outputs + across.outputs.start,
                acc_tile=y.outputs * x.outputs * (shared["channels"] > target.cols),
                acc_y=down.outputs.step * x.outputs * (len(down.outputs) > 1),
                acc_x=across.outputs.step if len(across.outputs) > 1 else 1,
                accumulate=int(tile.accumulate or bool(down.taps.start or across.taps.start)),
                weights=weights,
                weight_zp=operation.weight_zp,
            )


def _shifted(taps: range, by: int) -> range:
    return range(taps.start + by, taps.stop + by, taps.step)


def lower_pool(tile: Tile) -> None:
    tile.stream.emit("pool", **tile.sliding(), maximum=int(tile.operation.maximum))
