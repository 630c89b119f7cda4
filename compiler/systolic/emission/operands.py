"""A nest's tensors in the scratchpad, and the transfers that bring them there and back."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from systolab.compiler.kit import Function, row_major
from systolab.compiler.systolic.emission.stream import Stream
from systolab.compiler.systolic.isa import MAX_COUNT
from systolab.compiler.systolic.kernels.access import Access, Box, Ranges


class Image(NamedTuple):
    """Where a box of a tensor lies in the scratchpad."""

    address: int  # of the box's first element
    box: Box
    strides: Sequence[int]

    def address_of(self, indices: Sequence[int]) -> int:
        return self.address + sum(
            [
                (index - span[0]) * stride
                for index, span, stride in zip(indices, self.box, self.strides, strict=True)
            ]
        )


class _Run(NamedTuple):
    times: int
    external: int
    local: int

    def cut(self, most: int) -> list[tuple[int, "_Run"]]:
        """Parts that repeat at most that often, each with the index at which it starts."""
        firsts = range(0, self.times, most)
        return [(first, self._replace(times=min(most, self.times - first))) for first in firsts]


@dataclass(frozen=True)
class Staging:
    """The scratchpad slots that copies of an operand take in turn, at a depth of its nest."""

    depth: int
    address: int
    slots: int
    slot_bytes: int


class Operand:
    """A tensor that a nest reads or writes: on chip whole, or copied a tile at a time."""

    def __init__(
        self, stream: Stream, function: Function, access: Access, staging: Staging | None
    ) -> None:
        buffer = function.buffers[access.base]
        base, constant = access.address, buffer.constant
        if constant is not None:
            base = stream.constants.place(access.base, buffer.type.nbytes, lambda: constant.array)
        assert base is not None
        self._stream, self._access, self.staging = stream, access, staging
        self._address = base + access.offset
        self._copies = 0
        whole = tuple((0, extent) for extent in access.shape)
        self._image = Image(self._address, () if staging else whole, access.strides)

    def image(self, levels: Sequence[Ranges], *, load: bool) -> Image:
        """The operand on chip, given the ranges at each depth of the nest."""
        if self.staging is None:
            return self._image
        box = self._access.box(levels[self.staging.depth])
        if box != self._image.box:
            slot = self._copies % self.staging.slots
            self._copies += 1
            strides = row_major([stop - start for start, stop in box], self._access.element_bytes)
            self._image = Image(self.staging.address + slot * self.staging.slot_bytes, box, strides)
            if load:
                self.transfer("load")
        return self._image

    def transfer(self, name: str) -> None:
        """Loads or stores the current image, in as few and as long runs as its strides allow."""
        local, box, strides = self._image
        external = self._address
        runs = [_Run(self._access.element_bytes, 1, 1)]
        for (start, stop), far, near in reversed(
            list(zip(box, self._access.strides, strides, strict=True))
        ):
            if start == stop:
                return
            external += start * far
            last = runs[-1]
            if (far, near) == (last.times * last.external, last.times * last.local):
                runs[-1] = last._replace(times=last.times * (stop - start))
            elif stop - start > 1:
                runs.append(_Run(stop - start, far, near))
        self._emit(name, external, local, runs[0].times, runs[1:])

    def _emit(self, name: str, external: int, local: int, length: int, runs: list[_Run]) -> None:
        """A transfer has two loops of limited counts; what they cannot hold is cut in parts."""
        limits = [MAX_COUNT if level < 2 else 1 for level in range(len(runs))]
        parts = [run.cut(most) for run, most in zip(runs, limits, strict=True)]
        for outermost_first in itertools.product(*reversed(parts)):
            starts = [(first * run.external, first * run.local) for first, run in outermost_first]
            args = {
                "external": external + sum(far for far, _ in starts),
                "local": local + sum(near for _, near in starts),
                "length": length,
            }
            for noun, (_, run) in zip(("line", "plane"), outermost_first[::-1], strict=False):
                args |= {
                    f"{noun}s": run.times,
                    f"external_{noun}": run.external,
                    f"local_{noun}": run.local,
                }
            self._stream.emit(name, **args)
