"""A nest's tensors in the scratchpad, and the transfers that bring them there and back."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from systolab.compiler.kit import InputError, row_major
from systolab.compiler.systolic.emission.stream import Stream
from systolab.compiler.systolic.isa import MAX_COUNT
from systolab.compiler.systolic.tiles.access import Access, Box, Ranges
from systolab.compiler.systolic.tiles.ir import Slots
from systolab.compiler.target import KIB


class Image(NamedTuple):
    """Where a box of a tensor lies in the scratchpad."""

    address: int  # of the box's first element
    box: Box
    strides: tuple[int, ...]

    def address_of(self, indices: Sequence[int]) -> int:
        address, box, strides = self
        for dimension, index in enumerate(indices):
            address += (index - box[dimension][0]) * strides[dimension]
        return address


class _Run(NamedTuple):
    times: int
    external: int
    local: int

    def cut(self, most: int) -> list[tuple[int, "_Run"]]:
        """Parts that repeat at most that often, each with the index at which it starts."""
        firsts = range(0, self.times, most)
        return [(first, self._replace(times=min(most, self.times - first))) for first in firsts]


@dataclass
class SlidingBand:
    """Where the part of a tensor that a chain is working on lies."""

    address: int
    size: int
    first: int = 0  # the tensor's byte that is at `address`


class BandOperand:
    """A nest's view of a band: what its stripe touches, with the tensor's own strides."""

    def __init__(self, access: Access, band: SlidingBand) -> None:
        self._access, self._band = access, band
        self.image = Image(0, (), ())

    def start_stripe(self, ranges: Ranges) -> None:
        access, band, box = self._access, self._band, self._access.box(ranges)
        corner = sum(start * it for (start, _), it in zip(box, access.strides, strict=True))
        inside = all(start < stop for start, stop in box)
        offset = access.offset + corner - band.first if inside else 0
        self.image = Image(band.address + offset, box, access.strides)


class Operand:
    """A tensor that is in the scratchpad whole, or else a window of it at a time, in slots."""

    def __init__(self, stream: Stream, access: Access, slots: Slots | None) -> None:
        self._stream, self._access, self._slots = stream, access, slots
        self._moves, self._loaded, self._shape = 0, False, tuple[int, ...]()
        self.image = Image(0, (), ())
        if slots:
            end = slots.address + slots.number * slots.size
        else:
            whole = tuple((0, extent) for extent in access.shape)
            self.image = Image(stream.address_of(access), whole, access.strides)
            end = self.image.address_of([extent - 1 for extent in access.shape]) + 1
        if end > stream.target.scratchpad_kib * KIB:
            raise InputError(f"{access.buffer} passes the end of the scratchpad")

    def start_stripe(self, _: Ranges) -> None:
        """Other nests may have used its slots since its last stripe."""
        if self._slots:
            self.image = Image(0, (), ())

    def move(self, ranges: Ranges) -> None:
        """The window goes to these ranges, and takes the next slot if that changes it."""
        assert self._slots
        box = self._access.box(ranges)
        if box != self.image.box:
            first, number, size = self._slots
            self._shape = tuple([stop - start for start, stop in box])
            strides = _dense(self._shape, self._access.element_bytes)
            self.image, self._loaded = (
                Image(first + self._moves % number * size, box, strides),
                False,
            )
            self._moves += 1

    def load(self, external: int, strides: tuple[int, ...]) -> None:
        if not self._loaded:
            self._transfer("load", external, strides)
        self._loaded = True

    def store(self, external: int, strides: tuple[int, ...]) -> None:
        self._transfer("store", external, strides)

    def _transfer(self, name: str, external: int, outside: tuple[int, ...]) -> None:
        local, box, _ = self.image
        for dimension, (start, _) in enumerate(box):
            external += start * outside[dimension]
        for part in _transfers(self._shape, outside, self._access.element_bytes):
            args = part.copy()
            args["external"] += external
            args["local"] += local
            self._stream.add(name, args)


_dense = lru_cache(maxsize=1024)(row_major)


@lru_cache(maxsize=1024)
def _transfers(
    shape: tuple[int, ...], outside: tuple[int, ...], element: int
) -> list[dict[str, int]]:
    """Those that move a window of this shape, in as few and as long runs as its strides allow."""
    if not all(shape):
        return []
    first, *runs = _runs(shape, outside, element)
    # A transfer has two loops of limited counts; what they cannot hold is cut in parts.
    parts = [run.cut(MAX_COUNT if level < 2 else 1) for level, run in enumerate(runs)]
    found = []
    for outermost_first in itertools.product(*reversed(parts)):
        args = {
            "external": sum(start * run.external for start, run in outermost_first),
            "local": sum(start * run.local for start, run in outermost_first),
            "length": first.times,
        }
        for noun, (_, run) in zip(("line", "plane"), outermost_first[::-1], strict=False):
            args[f"{noun}s"] = run.times
            args |= {f"external_{noun}": run.external, f"local_{noun}": run.local}
        found.append(args)
    return found


def _runs(shape: tuple[int, ...], outside: tuple[int, ...], element: int) -> list[_Run]:
    """The innermost first."""
    runs = [_Run(element, 1, 1)]
    for size, far, near in reversed(list(zip(shape, outside, _dense(shape, element), strict=True))):
        last = runs[-1]
        if (far, near) == (last.times * last.external, last.times * last.local):
            runs[-1] = last._replace(times=last.times * size)
        elif size > 1:
            runs.append(_Run(size, far, near))
    return runs
