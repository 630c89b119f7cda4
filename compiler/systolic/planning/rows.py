"""Tiles a nest that needs no accumulators, and places its windows in the scratchpad.

A tensor that only this nest uses never exists whole: it has one slot, as one unit writes and reads
it. Loads, the lanes and stores get banks of their own where there is room.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from systolab.compiler.integers import align, ceil_div
from systolab.compiler.kit import Buffer, Context, InputError, Loop, Read, Target
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES, MAX_COUNT
from systolab.compiler.systolic.isa.averages import rates, stream_cycles
from systolab.compiler.systolic.isa.timing import HANDOVER
from systolab.compiler.systolic.kernels.kernel import Limit
from systolab.compiler.systolic.kernels.workload import Workload
from systolab.compiler.systolic.names import fresh_name
from systolab.compiler.systolic.planning.cost import INSTRUCTION_PRICE, traffic
from systolab.compiler.systolic.planning.search import Finalist
from systolab.compiler.systolic.tiles.access import Access
from systolab.compiler.systolic.tiles.ir import (
    SCRATCHPAD,
    Alloc,
    Body,
    Compute,
    For,
    Slots,
    TileCopy,
    TileNest,
    statements,
)
from systolab.compiler.systolic.tiles.tilings import Numbers, Tilings
from systolab.compiler.target import KIB

MOST_TILINGS = 4000
EXPOSED = 0.5  # the tiles, in all, that the array cannot work beside: it waits for a first result
LOADED, KEPT, STORED = range(3)


class RowWindow(NamedTuple):
    """What the nest's kernels see of one tensor outside the scratchpad."""

    access: Access
    kind: int  # LOADED, KEPT or STORED


def windows_of(workload: Workload, inner: Collection[str]) -> tuple[RowWindow, ...]:
    """In the order of their first use. No other nest uses the `inner` tensors."""
    found: dict[object, RowWindow] = {}
    for _, role, access in workload.external:
        kind = LOADED if role != "output" else KEPT if access.buffer in inner else STORED
        found.setdefault((access.buffer, access.indices), RowWindow(access, kind))
    return tuple(found.values())


class _RowPlan(NamedTuple):
    cycles: Numbers
    instructions: Numbers
    limits: list[Limit]
    sizes: list[Numbers]  # of each window's slots
    numbers: list[Numbers]


def _plan(
    workload: Workload, windows: Sequence[RowWindow], tilings: Tilings, target: Target, room: int
) -> _RowPlan:
    works = [it.primitive.work(it.task, tilings, target) for it in workload.steps]
    lanes, instructions = sum(it.cycles for it in works), sum(it.instructions for it in works)
    none, tiles = 0 * tilings.one, tilings.count(*tilings.extents)
    bus, dram, ends, held = [none] * 3, none, none, [none] * 3
    sizes, numbers = [], []
    for access, kind in windows:
        moved = traffic(tilings, target, access, [tilings.innermost])
        _, copies, each, shared = (it[-1] for it in moved)
        sizes.append(tilings.box_bytes(access, tilings.innermost))
        numbers.append(np.minimum(copies, 1 + (kind != KEPT)))
        held[kind] = held[kind] + sizes[-1] * numbers[-1]
        if kind != KEPT:
            bus[kind], ends = bus[kind] + copies * each, ends + each
            instructions, dram = instructions + copies, dram + copies * shared
    bank = target.scratchpad_bank_bytes
    apart = sum(ceil_div(it, bank) for it in held) <= room
    latency = (rates(target).read + rates(target).write + 2 * HANDOVER) * bool(windows)
    reads = np.maximum(bus[LOADED], dram)
    reads = reads + instructions * INSTRUCTION_BYTES * stream_cycles(target)[0]
    paces = [lanes + ends, reads + lanes / tiles, bus[STORED] + lanes / tiles, tiles * latency / 2]
    cycles = reduce(np.maximum, paces) + np.where(apart, 0, np.minimum(lanes, sum(bus)))
    limits = [
        it for step in workload.steps for it in step.primitive.limits(step.task, tilings, target)
    ]
    fit = tilings.one > 0
    for work in works:
        fit = fit & (work.constant_bytes <= target.parameter_kib * KIB)
    limits.append(Limit("a tile's parameters must fit their buffer", fit))
    rule = f"two copies of each operand's tile must fit the scratchpad's {room} free banks"
    limits.append(Limit(rule, sum(held, none) <= room * bank))
    exposed = lanes / tiles * EXPOSED
    return _RowPlan(cycles + exposed + latency, np.asarray(instructions), limits, sizes, numbers)


