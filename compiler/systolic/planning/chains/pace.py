"""An estimate of a chain's cycles, for all the heights of its stripes at once.

Each kernel gives its own work on a plain tiling of the stripe. The search comes later, and only for
the stripes that were chosen.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from systolab.compiler.integers import ceil_div
from systolab.compiler.kit import Target
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES, Unit
from systolab.compiler.systolic.isa.averages import stream_cycles
from systolab.compiler.systolic.isa.timing import HANDOVER, move_latency
from systolab.compiler.systolic.kernels.workload import Workload
from systolab.compiler.systolic.planning.banks import bank_count, least_banks
from systolab.compiler.systolic.planning.chains.form import ChainForm
from systolab.compiler.systolic.planning.cost import traffic, unit_work
from systolab.compiler.systolic.tiles.ir import NO_AXIS, Stripe
from systolab.compiler.systolic.tiles.stripes import kept_bytes, live_bytes, whole_bytes
from systolab.compiler.systolic.tiles.tilings import Numbers, Tilings
from systolab.compiler.target import KIB, TABLE_BYTES

# Of a chain's thinnest stripes.
MULTIPLES = np.array(sorted({round(1.16**it) for it in range(48)}), float)
WIDTH_CUTS = np.array([1, 2, 4, 8, 32])
TILES_IN_FLIGHT = 4  # in the accumulators
WAITING = 0.6  # the share of the lanes' backlog that a reader's first tile waits for
SHARPNESS = 4  # of the turn from one unit setting the pace to another


class _Demand(NamedTuple):
    """What one nest asks of each unit in all, for each of MULTIPLES."""

    array: Numbers
    lanes: Numbers
    tail: Numbers  # the lanes' cycles for one tile
    backlog: Numbers  # and for the sums that may wait beside the next nest's
    drain: int
    instructions: Numbers
    weights: float  # bytes
    parameters: float
    copies: list[Numbers]  # the bus's cycles for each operand, if it is outside
    stripes: list[Numbers]  # and the bytes of one stripe of it


class Pace(NamedTuple):
    """For each of MULTIPLES."""

    cycles: Numbers
    bus: Numbers  # busy cycles
    instructions: Numbers
    each: list[Numbers]  # the cycles that each nest would take if the others hid nothing


def overlapped(*busy: Numbers | float) -> Numbers:
    """The time of units that work side by side: the slowest one's, and more where they are near."""
    return np.asarray(sum(np.power(it, SHARPNESS) for it in busy) ** (1 / SHARPNESS))


def bus_cycles(size: Numbers | float, target: Target) -> Numbers:
    """Of long runs, at the pace of the bus or of the memory behind it."""
    return np.asarray(size * stream_cycles(target)[0])


@lru_cache(maxsize=1024)
def least_work(workload: Workload, target: Target) -> tuple[float, float]:
    """The array's cycles and the lanes', if it were all one tile."""
    whole = Tilings.of(workload.task, ())
    array, lanes = (unit_work(workload, it, whole, target) for it in (Unit.COMPUTE, Unit.POST))
    return float(array.cycles[0]), float(lanes.cycles[0])


def band_banks(form: ChainForm, target: Target) -> Numbers:
    """Of all the bands together."""
    return sum((it.banks for it in _bands(form, target)), 0 * MULTIPLES)


def copy_banks(form: ChainForm, loads: Sequence[Workload], target: Target) -> Numbers:
    """The room that its copies want: a stripe of each, or enough for tiles of a fair size."""
    room = 0 * MULTIPLES
    for workload, demand in zip(loads, _demands(form, loads, target), strict=True):
        for (_, role, access), size in zip(workload.operands, demand.stripes, strict=True):
            if not access.on_chip and access.base not in form.banded:
                most = bank_count(target) // (4 if role == "input" else 12)
                banks = np.minimum(ceil_div(size, target.scratchpad_bank_bytes), most)
                room = room + np.maximum(banks, least_banks(access, target))
    return np.asarray(room)


