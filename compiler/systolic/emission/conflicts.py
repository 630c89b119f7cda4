"""Finds, for a whole program at once, each instruction's latest conflict on each other thread."""

from typing import NamedTuple

import numpy as np

from systolab.compiler.kit import Target
from systolab.compiler.systolic.emission.footprint import Resource, bank_mask, footprint
from systolab.compiler.systolic.isa import Unit
from systolab.compiler.systolic.isa.encoding import field_named
from systolab.compiler.systolic.isa.table import InstructionTable, Integers

# An instruction is compared with this many recent accesses of each other thread to each memory, and
# simply waits for all older ones. That keeps the pass linear, and bounds how far loads run ahead.
HISTORY = 48
LONG_HISTORY = 512  # of the threads after the units' own, which may fall far behind those
MOST_COMPARED = 1 << 16  # pairs of accesses at a time, which keeps them in the processor's cache


class Touches(NamedTuple):
    """The columns of every `Touch` in a program, with its instruction's place."""

    place: Integers
    memory: Integers
    writes: Integers
    start: Integers
    stop: Integers
    phase: Integers
    run: Integers
    pitch: Integers


def touches_of(table: InstructionTable, target: Target) -> Touches:
    """Those of each form, moved to each instruction's addresses."""
    rows, counts = list[tuple[int, ...]](), []
    for form in table.forms:
        own = [it for it in footprint(form, target) if it.start < it.stop]
        counts.append(len(own))
        for it in own:
            field = field_named(type(form), it.field) if it.field else None
            rows.append((*it[:-1], field.position, field.mask) if field else (*it[:-1], 0, 0))
    each = np.array(counts, np.int64)[table.form]
    place = np.repeat(np.arange(len(table)), each)
    firsts = (np.cumsum(counts) - counts)[table.form] - (np.cumsum(each) - each)
    found = np.array(rows, np.int64).reshape(-1, 9).T.take(firsts[place] + np.arange(len(place)), 1)
    found[2:5] += table.bits(place, found[7], found[8])
    return Touches(place, *found[:7])


def bank_masks(touches: Touches, count: int, target: Target) -> Integers:
    """For each of so many instructions: the banks that it reads, writes, and takes sums in."""
    masks = np.zeros((count, 3), np.int64)
    for memory, column, bank in (
        (Resource.SCRATCHPAD, touches.writes, target.scratchpad_bank_bytes),
        (Resource.ACCUMULATORS, np.full_like(touches.writes, 2), target.accumulator_bank_rows),
    ):
        own = np.flatnonzero(touches.memory == memory)
        banks = bank_mask(touches.start[own], touches.stop[own], bank)
        np.bitwise_or.at(masks, (touches.place[own], column[own]), banks)
    return masks


def last_conflicts(touches: Touches, threads: Integers, turns: Integers) -> Integers:
    """[thread, turn]: the last turn on that thread that must have ended before this one, or -1.

    `turns` number the instructions thread by thread. One needs all that its thread needed before.
    """
    count, width = len(threads), int(threads.max()) + 1
    # A history is one thread's reads, or its writes, of one memory; they lie one after another.
    key = (touches.memory * 2 + touches.writes) * width + threads[touches.place]
    order = np.argsort(key.astype(np.uint16), kind="stable")
    touches, key = Touches(*(column[order] for column in touches)), key[order]
    firsts = np.flatnonzero(np.diff(key, prepend=-1))
    keys = key[firsts]
    memory, writes, thread = keys // (2 * width), keys // width % 2, keys % width
    meets = (memory[:, None] == memory) & (writes[:, None] | writes > 0)
    meets &= thread[:, None] != thread
    history, own = np.nonzero(np.repeat(meets, np.diff(firsts, append=len(key)), axis=1))

    place, other, turn = touches.place[own], thread[history], turns[touches.place]
    latest = np.searchsorted(key * count + touches.place, keys[history] * count + place) - 1
    most = np.where(np.maximum(threads[place], other) < len(Unit), HISTORY, LONG_HISTORY)
    oldest = np.maximum(latest + 1 - most, firsts[history] - 1)  # no longer compared
    # Each thread's needs are raised above all the earlier threads', so one running maximum serves.
    raised = np.sort(threads) * (count + 1) + 1
    needs, cell, floor = (
        np.tile(raised - 1, (width, 1)),
        other * count + turn[own],
        raised[turn[own]],
    )
    flat, step = needs.reshape(-1), 2
    np.maximum.at(flat, cell, floor + np.where(oldest < firsts[history], -1, turn[oldest]))
    while True:
        np.maximum.accumulate(needs, axis=1, out=needs)
        if not len(left := np.flatnonzero((latest > oldest) & (floor + turn[latest] > flat[cell]))):
            return np.asarray(needs - raised)
        own, cell, floor, latest, oldest = (it[left] for it in (own, cell, floor, latest, oldest))
        step = min(max(3 * step, MOST_COMPARED // 4 // len(own)), LONG_HISTORY)
        for first in range(0, len(own), MOST_COMPARED // step):
            part = slice(first, first + MOST_COMPARED // step)
            row, earlier = _overlapping(touches, own[part], latest[part], oldest[part], step)
            np.maximum.at(flat, cell[part][row], floor[part][row] + turn[earlier])
        latest = np.maximum(latest - step, oldest)


def _overlapping(
    touches: Touches, own: Integers, latest: Integers, oldest: Integers, step: int
) -> tuple[Integers, Integers]:
    """The pairs that overlap, as `Touch.overlaps` has it, of each touch and `step` earlier ones."""
    _, _, _, start, stop, phase, run, pitch = touches
    back = np.arange(min(step, (latest - oldest).max()))
    earlier = np.maximum(latest[:, None] - back, oldest[:, None] + 1)
    near = np.flatnonzero((start[earlier] < stop[own, None]) & (stop[earlier] > start[own, None]))
    row = near // len(back)
    a, b = own[row], earlier.reshape(-1)[near]
    common = np.gcd(pitch[a], pitch[b])
    gap = (phase[b] - phase[a]) % np.maximum(common, 1)
    meet = (gap < run[a]) | (gap + run[b] > common)
    return row[meet], b[meet]