def _cuttable(workload: Workload) -> list[str]:
    """The axes along which every kernel has its output."""
    outputs = [it.task.operands["output"].axes for it in workload.steps]
    return [axis for axis in workload.task.extents if all(axis in it for it in outputs)]


def least_bytes(workload: Workload, windows: Sequence[RowWindow]) -> int:
    """What the smallest tile needs of the scratchpad."""
    tilings = Tilings.of(workload.task, [Loop(axis, 1) for axis in _cuttable(workload)])
    return sum(
        int(tilings.box_bytes(access, tilings.innermost)[0]) * (1 + (kind != KEPT))
        for access, kind in windows
    )


def choose_rows(
    workload: Workload, windows: tuple[RowWindow, ...], room: int, context: Context
) -> Finalist:
    choose = search_rows if context.enabled("search") else plain_rows
    return choose(workload, windows, context.target, room)


@lru_cache(maxsize=1024)
def search_rows(
    workload: Workload, windows: tuple[RowWindow, ...], target: Target, room: int
) -> Finalist:
    extents, axes = workload.task.extents, _cuttable(workload)
    choices = [_steps(extents[axis], target.cols) for axis in axes]
    while np.prod([float(len(it)) for it in choices]) > MOST_TILINGS:
        longest = max(choices, key=len)
        longest[1:-1] = longest[2:-1:2]
        if len(longest) == len(max(choices, key=len)) == 2:
            break
    table = list(zip(axes, np.array(list(itertools.product(*choices)), float).T, strict=True))
    plan = _plan(workload, windows, Tilings(workload.task, table), target, room)
    legal = reduce(np.logical_and, [limit.holds for limit in plan.limits])
    score = np.where(legal, plan.cycles + INSTRUCTION_PRICE * plan.instructions, np.inf)
    best = int(score.argmin())
    loops = (Loop(axis, int(steps[best])) for axis, steps in table)
    kept = tuple(loop for loop in loops if loop.step < extents[loop.axis])
    return Finalist(kept, float(score[best]), float(plan.instructions[best]))


def plain_rows(
    workload: Workload, windows: Sequence[RowWindow], target: Target, room: int
) -> Finalist:
    """With no search: the last two axes whole, and halved in turn until the tile fits."""
    extents, axes = workload.task.extents, _cuttable(workload)
    last = [axis for axis, extent in extents.items() if extent > 1][-2:]
    steps = {axis: extents[axis] if axis in last else 1 for axis in axes}
    while True:
        loops = tuple(Loop(axis, step) for axis, step in steps.items() if step < extents[axis])
        longer = [axis for axis, step in steps.items() if step > 1]
        if not longer or not broken_by_rows(workload, windows, loops, target, room):
            return Finalist(loops, np.inf, np.inf)
        steps[longer[0]] //= 2


def broken_by_rows(
    workload: Workload,
    windows: Sequence[RowWindow],
    loops: Sequence[Loop],
    target: Target,
    room: int,
) -> str | None:
    """The first rule that these loops break."""
    plan = _plan(workload, windows, Tilings.of(workload.task, loops), target, room)
    return next((rule for rule, holds in plan.limits if not holds[0]), None)