def chain_pace(
    form: ChainForm,
    loads: Sequence[Workload],
    resident: Mapping[str, Numbers | bool],
    target: Target,
) -> Pace:
    """`resident` says where a tensor that is no band stays on chip."""
    demands = _demands(form, loads, target)
    turns = [_turns(it, stripe) for it, stripe in zip(loads, form.thinnest, strict=True)]
    ring, rounds = target.weight_kib * KIB, reduce(np.maximum, turns)
    # Constants are loaded once if their ring holds them all, and else in each turn.
    weights_stay = sum(it.weights for it in demands) <= ring
    parameters_stay = sum(it.parameters for it in demands) <= target.parameter_kib * KIB
    reads = writes = instructions = 0 * MULTIPLES
    each, busy = [], []
    for workload, demand, count, more in zip(
        loads, demands, turns, _between(form, loads, turns, target), strict=True
    ):
        loaded = stored = 0 * MULTIPLES
        for (_, role, access), copies in zip(workload.operands, demand.copies, strict=True):
            away = not access.on_chip and access.base not in form.banded
            copies = copies * away * (1 - resident.get(access.base, 0))
            loaded, stored = (
                loaded + copies * (role != "output"),
                stored + copies * (role == "output"),
            )
        issued = demand.instructions + count * len(workload.operands)
        constants = demand.weights * count ** (not weights_stay)
        constants = constants + demand.parameters * count ** (not parameters_stay)
        reads = reads + loaded + bus_cycles(constants + issued * INSTRUCTION_BYTES, target)
        writes, instructions = writes + stored, instructions + issued
        own = _memory(loaded + bus_cycles(count * demand.weights, target), stored, target)
        each.append(reduce(np.maximum, (demand.array, demand.lanes, own)))
        late = bus_cycles(count * max(demand.weights - ring, 0), target)
        # Loads are in order, so weights that must come again wait behind the lanes' operands.
        backlog = demand.backlog if weights_stay else demand.tail
        array, lanes = np.maximum(demand.array, late) / rounds, (demand.lanes + more) / rounds
        busy.append(demand._replace(array=array, lanes=lanes, backlog=backlog))
    each_round, left = _round(busy, _waiting(form))
    cycles = overlapped(rounds * each_round + left, _memory(reads, writes, target))
    cycles = np.where(rounds > 1, cycles, np.inf)  # in one round, nothing takes turns
    return Pace(cycles, reads + writes, instructions, each)


def _memory(reads: Numbers, writes: Numbers, target: Target) -> Numbers:
    """The bus has a channel for each, but a DRAM does one at a time."""
    each, shared = stream_cycles(target)
    return np.maximum(np.maximum(reads, writes), (reads + writes) * shared / each)


def _between(
    form: ChainForm, loads: Sequence[Workload], turns: Sequence[Numbers], target: Target
) -> list[Numbers]:
    """The lanes' cycles before each nest's turns: for moving halos, and for changing tables."""
    cycles = [0 * MULTIPLES for _ in loads]
    for band in _bands(form, target):
        after = (band.last_reader + 1) % len(loads)
        cycles[after] = cycles[after] + band.moves * turns[band.last_reader]
    tables = [at for at, it in enumerate(loads) if "table" in it.steps[-1].task.operands]
    for place in tables if len(tables) > 1 else ():
        cycles[place] = cycles[place] + TABLE_BYTES * turns[place]
    return cycles


def _round(demands: Sequence[_Demand], waiting: Collection[int]) -> tuple[Numbers, Numbers]:
    """The cycles of a round, from each nest's share of it, and what the last one leaves over.

    The lanes trail the array by a backlog, which the next nest hides unless it reads their results
    or the accumulators are full.
    """
    backlog = 0 * MULTIPLES
    for _ in range(2):
        cycles = 0 * MULTIPLES
        for place, demand in enumerate(demands):
            wait = WAITING * (backlog + demand.drain) * (place in waiting)
            backlog = np.maximum(backlog - wait, 0) + demand.lanes - demand.array
            full = np.maximum(backlog - demand.backlog, 0)
            backlog = np.maximum(backlog - full, demand.tail)
            cycles = cycles + wait + demand.array + full
    return cycles, backlog - demands[-1].tail


def _waiting(form: ChainForm) -> set[int]:
    """The nests that read what the one just before them writes."""
    return {
        place
        for uses in form.uses.values()
        for place, sweep in uses
        if not sweep.writes and any(it.writes and at == place - 1 for at, it in uses)
    }


