"""Checks every byte that the RTL wrote, and its address, against the instruction-level model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from systolab.compiler.systolic.binary import Binary
from systolab.compiler.systolic.isa import Move, Post, Producer, Store, Unit, Vector
from systolab.compiler.systolic.isa.timing import square_side, vector_lanes
from systolab.compiler.target import Target
from systolab.compiler.tensor import Array
from systolab.sim.functional import Values, footprints
from systolab.sim.functional.checks import describe
from systolab.sim.functional.values import probed_element
from systolab.testbench.driver.driver import Run
from systolab.testbench.driver.trace import Writes, Written
from systolab.testbench.scoreboard.divergence import Divergence, DivergenceKind

LAYERS_NAMED = 4


def compare_writes(
    run: Run, expected: Values, exact: bool = True
) -> tuple[Values | None, Divergence | None]:
    """The RTL's values, if it wrote all that it should; and its first wrong write.

    Unless it must be `exact`, only an X or an address can be wrong.
    """
    posts, wrong_posts = _compare_unit(run, Unit.POST, run.trace.posts, expected.posts, exact)
    stores, wrong_stores = _compare_unit(run, Unit.STORE, run.trace.stores, expected.stores, exact)
    whole = run.timing and len(posts) + len(stores) == len(expected.posts) + len(expected.stores)
    values = Values(run.binary, run.memory, posts, stores) if whole else None
    wrong = sorted(wrong_posts + wrong_stores, key=lambda divergence: divergence.cycle)
    return values, _with_consequences(run.binary, *wrong) if wrong else None


def write_order(instruction: Producer | Store, target: Target) -> Array:
    """The offsets of the bytes that it writes, in the order in which the hardware writes them."""
    if isinstance(instruction, Store):
        return np.arange(instruction.planes * instruction.lines * instruction.length)
    (height, width, channels), lanes = instruction.shape, target.cols
    element = 0 if isinstance(instruction, Move) else instruction.element
    if isinstance(instruction, Vector):
        lanes = vector_lanes(instruction, target)
    pixel = channels << element
    offsets = np.arange(height * width * pixel).reshape(-1, pixel)
    if isinstance(instruction, Move) and instruction.transpose:
        side = square_side(target)
        squares = itertools.product(range(0, width, side), range(0, channels, side))
        return np.concatenate([offsets[x : x + side, k : k + side].ravel() for x, k in squares])
    if isinstance(instruction, Vector) and not (instruction.biased or instruction.per_channel):
        return offsets.ravel()
    strip = lanes if isinstance(instruction, Move) else target.lanes
    cuts = [k << element for k in range(1, channels) if k % lanes % strip == 0]
    return np.concatenate([part.ravel() for part in np.split(offsets, cuts, axis=1)])


def _compare_unit(
    run: Run, unit: Unit, writes: Writes, expected: Sequence[Array], exact: bool
) -> tuple[list[Array], list[Divergence]]:
    writers = (
        (n, i) for n, i in enumerate(run.binary.instructions) if isinstance(i, Producer | Store)
    )
    own = [(n, i) for n, i in writers if i.unit is unit]
    made: list[Array] = []
    found, first = [], 0
    for (index, instruction), want in zip(own, expected, strict=True):
        written = writes.take(first, want.nbytes)
        first += want.nbytes
        order = write_order(instruction, run.target)[: len(written.data)]
        got = want.copy()
        got.reshape(-1).view(np.uint8)[order] = written.data
        result = _Result(run, index, len(made), written, order, got, want)
        if divergence := result.divergence(exact):
            found.append(divergence)
        if len(order) < want.nbytes:
            if run.timing:
                detail = f"{describe(run.binary, index)} wrote {len(order)} of {want.nbytes} bytes"
                found.append(
                    Divergence(DivergenceKind.ADDRESS, int(run.trace.ends[index]), index, detail)
                )
            break
        made.append(got)
    if len(writes) > first:
        extra = writes.take(first, 1)
        detail = f"the {unit.name.lower()} unit wrote byte {extra.addresses[0]} unasked"
        found.append(Divergence(DivergenceKind.ADDRESS, int(extra.cycles[0]), None, detail))
    return made, found


@dataclass(frozen=True)
class _Result:
    """What one instruction wrote."""

    run: Run
    index: int  # in the program
    ordinal: int  # among its kind
    written: Written
    order: Array  # where in `got` and `want` each written byte belongs
    got: Array
    want: Array

    def divergence(self, exact: bool) -> Divergence | None:
        written, order, got, want = self.written, self.order, self.got, self.want
        instruction = self.run.binary.instructions[self.index]
        *_, destination = footprints.accesses(instruction, self.run.target)
        addresses = destination.runs.addresses()[order]
        unequal = written.data != want.reshape(-1).view(np.uint8)[order]
        (bad,) = np.nonzero(unequal & exact | written.unknown | (written.addresses != addresses))
        if not len(bad):
            return None
        at, element = bad[0], order[bad[0]] // want.itemsize
        post = isinstance(instruction, Producer)
        wrong = np.zeros(want.shape, bool)
        wrong.flat[order[bad] // want.itemsize] = True
        kind, how = DivergenceKind.VALUE, f"as {got.flat[element]}, expected {want.flat[element]}"
        if (address := written.addresses[at]) != addresses[at]:
            kind, how = DivergenceKind.ADDRESS, f"to address {address}, not {addresses[at]}"
        elif written.unknown[at]:
            kind, how = DivergenceKind.UNKNOWN, f"as X, expected {want.flat[element]}"
        what = self._name(element) if post else f"its byte {element}"
        detail = f"{describe(self.run.binary, self.index)} wrote {what} {how}"
        detail += f"\n  {wrong.sum():,} of its {want.size:,} values are wrong"
        if post and kind is DivergenceKind.VALUE and len(bad) > 2 and _farthest(got, want) == 1:
            detail += "; each is off by one, which points at rounding"
        cycle = int(written.cycles[at])
        return Divergence(kind, cycle, self.index, detail, wrong if post else None)

    def _name(self, element: int) -> str:
        y, x, channel = map(int, np.unravel_index(element, self.want.shape))
        text = f"y={y} x={x} channel={channel}"
        match instruction := self.run.binary.instructions[self.index]:
            case Post():
                text += f" (array column {channel % self.run.target.cols})"
            case Vector(reduce=0):
                word = vector_lanes(instruction, self.run.target)
                text += f" (lane {channel % word % self.run.target.lanes})"
        if probe := self.run.binary.probes.get(self.ordinal):
            return f"{text}, element {probed_element(probe, y, x, channel)} of {probe.tensor},"
        return text


def _farthest(got: Array, want: Array) -> int:
    return int(np.abs(got.astype(np.int64) - want).max())


def _with_consequences(binary: Binary, first: Divergence, *later: Divergence) -> Divergence:
    layers = sorted({binary.instructions[d.index].layer for d in later if d.index is not None})
    if not layers:
        return first
    names = list(dict.fromkeys(binary.layer_name(layer) for layer in layers))
    more = f" and {len(names) - LAYERS_NAMED} more" if names[LAYERS_NAMED:] else ""
    note = f"later wrong instructions, which may be consequences: {len(later):,}, in "
    return replace(first, detail=f"{first.detail}\n  {note}{', '.join(names[:LAYERS_NAMED])}{more}")
