"""Finds, for a whole program at once, each instruction's latest conflict on each other thread."""

from typing import NamedTuple

import numpy as np

from systolab.compiler.kit import Target
from systolab.compiler.systolic.emission.footprint import Resource, bank_mask, footprint
from systolab.compiler.systolic.isa import Unit
from systolab.compiler.systolic.isa.encoding import field_named
from systolab.compiler.systolic.isa.listing import Integers, Listing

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


def touches_of(listing: Listing, target: Target) -> Touches:
    """Those of each form, moved to each instruction's addresses."""
    rows, counts = list[tuple[int, ...]](), []
    for form in listing.forms:
        own = [it for it in footprint(form, target) if it.start < it.stop]
        counts.append(len(own))
        for it in own:
            field = field_named(type(form), it.field) if it.field else None
            rows.append((*it[:-1], field.position, field.mask) if field else (*it[:-1], 0, 0))
    each = np.array(counts, np.int64)[listing.form]
    place = np.repeat(np.arange(len(listing)), each)
    firsts = (np.cumsum(counts) - counts)[listing.form] - (np.cumsum(each) - each)
    table = np.array(rows, np.int64).reshape(-1, 9).T.take(firsts[place] + np.arange(len(place)), 1)
    table[2:5] += listing.bits(place, table[7], table[8])
    return Touches(place, *table[:7])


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


def last_conflicts(touches: Touches, threads: Integers, counts: Integers) -> Integers:
    """[instruction, thread]: how many of that thread's instructions must have ended before it.

    `counts` is each instruction's place in its thread, from 1. What an earlier instruction of the
    same thread needs may be left out.
    """
    width = int(threads.max()) + 1
    needs = np.zeros((len(threads), width), np.int64)
    # A history is one thread's reads, or its writes, of one memory; they lie one after another.
    key = (touches.memory * 2 + touches.writes) * width + threads[touches.place]
    order = np.argsort(key, kind="stable")
    touches, key = Touches(*(column[order] for column in touches)), key[order]
    keys, firsts = np.unique(key, return_index=True)
    memory, writes, thread = keys // (2 * width), keys // width % 2, keys % width
    meets = (
        (memory[:, None] == memory) & (writes[:, None] | writes > 0) & (thread[:, None] != thread)
    )
    own, history = np.nonzero(np.repeat(meets, np.diff(firsts, append=len(key)), axis=0))

    place, other, ended = touches.place[own], thread[history], counts[touches.place]
    times = key * len(threads) + touches.place
    latest = np.searchsorted(times, keys[history] * len(threads) + place) - 1
    most = np.where(np.maximum(threads[place], other) < len(Unit), HISTORY, LONG_HISTORY)
    oldest = np.maximum(latest + 1 - most, firsts[history] - 1)  # no longer compared
    cell, flat = place * width + other, needs.reshape(-1)
    np.maximum.at(flat, cell, ended[oldest] * (oldest >= firsts[history]))

    members, step = [np.flatnonzero(threads == it) for it in np.unique(threads)], 2
    while len(own):
        for rows in members:
            needs[rows] = np.maximum.accumulate(needs[rows])
        is_open = np.flatnonzero((latest > oldest) & (ended[latest] > flat[cell]))
        own, cell, latest, oldest = own[is_open], cell[is_open], latest[is_open], oldest[is_open]
        step = min(max(2 * step, MOST_COMPARED // 4 // max(len(own), 1)), LONG_HISTORY)
        for first in range(0, len(own), MOST_COMPARED // step):
            part = slice(first, first + MOST_COMPARED // step)
            row, earlier = _overlapping(touches, own[part], latest[part], oldest[part], step)
            np.maximum.at(flat, cell[part][row], ended[earlier])
        latest = np.maximum(latest - step, oldest)
    return needs


def _overlapping(
    touches: Touches, own: Integers, latest: Integers, oldest: Integers, step: int
) -> tuple[Integers, Integers]:
    """The pairs that overlap, as `Touch.overlaps` has it, of each touch and `step` earlier ones."""
    _, _, _, start, stop, phase, run, pitch = touches
    back = np.arange(min(step, (latest - oldest).max()))
    earlier = np.maximum(latest[:, None] - back, oldest[:, None] + 1)
    row, column = np.nonzero(
        (start[earlier] < stop[own, None]) & (stop[earlier] > start[own, None])
    )
    a, b = own[row], earlier[row, column]
    common = np.gcd(pitch[a], pitch[b])
    gap = (phase[b] - phase[a]) % np.maximum(common, 1)
    meet = (gap < run[a]) | (gap + run[b] > common)
    return row[meet], b[meet]
