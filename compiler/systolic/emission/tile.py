"""What a kernel is given to emit: one tile, with its operands on chip."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

from systolab.compiler.kit import Array
from systolab.compiler.systolic.emission.operands import Image
from systolab.compiler.systolic.emission.stream import Stream
from systolab.compiler.systolic.isa import Space
from systolab.compiler.systolic.tiles.access import Ranges
from systolab.compiler.systolic.tiles.ir import Compute
from systolab.compiler.systolic.tiles.task import Slide, Task

T = TypeVar("T")


class Direction(NamedTuple):
    """A slide over an image, in bytes."""

    origin: int
    last: int  # the offset of the image's last row or column
    pitch: int
    outputs: int
    taps: int


class Slides(NamedTuple):
    y: Slide
    x: Slide


@dataclass(frozen=True)
class Tile:
    """A kernel may emit it in parts, each a copy with shorter `ranges` of the reduction."""

    stream: Stream
    compute: Compute
    task: Task
    ranges: Ranges  # of every axis
    images: Mapping[str, Image]  # of the operands in the scratchpad, by role
    acc: int  # the first accumulator row of its sums
    accumulate: bool  # whether they hold something already

    @property
    def operation(self) -> Slides:
        """Release 1's name for the task's slides."""
        return Slides(*self.task.slides)

    def size(self, axis: str) -> int:
        start, stop = self.ranges[axis]
        return stop - start

    @property
    def channels(self) -> range:
        """The output channels."""
        axes = self.task.geometry
        groups, channels = self.ranges[axes.group], self.ranges[axes.channel]
        each = self.task.extents[axes.channel]
        return range(groups[0] * each + channels[0], (groups[1] - 1) * each + channels[1])

    def once(self, work: Callable[["Tile"], T], case: Hashable = None) -> T:
        """What `work`, a named function, gave for this `Compute`'s first tile of that case.

        All later tiles get the same object, so none may change it.
        """
        memo, key = self.stream.memo(self.task), (work, id(self.compute), id(self.task), case)
        if (found := memo.get(key)) is None:
            found = memo[key] = work(self), self.compute  # which keeps its `id` its own
        return cast(T, found[0])

    def fetch(self, role: str, part: Hashable, size: int, pack: Callable[[], Array]) -> int:
        """Where a part of a constant operand lies on chip. `pack` makes its `size` bytes, once."""
        space = Space.WEIGHTS if role == "weights" else Space.PARAMETERS
        return self.stream.fetch(space, (self.compute.operands[role].buffer, part), size, pack)

    def window(self) -> tuple[Direction, Direction, dict[str, int]]:
        """Both directions, and the fields that all compute instructions share."""
        access, image = self.task.operands["input"], self.images["input"]
        element, box, first = access.element_bytes, image.box, access.first(self.ranges)
        down, across = self.task.slides
        y = self._direction(down, first, 0)
        x = self._direction(across, first, (first[-1] - box[-1][0]) * element)
        for dimension in (down.dimension, across.dimension, -1):
            if dimension is not None:
                first[dimension] = box[dimension][0]
        empty = [place for place, it in enumerate(access.box(self.ranges)) if it[0] == it[1]]
        for dimension in empty:  # all padding is alike, and its origin may not fit the fields
            y, x, first[dimension] = y._replace(origin=0), x._replace(origin=0), box[dimension][0]
        shared = {
            "source": image.address_of(first),
            "limit_y": 0 if empty else y.last + element,
            "limit_x": 0 if empty else x.last + (box[-1][1] - box[-1][0]) * element,
            "channels": len(self.channels),
            "pad": int(self.compute.operands["input"].fill or 0),
            "element": element.bit_length() - 1,
        }
        return y, x, shared

    def _direction(self, slide: Slide, first: list[int], offset: int) -> Direction:
        if slide.dimension is None:
            element = self.task.operands["input"].element_bytes
            return Direction(offset, 0, element * bool(slide.axis), self.size(slide.axis), 1)
        image = self.images["input"]
        (start, stop), pitch = image.box[slide.dimension], image.strides[slide.dimension]
        origin, last = (first[slide.dimension] - start) * pitch, (stop - start - 1) * pitch
        return Direction(offset + origin, last, pitch, self.size(slide.axis), self.size(slide.tap))

    def sliding(self) -> dict[str, int]:
        """The fields of an instruction that walks the window tap by tap."""
        image, fill = self.images["input"], self.compute.operands["input"].fill
        memo = self.stream.memo(self.task)
        case = self.task.window_ranges(self.ranges), image.box, image.strides, fill
        if (known := memo.get(case)) is None:
            known = memo[case] = self._sliding()
            known["source"] -= image.address
        fields: dict[str, int] = known.copy()
        fields["source"] += image.address
        fields["channels"], fields["acc"] = len(self.channels), self.acc
        fields["accumulate"] = int(self.accumulate)
        return fields

    def _sliding(self) -> dict[str, int]:
        y, x, fields = self.window()
        slide_y, slide_x = self.task.slides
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
        }
