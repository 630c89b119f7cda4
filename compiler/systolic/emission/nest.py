"""Runs a nest's statements tile by tile, and so emits its instructions."""

import math
from collections.abc import Callable, Mapping, Sequence

from systolab.compiler.integers import ceil_div
from systolab.compiler.kit import InputError
from systolab.compiler.systolic.emission.operands import BandOperand, Operand, SlidingBand
from systolab.compiler.systolic.emission.stream import Stream
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.tiles.access import Access, Ranges
from systolab.compiler.systolic.tiles.ir import (
    ACCUMULATORS,
    Alloc,
    Body,
    Compute,
    For,
    TileCopy,
    TileFunction,
    TileNest,
)
from systolab.compiler.systolic.tiles.task import Task

_Action = Callable[[Ranges], None]


class _Sums:
    """A window in the accumulators: a row for each pixel of each column tile."""

    def __init__(self, stream: Stream, window: Access, cut: int, spare: int) -> None:
        self._stream, self.window, self.cut, self._spare = stream, window, cut, spare
        self.key, self.row, self.written = object(), 0, False

    def allocate(self, ranges: Ranges) -> None:
        *pixels, channels = [stop - start for start, stop in self.window.box(ranges)]
        rows = (math.prod(pixels) + self._spare) * ceil_div(channels, self._stream.target.cols)
        self.key, self.written = object(), False
        self.row = self._stream.accumulators(self.key, rows)


class NestEmitter:
    """Each statement becomes a function of the tile's ranges, once; the loops then call those."""

    def __init__(
        self,
        stream: Stream,
        function: TileFunction,
        nest: TileNest,
        kernels: Sequence[tuple[Task, Callable[[Tile], None]]],  # for each Compute in turn
        bands: Mapping[str, SlidingBand] | None = None,  # of its chain, by tensor
    ) -> None:
        self._stream, self._function, self._kernels = stream, function, kernels
        self._extents, self._origins = nest.extents, nest.origins
        self._operands: dict[str, Operand] = {}
        self._bands, self._banded = bands or {}, list[BandOperand]()
        self._sums: dict[str, _Sums] = {}
        self._computes, self._seen = nest.computes, 0
        self._actions = self._body(nest.body, ())

    def emit(self, stripe: Ranges | None = None) -> None:
        ranges = stripe or {axis: (0, extent) for axis, extent in self._extents.items()}
        operands: list[Operand | BandOperand] = [*self._operands.values(), *self._banded]
        for operand in operands:
            operand.start_stripe(ranges)
        for action in self._actions:
            action(ranges)

    def _body(self, body: Body, cut: tuple[str, ...]) -> list[_Action]:
        actions: list[_Action | None] = []
        for statement in body:
            match statement:
                case For(axis, _, inner):
                    actions.append(_loop(statement, self._body(inner, (*cut, axis))))
                case Alloc():
                    actions.append(self._alloc(statement, len(cut)))
                case TileCopy():
                    actions.append(self._copy(statement))
                case Compute():
                    actions.append(self._compute(statement, cut))
        return [action for action in actions if action]

    def _alloc(self, alloc: Alloc, depth: int) -> _Action | None:
        name = alloc.window.buffer
        origin = self._origins.get(name, name)
        window = Access.of(self._function, origin, alloc.window.indices, self._extents)
        if alloc.slots:
            self._operands[name] = Operand(self._stream, window, alloc.slots)
            return self._operands[name].move
        if self._function.buffers[name].space == ACCUMULATORS:
            spare = any(it.attrs.get("relative") for it in self._computes)
            self._sums[name] = _Sums(self._stream, window, depth, spare)
            return self._sums[name].allocate
        return None

    def _copy(self, copy: TileCopy) -> _Action | None:
        loads = copy.destination in self._origins
        near, far = (copy.destination, copy.source) if loads else (copy.source, copy.destination)
        if near not in self._operands:
            return None  # its kernel fetches it
        operand, tensor = self._operands[near], Access.of(self._function, far, (), {})
        external, move = self._stream.address_of(tensor), operand.load if loads else operand.store
        # A load works for the kernel after it, and a store for the one before.
        layer = self._computes[min(self._seen - (not loads), len(self._computes) - 1)].layer

        def transfer(_: Ranges) -> None:
            self._stream.work_for(layer)
            move(external, tensor.strides)

        return transfer

    def _compute(self, compute: Compute, cut: tuple[str, ...]) -> _Action:
        stream, (task, lower) = self._stream, self._kernels[self._seen]
        operands: dict[str, Operand | BandOperand] = {}
        self._seen += 1
        names = (it.buffer for it in compute.operands.values())
        sums = next((self._sums[name] for name in names if name in self._sums), None)
        if sums and sums.window.axes.intersection(cut[sums.cut :]):
            raise InputError(f"block {compute.block}: a loop cuts its sums after their alloc")
        for role, read in compute.operands.items():
            if read.buffer in self._operands:
                operands[role] = self._operands[read.buffer]
            elif band := self._bands.get(task.operands[role].base):
                self._banded.append(BandOperand(task.operands[role], band))
                operands[role] = self._banded[-1]
            elif task.operands[role].address is not None and task.operands[role].on_chip:
                operands[role] = Operand(stream, task.operands[role], None)

        def emit(ranges: Ranges) -> None:
            if sums and sums.key not in stream.sums:
                raise InputError(f"block {compute.block}: the accumulators cannot keep its sums")
            stream.work_for(compute.layer)
            images = {role: operand.image for role, operand in operands.items()}
            row, written = (sums.row, sums.written) if sums else (0, False)
            lower(Tile(stream, compute, task, ranges, images, row, written))
            if sums:
                sums.written = True

        return emit


def _loop(loop: For, actions: list[_Action]) -> _Action:
    axis, step = loop.axis, loop.step

    def run(ranges: Ranges) -> None:
        start, stop = ranges[axis]
        for first in range(start, stop, step):
            inner = {**ranges, axis: (first, first + step if first + step < stop else stop)}
            for action in actions:
                action(inner)

    return run
