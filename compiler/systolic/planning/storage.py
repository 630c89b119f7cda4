"""Flattens storage: a place for each copy in the scratchpad, and for each tensor outside."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from systolab.compiler.allocation import FirstFit
from systolab.compiler.integers import align
from systolab.compiler.kit import Buffer, Context, InputError, Loop, Target, base_of
from systolab.compiler.systolic.isa.averages import alignment
from systolab.compiler.systolic.kernels.workload import Workload, workloads
from systolab.compiler.systolic.names import fresh_name
from systolab.compiler.systolic.planning.banks import (
    banks_for,
    free_banks,
    inner_tensors,
    lifetimes,
)
from systolab.compiler.systolic.planning.cost import estimate
from systolab.compiler.systolic.planning.entries import UserLoops
from systolab.compiler.systolic.planning.record import record_plans, schedule_names
from systolab.compiler.systolic.planning.rows import (
    choose_rows,
    is_placed,
    place_rows,
    unfit_loops,
    windows_of,
    with_loops,
)
from systolab.compiler.systolic.tiles.ir import EXTERNAL, SCRATCHPAD, Slots, TileFunction, TileNest
from systolab.compiler.systolic.tiles.stripes import stripe_count
from systolab.compiler.systolic.tiles.tilings import Tilings
from systolab.compiler.systolic.tiles.transform import Staging, scheduled, staged_buffers

MAX_INSTRUCTIONS = 600_000  # in one region; the compiler needs about 3 KB for each
MOST_SLOTS = 4


class _Copies(NamedTuple):
    depth: int
    slots: int
    slot_bytes: int
    banks: int


def flatten_storage(function: TileFunction, context: Context) -> TileFunction:
    target, loads = context.target, workloads(function, context)
    function = place_copies(function, loads, free_banks(function, loads, target), target)
    return record_plans(place_external(function, loads, target), loads, target)


def replanned(function: TileFunction, context: Context) -> TileFunction:
    """Plans the lanes' nests again, after a pass that changed the loop IR of a planned function."""
    target, loads, entries = context.target, workloads(function, context), UserLoops(context)
    buffers, body, inner = dict(function.buffers), [], inner_tensors(function, loads)
    names, rooms, lanes = schedule_names(function), free_banks(function, loads, target), []
    for name, nest, workload, room in zip(names, function.body, loads, rooms, strict=True):
        if workload.by_rows:
            lanes.append(name)
            windows = windows_of(workload, inner)
            if (loops := entries.loops(name, nest, workload, len(room), windows)) is None:
                loops = choose_rows(workload, windows, len(room), context).loops
            nest = with_loops(nest, loops)
            if "plans" in function.attrs:
                nest, _ = place_rows(nest, workload, windows, room, buffers, target)
        body.append(nest)
    function = entries.noted(replace(function, buffers=buffers, body=tuple(body)))
    if not lanes or "plans" not in function.attrs:
        return function
    attrs, fresh = dict(function.attrs), record_plans(function, loads, target).attrs
    for key in ("schedule", "plans"):
        attrs[key] = attrs.get(key, {}) | {it: fresh[key][it] for it in lanes if it in fresh[key]}
    return replace(function, attrs=attrs)


def place_copies(
    function: TileFunction, loads: Sequence[Workload], rooms: Sequence[range], target: Target
) -> TileFunction:
    """Gives each nest, whoever chose its loops, a copy of each external operand in its room."""
    buffers, body, instructions = dict(function.buffers), [], 0.0
    inner = inner_tensors(function, loads)
    for nest, workload, room in zip(function.body, loads, rooms, strict=True):
        layer = nest.computes[0].layer
        if is_placed(nest) if workload.by_rows else nest.is_fused:
            count = 0.0
        elif workload.by_rows:
            windows = windows_of(workload, inner)
            nest, count = place_rows(nest, workload, windows, room, buffers, target)
        else:
            broken, count, plan = _plan_copies(workload, nest.loops, target, len(room))
            if broken:
                raise unfit_loops(nest, broken)
            nest = _staged(nest, workload, plan, room, buffers, target)
        instructions += count * stripe_count(nest)
        if instructions > MAX_INSTRUCTIONS:
            raise InputError(
                f"the program passes the limit of {MAX_INSTRUCTIONS:,} instructions at layer "
                f"{layer}; larger buffers or a smaller batch need fewer"
            )
        body.append(nest)
    return replace(function, buffers=buffers, body=tuple(body))


def _staged(
    nest: TileNest,
    workload: Workload,
    plan: Sequence[_Copies],
    room: range,
    buffers: dict[str, Buffer],
    target: Target,
) -> TileNest:
    """Adds the copies' buffers to `buffers`, in place of any that the nest had."""
    for name in staged_buffers(nest):
        del buffers[name]
    stagings, bank = [], room.start
    for operand, (depth, number, size, banks) in zip(workload.external, plan, strict=True):
        if operand.role == "output":  # far from the next layer's first input
            bank = room.stop - banks
        name = fresh_name(f"{nest.computes[0].block}.{operand.label}", buffers)
        buffers[name] = Buffer(buffers[operand.access.buffer].type, space=SCRATCHPAD)
        slots = Slots(bank * target.scratchpad_bank_bytes, number, size)
        stagings.append(Staging(operand.compute, operand.role, name, depth, slots))
        bank += banks
    return scheduled(nest, nest.loops, stagings)


@lru_cache(maxsize=1024)
def _plan_copies(
    workload: Workload, loops: tuple[Loop, ...], target: Target, room: int
) -> tuple[str | None, float, list[_Copies]]:
    """The rule that the loops break, if any; else their instructions and their copies."""
    tilings = Tilings.of(workload.task, loops)
    best = estimate(workload, tilings, target, room)
    for rule, holds in best.limits:
        if not holds[0]:
            return rule, 0, []
    plan, wishes = [], []
    for compute, _, access in workload.external:
        depth = int((best.output_depth if compute else best.input_depth)[0])
        size = int(tilings.box_bytes(access, depth)[0])
        wishes.append(int(min(tilings.changes(access.axes, depth)[0], MOST_SLOTS)))
        plan.append(_Copies(depth, 0, size, banks_for(size * min(wishes[-1], 2), target)))
    spare = room - sum(copies.banks for copies in plan)
    for index, (copies, wish) in enumerate(zip(plan, wishes, strict=True)):
        share = spare // (len(plan) - index)
        banks = min(copies.banks + share, banks_for(wish * copies.slot_bytes, target))
        spare -= banks - copies.banks
        slots = min(wish, banks * target.scratchpad_bank_bytes // copies.slot_bytes)
        plan[index] = copies._replace(slots=slots, banks=banks)
    return None, best.instructions[0], plan


def place_external(
    function: TileFunction, loads: Sequence[Workload], target: Target
) -> TileFunction:
    """Addresses in external memory. Tensors that are never alive together share their place."""
    always = range(len(loads) + 1)
    edges = [base_of(function, name) for name in (*function.inputs, *function.outputs)]
    lives = dict.fromkeys(edges, always)
    lives |= {name: life for name, life in lifetimes(loads).items() if name not in lives}
    buffers = dict(function.buffers)
    memory = FirstFit()
    for name, life in lives.items():
        buffer = buffers[name]
        if buffer.space != EXTERNAL or buffer.constant is not None:
            continue
        size = align(buffer.type.nbytes, alignment(target))
        buffers[name] = replace(buffer, address=memory.take(size, life))
    return replace(function, buffers=buffers)
