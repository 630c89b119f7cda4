"""An estimate of a tiled nest's cycles, quick enough to rank thousands of tilings.

Each unit's busy time is added up in closed form. The slowest unit sets the pace, unless too few
buffers let one unit run ahead of the next; the first loads and the last results overlap nothing.
The exact count is the cycle model's business: this only has to choose well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolab.compiler.integers import ceil_div
from systolab.compiler.kit import Target, span
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES, Unit
from systolab.compiler.systolic.isa.averages import rates, stream_cycles
from systolab.compiler.systolic.isa.limits import OFFSET_LIMIT
from systolab.compiler.systolic.isa.timing import (
    HANDOVER,
)
from systolab.compiler.systolic.kernels.kernel import Limit, Work
from systolab.compiler.systolic.kernels.workload import Workload
from systolab.compiler.systolic.tiles.access import Access
from systolab.compiler.systolic.tiles.tilings import Numbers, Tilings
from systolab.compiler.target import KIB

TRAFFIC_PRICE = 1 / 48  # of a bus cycle: among equally fast tilings, the frugal one wins
INSTRUCTION_PRICE = 2.0
LONG_LAYER = 40_000  # cycles; past it the prices grow with the layer, as a few cycles matter less
MOST_PRICE_GROWTH = 3


@dataclass(frozen=True)
class Estimate:
    """For each tiling, with its copies at their best depths."""

    cycles: Numbers  # of the nest alone, from the launch to the interrupt
    score: Numbers  # with traffic and instructions priced; infinite where a limit is broken
    instructions: Numbers
    input_depth: NDArray[np.intp]
    output_depth: NDArray[np.intp]  # the residual's too
    limits: list[Limit]


class _Traffic(NamedTuple):
    """An operand's copies: [depth, tiling]."""

    banks: Numbers
    copies: Numbers
    each: Numbers  # cycles of its direction of the bus
    shared: Numbers  # cycles of a DRAM, likewise