def _turns(workload: Workload, stripe: Stripe) -> Numbers:
    extents, steps = workload.task.extents, stripe.step * MULTIPLES
    stripes = ceil_div(extents[stripe.axis] + stripe.delay, steps) - stripe.delay // steps
    return np.asarray(extents[stripe.outer] * stripes)


class _Band(NamedTuple):
    banks: Numbers
    moves: Numbers  # the lanes' cycles in a round, on average
    last_reader: int


def _bands(form: ChainForm, target: Target) -> list[_Band]:
    bands = []
    for name in form.banded:
        passes = form.passes(name)
        advance, whole = passes[0][0].pitch * passes[0][1].step, len(whole_bytes(passes))
        live = len(live_bytes(passes)) + advance * (MULTIPLES - 1)
        banks = ceil_div(np.minimum(live, whole), target.scratchpad_bank_bytes)
        room, halo = banks * target.scratchpad_bank_bytes, kept_bytes(passes)
        each = (halo / target.cols + move_latency(target) + HANDOVER) * (room < whole) * bool(halo)
        between = np.maximum(room - live, 0) // (advance * MULTIPLES) + 1
        bands.append(_Band(banks, each / between, form.uses[name][-1][0]))
    return bands


def _demands(form: ChainForm, loads: Sequence[Workload], target: Target) -> list[_Demand]:
    pairs = zip(loads, form.thinnest, strict=True)
    return [_demand(it, stripe._replace(delay=0), target) for it, stripe in pairs]


@lru_cache(maxsize=1024)
def _demand(workload: Workload, stripe: Stripe, target: Target) -> _Demand:
    """With whole rows in a tile, or the widest parts of them that its kernels and sums allow."""
    task, axes = workload.task, workload.task.geometry
    extents, most = task.extents, target.accumulator_rows // TILES_IN_FLIGHT
    across = axes.y if stripe.axis == axes.x else axes.x
    heights = np.minimum(stripe.step * MULTIPLES, extents[stripe.axis])
    width = np.repeat(ceil_div(extents[across], WIDTH_CUTS.astype(float)), len(heights))
    height = np.tile(heights, len(WIDTH_CUTS))
    height = ceil_div(height, ceil_div(height, np.maximum(most // width, 1)))
    channels = np.maximum(most // (height * width), 1) * target.cols
    groups = workload.steps[0].primitive.grain(task, target).groups
    steps = dict.fromkeys(axes.pixel_axes, 1 + 0 * width) | {across: width, stripe.axis: height}
    steps |= {axes.group: groups + 0 * width, axes.channel: channels}
    tilings = Tilings(task, [it for it in steps.items() if it[0] != NO_AXIS])
    array, lanes = (unit_work(workload, it, tilings, target) for it in (Unit.COMPUTE, Unit.POST))
    limits = (it.primitive.limits(it.task, tilings, target) for it in workload.steps)
    broken = sum((~limit.holds for each in limits for limit in each), height * width > most)
    cost = np.maximum(array.cycles, lanes.cycles) + array.cycles
    best = (cost + broken * cost.max()).reshape(len(WIDTH_CUTS), -1).argmin(axis=0)
    best = best * len(heights) + np.arange(len(heights))

    cuts = [(stripe.outer, 1 + 0 * heights), (stripe.axis, heights)]
    stripes = Tilings(task, cuts)
    copies = (traffic(stripes, target, it.access, [len(cuts)]) for it in workload.operands)
    tail, tiles = (lanes.cycles / tilings.sums)[best], tilings.count(*axes.channel_axes)
    rows = (height * width * ceil_div(tilings.channels, target.cols))[best]
    banks = ceil_div(rows, target.accumulator_bank_rows)
    held = target.accumulator_rows // target.accumulator_bank_rows // banks
    share = extents[axes.channel] / (tilings.count(axes.channel) * tilings.tile[axes.channel])
    return _Demand(
        array.cycles[best],
        lanes.cycles[best],
        tail,
        tail * np.maximum(held * (1 - 1 / TILES_IN_FLIGHT), 1),
        array.drain,
        (array.instructions + lanes.instructions)[best],
        float((array.constant_bytes * tiles * share)[best[0]]),
        float((lanes.constant_bytes * tiles * share)[best[0]]),
        [it.copies[-1] * it.each[-1] for it in copies],
        [stripes.box_bytes(it.access, len(cuts)) for it in workload.operands],
    )