def _steps(extent: int, unit: int) -> list[int]:
    """Even cuts, about two to each doubling; the long ones in whole words."""
    parts = {int(2 ** (half / 2) * 1.07) for half in range(2 * extent.bit_length() + 1)}
    steps = {ceil_div(extent, count) for count in parts}
    whole = {min(extent, align(step, unit)) if step > 2 * unit else step for step in steps}
    return sorted({min(step, MAX_COUNT // unit * unit) for step in whole} | {1})


def is_placed(nest: TileNest) -> bool:
    return any(it.slots for it in nest.allocs.values())


def with_loops(nest: TileNest, loops: Sequence[Loop]) -> TileNest:
    body: Body = tuple(it for it, _ in statements(nest.body))
    for loop in reversed(loops):
        if loop.axis not in nest.extents:
            axes = ", ".join(axis.name for axis in nest.axes)
            raise InputError(
                f"block {nest.computes[0].block}: it has no axis {loop.axis}, only {axes}"
            )
        body = (For(loop.axis, loop.step, body),)
    return replace(nest, body=body)


def place_rows(
    nest: TileNest,
    workload: Workload,
    windows: Sequence[RowWindow],
    room: range,
    buffers: dict[str, Buffer],
    target: Target,
) -> tuple[TileNest, float]:
    """The nest with its windows, whose buffers it adds to `buffers`; and its instructions."""
    plan = _plan(workload, windows, Tilings.of(workload.task, nest.loops), target, len(room))
    for rule, holds in plan.limits:
        if not holds[0]:
            raise unfit_loops(nest, rule)
    places = _slots(windows, plan, room, target.scratchpad_bank_bytes)
    waiting = {
        (it.access.buffer, it.access.indices): (it.kind, at)
        for it, at in zip(windows, places, strict=True)
    }
    staged: dict[object, str] = {}
    body, steps = list[Alloc | TileCopy | Compute](), iter(workload.steps)
    for statement, _ in statements(nest.body):
        if not isinstance(statement, Compute):
            body.append(statement)
            continue
        operands, accesses, stores = dict(statement.operands), next(steps).task.operands, []
        for role, read in statement.operands.items():
            if (key := (read.buffer, accesses[role].indices)) in waiting:
                kind, slots = waiting.pop(key)
                name = (
                    read.buffer
                    if kind == KEPT
                    else fresh_name(f"{statement.block}.{role}", buffers)
                )
                buffers[name], staged[key] = (
                    Buffer(buffers[read.buffer].type, space=SCRATCHPAD),
                    name,
                )
                body.append(Alloc(Read(name, read.indices), slots))
                body += [TileCopy(read.buffer, name)] * (kind == LOADED)
                stores += [TileCopy(name, read.buffer)] * (kind == STORED)
            operands[role] = replace(read, buffer=staged.get(key, read.buffer))
        body += replace(statement, operands=operands), *stores
    return with_loops(replace(nest, body=tuple(body)), nest.loops), float(plan.instructions[0])


def _slots(windows: Sequence[RowWindow], plan: _RowPlan, room: range, bank: int) -> list[Slots]:
    """Loads at the start of the room and stores at its end, as the nests beside it have them."""
    shapes = [
        (int(number[0]), int(size[0]))
        for number, size in zip(plan.numbers, plan.sizes, strict=True)
    ]
    held = [
        sum(
            number * size
            for (number, size), it in zip(shapes, windows, strict=True)
            if it.kind == kind
        )
        for kind in (LOADED, KEPT, STORED)
    ]
    start, stop = room.start * bank, room.stop * bank
    next_free = [
        start,
        min(start + align(held[LOADED], bank), stop - sum(held[1:])),
        stop - held[STORED],
    ]
    slots = []
    for window, (number, size) in zip(windows, shapes, strict=True):
        slots.append(Slots(next_free[window.kind], number, size))
        next_free[window.kind] += number * size
    return slots


def unfit_loops(nest: TileNest, rule: str) -> InputError:
    loops = ", ".join(f"{loop.axis} by {loop.step}" for loop in nest.loops) or "none"
    return InputError(f"layer {nest.computes[0].layer} cannot run with its loops ({loops}): {rule}")