def estimate(workload: Workload, tilings: Tilings, target: Target, free_banks: int) -> Estimate:
    """`free_banks` of the scratchpad are there for the copies."""
    axes, tile, sums = tilings.geometry, tilings.tile, tilings.sums
    load, store = rates(target).read + HANDOVER, rates(target).write + HANDOVER
    byte, shared_byte = stream_cycles(target)
    spare = workload.steps[0].primitive.grain(workload.task, target).spare
    rows = (tile[axes.y] * tile[axes.x] + spare) * ceil_div(tilings.channels, target.cols)
    acc_slots = (target.accumulator_rows // target.accumulator_bank_rows) // ceil_div(
        rows, target.accumulator_bank_rows
    )
    work, ending = (
        unit_work(workload, unit, tilings, target) for unit in (Unit.COMPUTE, Unit.POST)
    )
    drain = work.drain + HANDOVER
    steps, post = sums * tilings.count(*axes.reduction_axes), ending.cycles
    weight_bytes, parameter_bytes = work.constant_bytes, ending.constant_bytes

    weight_loads = _constant_loads(tilings, weight_bytes, target.weight_kib, axes.weight_axes)
    parameter_loads = _constant_loads(
        tilings, parameter_bytes, target.parameter_kib, axes.channel_axes
    )
    weights = weight_loads * weight_bytes * byte
    weight_slots = np.maximum(1, target.weight_kib * KIB // np.maximum(1, weight_bytes))
    step = work.cycles / steps

    external = {it.label: it.access for it in workload.external}
    read, ended = external.get("input"), external.keys() & {"residual", "output"}
    # A copy is the same inside a loop that does not move its window.
    moved = [0] + [at + 1 for at, axis in enumerate(tilings.axes) if read and axis in read.axes]
    depths = range(tilings.summed + 1) if ended else [tilings.summed]
    source = _Traffic(*(array[:, np.newaxis] for array in traffic(tilings, target, read, moved)))
    second = traffic(tilings, target, external.get("residual"), depths)
    output = traffic(tilings, target, external.get("output"), depths)
    instructions = work.instructions + weight_loads + parameter_loads + sums
    instructions = instructions + source.copies + second.copies + output.copies
    loads, stores = source.copies * source.each, output.copies * output.each
    streamed = weight_loads * weight_bytes + parameter_loads * parameter_bytes
    streamed = streamed + instructions * INSTRUCTION_BYTES
    reads = streamed * byte + loads + second.copies * second.each
    shared = streamed * shared_byte + sum(it.copies * it.shared for it in (source, second, output))

    first = source.each + weight_bytes * byte / 4  # weights are mostly early
    first = first * (not workload.amid)
    # The first store waits for all the tiles of its window.
    gathering = np.maximum(work.cycles, post) * (1 / np.maximum(output.copies, 1) - 1 / sums)
    paces = [
        first + work.cycles,
        first + (work.cycles + work.instructions * work.drain) / target.declared.jobs_in_flight,
        first + work.cycles / sums + post,
        first + work.cycles / sums + gathering + stores - output.each,
        reads + step,
        shared + step - output.each,
        (work.cycles + post + sums * (drain + target.rows)) / np.maximum(1, acc_slots),
        first + (work.cycles + weights + weight_loads * (drain + load)) / weight_slots
        * (weight_loads > 1),
        (work.cycles + loads + source.copies * (drain + load)) / 2,
        (post + stores + output.copies * store) / 2,
    ]  # fmt: skip
    pace = reduce(np.maximum, sorted(paces, key=lambda it: it.size))
    last = post / sums + output.each * (not workload.amid)
    price = TRAFFIC_PRICE * (reads + stores) + INSTRUCTION_PRICE * instructions
    growth = np.inf if workload.amid else work.cycles.min() / LONG_LAYER
    price = price * np.clip(growth, 1, MOST_PRICE_GROWTH)
    fits = source.banks + second.banks + output.banks <= free_banks
    fits = fits & _fills_box(tilings, depths)
    score = np.where(fits, pace + last + price, np.inf).reshape(-1, len(tilings.one))
    best, each = score.argmin(axis=0), np.arange(len(tilings.one))
    input_depth, output_depth = np.take(moved, best // len(depths)), best % len(depths) + depths[0]

    limits = [
        Limit(
            "loops over the reduction must be innermost",
            (tilings.one > 0) & (set(tilings.axes[tilings.summed :]) <= set(axes.reduction_axes)),
        ),
        *(
            it
            for step in workload.steps
            for it in step.primitive.limits(step.task, tilings, target)
        ),
        Limit("a tile's sums must fit the accumulators", (acc_slots >= 1)),
        Limit("a tile's weights must fit their buffer", weight_bytes <= target.weight_kib * KIB),
        Limit(
            "a tile's biases and scales must fit the parameter buffer",
            parameter_bytes <= target.parameter_kib * KIB,
        ),
        Limit(
            f"two copies of each operand's tile must fit the scratchpad's {free_banks} free banks",
            np.isfinite(score[best, each]),
        ),
        Limit(
            f"a tile's input must span at most {OFFSET_LIMIT >> 20} MiB with its padding",
            _offsets_fit(tilings, workload.task.operands["input"], input_depth),
        ),
    ]
    legal = reduce(np.logical_and, [limit.holds for limit in limits])
    # Alone, it also waits for its first instruction, operands and weights, and its last store.
    fetch = load + 2 * target.declared.fifo_latency + INSTRUCTION_BYTES / target.bus_bytes
    alone = np.maximum(pace, source.each + weight_bytes * byte + work.cycles)
    if tilings.axes and tilings.axes[0] in axes.pixel_axes:  # its first pixels need every weight
        each_once = weight_bytes * byte * tilings.count(*axes.channel_axes, *axes.reduction_axes)
        later = work.cycles * (1 - 1 / tilings.pixel_tiles)
        alone = np.maximum(alone, source.each + each_once + step + later)
    cycles = pace if workload.amid else fetch + load + target.rows + alone + drain + last + store
    return Estimate(
        cycles.reshape(score.shape)[best, each],
        np.where(legal, score[best, each], np.inf),
        instructions.reshape(score.shape)[best, each],
        input_depth,
        output_depth,
        limits,
    )


def unit_work(workload: Workload, unit: Unit, tilings: Tilings, target: Target) -> Work:
    """That of all the kernels that run on one unit."""
    cycles = instructions = constant_bytes = 0 * tilings.one
    drain = 0
    for step in (it for it in workload.steps if it.primitive.unit is unit):
        work = step.primitive.work(step.task, tilings, target)
        cycles, instructions = cycles + work.cycles, instructions + work.instructions
        constant_bytes, drain = constant_bytes + work.constant_bytes, max(drain, work.drain)
    return Work(cycles, instructions, constant_bytes, drain)


def _fills_box(tilings: Tilings, depths: Sequence[int]) -> NDArray[np.bool_]:
    """[depth, tiling]: whether the outputs made inside a depth fill the box that a store copies.

    Some channels of each of several groups leave gaps between them.
    """
    group, channel = tilings.geometry.channel_axes
    whole = tilings.extents[channel]
    each = (tilings.sizes[depth] for depth in depths)
    return np.array([(sizes[group] == 1) | (sizes[channel] == whole) for sizes in each])


def _offsets_fit(tilings: Tilings, source: Access, depths: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Padding takes no room on chip, but a window's offsets count it as if it did."""
    fits = tilings.one > 0
    for dimension, index in enumerate(source.indices):
        size, pitch = source.shape[dimension], source.strides[dimension]
        low, high = span(index, tilings.extents)
        padding = max(-low, 0) + max(high + 1 - size, 0)
        if not padding or (size + padding) * pitch <= OFFSET_LIMIT:
            continue
        if not source.on_chip:  # the image is the copy at each tiling's depth
            boxes = np.array([tilings.box(source, depth) for depth in range(tilings.innermost + 1)])
            box = boxes[depths, :, np.arange(len(depths))].T
            size, pitch = box[dimension], box[dimension + 1 :].prod(axis=0) * source.element_bytes
        reach = sum(step * (tilings.tile[axis] - 1) for axis, step in index.terms)
        fits &= (size + np.minimum(reach, padding)) * pitch <= OFFSET_LIMIT
    return fits


def _constant_loads(tilings: Tilings, each: Numbers, ring_kib: int, axes: Sequence[str]) -> Numbers:
    """Loads of a constant over these axes: once while a loop's share fits."""
    ring = ring_kib * KIB
    loads = tilings.changes(axes, tilings.innermost)
    held = tilings.one
    for depth in reversed(range(tilings.innermost)):
        axis = tilings.axes[depth]
        if axis in axes:
            held = held * ceil_div(tilings.sizes[depth][axis], tilings.sizes[depth + 1][axis])
        loads = np.where((held + 1) * each <= ring, held * tilings.changes(axes, depth), loads)
    return loads * (each > 0)


def traffic(
    tilings: Tilings, target: Target, access: Access | None, depths: Sequence[int]
) -> _Traffic:
    """Of copies at each of these depths; one row of zeros if there is nothing to copy."""
    if access is None:
        return _Traffic(*np.zeros((4, 1, len(tilings.one))))
    boxes = np.array([tilings.box(access, depth) for depth in depths]).transpose(1, 0, 2)
    copies, memory = np.array([tilings.changes(access.axes, it) for it in depths]), rates(target)
    run, runs = np.full_like(copies, access.element_bytes), np.ones_like(copies)
    for size, stride in zip(boxes[::-1], access.strides[::-1], strict=True):
        joins = (run == stride) & (runs == 1)
        run, runs = np.where(joins, run * size, run), np.where(joins, runs, runs * size)
    beats = _touched(run, target.bus_bytes)
    bursts = np.maximum(1, beats / target.declared.burst_beats)
    waited = bursts * (memory.read + 1) / target.bursts_in_flight
    shared = 0 * run
    if memory.byte:
        shared = _touched(run, memory.column_bytes) * memory.column_bytes * memory.byte
        shared += bursts * memory.burst
    banks = ceil_div(run * runs * np.minimum(copies, 2), target.scratchpad_bank_bytes)
    each = runs * np.maximum(np.maximum(beats, waited), shared)
    return _Traffic(banks, copies, each, runs * shared)


def _touched(run: Numbers, unit: int) -> Numbers:
    """The aligned units that runs of these bytes touch, on average."""
    return np.asarray((run + unit - np.gcd(run.astype(np.int64), unit)) / unit)
