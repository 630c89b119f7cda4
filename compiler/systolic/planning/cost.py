"""An estimate of a tiled operation's cycles, quick enough to rank thousands of tilings.

Each unit's busy time is added up in closed form. The slowest unit sets the pace, unless too few
buffers let one unit run ahead of the next; the first loads and the last results overlap nothing.
The exact count is the cycle model's business: this only has to choose well.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolab.compiler.kit import Target, span
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES, MAX_COUNT, MAX_TAPS
from systolab.compiler.systolic.kernels.access import NO_AXIS, Access
from systolab.compiler.systolic.kernels.operation import Kind, Slide
from systolab.compiler.systolic.kernels.polyphase import passes
from systolab.compiler.systolic.planning.shapes import Numbers, Tilings, ceil_div
from systolab.compiler.target import BURSTS_IN_FLIGHT, KIB, LINE_PIXELS

HANDOVER = 8  # cycles from an instruction's end to the useful work of one that waited for it
POST_LATENCY = 16
TRAFFIC_PRICE = 1 / 48  # of a bus cycle: among equally fast tilings, the frugal one wins
INSTRUCTION_PRICE = 2.0
LONG_LAYER = 40_000  # cycles; past it the prices grow with the layer, as a few cycles matter less
MOST_PRICE_GROWTH = 3
OFFSET_RANGE = 1 << 23  # a window's offsets lie within this many bytes of its image's first


class Limit(NamedTuple):
    rule: str
    holds: NDArray[np.bool_]


@dataclass(frozen=True)
class Estimate:
    """For each tiling, with its copies at their best depths."""

    cycles: Numbers  # infinite where a limit is broken
    instructions: Numbers
    input_depth: NDArray[np.intp]
    output_depth: NDArray[np.intp]  # the residual's too
    limits: list[Limit]


class _Work(NamedTuple):
    """What the compute unit does."""

    cycles: Numbers
    instructions: Numbers
    weight_bytes: Numbers  # of one tile
    drain: int


class _Traffic(NamedTuple):
    """An operand's copies: [depth, tiling]."""

    banks: Numbers
    copies: Numbers
    each: Numbers  # bus cycles


def estimate(tilings: Tilings, target: Target, free_banks: int) -> Estimate:
    """`free_banks` of the scratchpad are there for the copies."""
    operation, tile, extents = tilings.operation, tilings.tile, tilings.operation.extents
    latency = target.mem_latency + HANDOVER
    pixel_axes = *operation.outer, operation.y.axis, operation.x.axis
    pixel_tiles = tilings.count(*pixel_axes)
    pixels = float(np.prod([float(extents[axis]) for axis in pixel_axes]))
    sums = pixel_tiles * tilings.count(operation.group, operation.channel)
    channels = tile[operation.group] * tile[operation.channel]
    columns = tilings.count(operation.group) * tilings.pieces(operation.channel, target.cols)
    rows = tile[operation.y.axis] * tile[operation.x.axis] * ceil_div(channels, target.cols)
    acc_slots = (target.accumulator_rows // target.accumulator_bank_rows) // ceil_div(
        rows, target.accumulator_bank_rows
    )
    work = _WORK[operation.kind](tilings, target, pixels, columns)
    steps = sums * tilings.count(*operation.reduction_axes)
    planes = operation.parameter_planes(target)
    post = columns * (pixel_tiles * planes + pixels * operation.output.element_bytes)
    post = post + sums * POST_LATENCY * (1 + operation.epilogue.adds)

    weight_loads = _constant_loads(tilings, work.weight_bytes, target.weight_kib * KIB, 5)
    weight_loads = weight_loads * (work.weight_bytes > 0)
    parameter_loads = _constant_loads(tilings, planes * channels, target.parameter_kib * KIB, 2)
    parameter_loads = parameter_loads * (planes > 0)
    weights = weight_loads * work.weight_bytes / target.bus_bytes
    constants = weights + parameter_loads * planes * channels / target.bus_bytes
    weight_slots = np.maximum(1, target.weight_kib * KIB // np.maximum(1, work.weight_bytes))
    step = work.cycles / steps

    source = _traffic(tilings, target, operation.source, tilings.innermost)
    source = _Traffic(*(array[:, np.newaxis] for array in source))
    second = _traffic(tilings, target, operation.second, tilings.summed)
    output = _traffic(tilings, target, operation.output, tilings.summed)
    instructions = work.instructions + weight_loads + parameter_loads + sums
    instructions = instructions + source.copies + second.copies + output.copies
    loads, stores = source.copies * source.each, output.copies * output.each
    reads = constants + loads + second.copies * second.each
    reads = reads + instructions * INSTRUCTION_BYTES / target.bus_bytes

    first = source.each + work.weight_bytes / target.bus_bytes / 4  # weights are mostly early
    paces = [
        first + work.cycles,
        first + work.cycles / sums + post,
        first + (work.cycles / sums + post / sums) + stores - output.each,
        reads + step,
        (work.cycles + post + sums * (work.drain + target.rows)) / np.maximum(1, acc_slots),
        (work.cycles + weights + weight_loads * (work.drain + latency)) / weight_slots
        * (weight_loads > 1),
        (work.cycles + loads + source.copies * (work.drain + latency)) / 2,
        (post + stores + output.copies * latency) / 2,
    ]  # fmt: skip
    cycles = reduce(np.maximum, paces) + post / sums + output.each
    price = TRAFFIC_PRICE * (reads + stores) + INSTRUCTION_PRICE * instructions
    cycles = cycles + price * np.clip(work.cycles.min() / LONG_LAYER, 1, MOST_PRICE_GROWTH)
    fits = (source.banks + second.banks + output.banks <= free_banks) & _fills_box(tilings)
    cycles = np.where(fits, cycles, np.inf).reshape(-1, len(tilings.one))
    best, each = cycles.argmin(axis=0), np.arange(len(tilings.one))
    input_depth, output_depth = np.divmod(best, tilings.summed + 1)

    limits = [
        *_shape_limits(tilings, target),
        Limit("a tile's sums must fit the accumulators", (acc_slots >= 1)),
        Limit(
            "a tile's weights must fit their buffer", work.weight_bytes <= target.weight_kib * KIB
        ),
        Limit(
            "a tile's biases and scales must fit the parameter buffer",
            planes * channels <= target.parameter_kib * KIB,
        ),
        Limit(
            f"two copies of each operand's tile must fit the scratchpad's {free_banks} free banks",
            np.isfinite(cycles[best, each]),
        ),
        Limit(
            f"a tile's input must span at most {OFFSET_RANGE >> 20} MiB with its padding",
            _offsets_fit(tilings, input_depth),
        ),
    ]
    legal = reduce(np.logical_and, [limit.holds for limit in limits])
    return Estimate(
        np.where(legal, cycles[best, each], np.inf),
        instructions.reshape(cycles.shape)[best, each],
        input_depth,
        output_depth,
        limits,
    )


def _shape_limits(tilings: Tilings, target: Target) -> list[Limit]:
    operation, tile = tilings.operation, tilings.tile
    always = tilings.one > 0
    inner = set(tilings.axes[tilings.summed :])
    bundle = operation.bundle(target)
    whole_groups = (tile[operation.channel] == operation.extents[operation.channel]) & (
        tile[operation.depth] == operation.extents[operation.depth]
    )
    counted = operation.y.axis, operation.x.axis, operation.channel, operation.depth
    limits = [
        Limit(
            "loops over the reduction must be innermost",
            always & (inner <= set(operation.reduction_axes)),
        ),
        *(Limit(f"the step of {axis} must be 1", tile[axis] == 1) for axis in operation.outer),
        Limit(
            f"a tile must have one group, or up to {bundle} whole ones",
            (tile[operation.group] == 1) | (tile[operation.group] <= bundle) & whole_groups,
        ),
        *(
            Limit(f"the step of {axis} must be at most {most}", tile[axis] <= most)
            for axes, most in ((counted, MAX_COUNT), ((operation.y.tap, operation.x.tap), MAX_TAPS))
            for axis in axes
            if axis != NO_AXIS
        ),
    ]
    if operation.kind is Kind.DEPTHWISE and target.depthwise_lines > 1:
        widest = LINE_PIXELS + 1 - target.depthwise_taps
        fits = (tile[operation.x.axis] <= widest) | (tile[operation.y.tap] == 1)
        limits.append(Limit(f"a depthwise tile must be at most {widest} wide", fits))
    return limits


def _fills_box(tilings: Tilings) -> NDArray[np.bool_]:
    """[depth, tiling]: whether the outputs made inside a depth fill the box that a store copies.

    Some channels of each of several groups leave gaps between them.
    """
    group, channel = tilings.operation.group, tilings.operation.channel
    whole = tilings.operation.extents[channel]
    depths = tilings.sizes[: tilings.summed + 1]
    return np.array([(sizes[group] == 1) | (sizes[channel] == whole) for sizes in depths])


def _offsets_fit(tilings: Tilings, depths: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Padding takes no room on chip, but a window's offsets count it as if it did."""
    source, fits = tilings.operation.source, tilings.one > 0
    for dimension, index in enumerate(source.indices):
        size, pitch = source.shape[dimension], source.strides[dimension]
        low, high = span(index, tilings.operation.extents)
        padding = max(-low, 0) + max(high + 1 - size, 0)
        if not padding or (size + padding) * pitch <= OFFSET_RANGE:
            continue
        if not source.on_chip:  # the image is the copy at each tiling's depth
            boxes = np.array([tilings.box(source, depth) for depth in range(tilings.innermost + 1)])
            box = boxes[depths, :, np.arange(len(depths))].T
            size, pitch = box[dimension], box[dimension + 1 :].prod(axis=0) * source.element_bytes
        reach = sum(step * (tilings.tile[axis] - 1) for axis, step in index.terms)
        fits &= (size + np.minimum(reach, padding)) * pitch <= OFFSET_RANGE
    return fits


def _conv(tilings: Tilings, target: Target, pixels: float, columns: Numbers) -> _Work:
    operation, tile, extents = tilings.operation, tilings.tile, tilings.operation.extents
    tap_y, tap_x, depth = operation.reduction_axes
    source, x = operation.source, operation.x
    run = extents[depth] * source.element_bytes
    pitch = source.strides[x.dimension or 0] if source.on_chip else run
    adjacent = x.dilation * pitch == run and operation.group == NO_AXIS
    folds = extents[tap_y] * np.where(
        adjacent & (tile[depth] == extents[depth]),
        tilings.pieces(tap_x, target.rows, extents[depth]),
        extents[tap_x] * tilings.pieces(depth, target.rows),
    )
    lines = extents[tap_y] * extents[tap_x] * extents[depth] * tile[operation.group]
    lines = lines / (1 + operation.packed)
    pixel_tiles = tilings.count(*operation.outer, operation.y.axis, operation.x.axis)
    weight_bytes = tile[operation.group] ** 2 * tile[operation.channel] * tile[tap_y] * tile[tap_x]
    # Short runs of 4-bit weights are not packed, so only whole pairs of folds count as half.
    halved = operation.packed & (tile[depth] % (2 * target.rows) == 0)
    return _Work(
        columns * np.maximum(folds * pixels, lines * pixel_tiles),
        tilings.count(*extents),
        weight_bytes * tile[depth] / (1 + halved),
        target.rows + target.cols + HANDOVER,
    )


def _depthwise(tilings: Tilings, target: Target, pixels: float, columns: Numbers) -> _Work:
    operation = tilings.operation
    down, passes_y, lines = _streamed(tilings, operation.y, target.depthwise_lines)
    across, passes_x, _ = _streamed(tilings, operation.x, target.depthwise_taps)
    tiles = tilings.count(*operation.extents)
    lines = lines * passes_x * target.depthwise_taps
    each = np.maximum(down * across, lines)
    # The last tile of each direction may be short.
    fullness = pixels / (
        tilings.count(*operation.outer, operation.y.axis, operation.x.axis)
        * tilings.tile[operation.y.axis]
        * tilings.tile[operation.x.axis]
    )
    area = tilings.tile[operation.y.axis] * tilings.tile[operation.x.axis] * passes_y * passes_x
    each = each - np.minimum(area, each) * (1 - fullness)
    return _Work(
        each * tiles / tilings.count(operation.channel) * columns,
        tiles * passes_y * passes_x,
        lines * tilings.tile[operation.channel],
        target.rows + target.cols + HANDOVER,
    )


def _streamed(tilings: Tilings, slide: Slide, most_taps: int) -> Numbers:
    """Along one direction of a tile: the positions streamed, the passes, and their taps."""
    shapes = tilings.tile[slide.axis] + 1j * tilings.tile[slide.tap]
    distinct, which = np.unique(shapes, return_inverse=True)
    table = []
    for shape in distinct:
        cut = passes(int(shape.real), int(shape.imag), slide.stride, slide.dilation, most_taps)
        taps = sum(len(each.taps) for each in cut)
        table.append((sum(len(each.outputs) - 1 for each in cut) + taps, len(cut), taps))
    return np.asarray(np.array(table, float)[which].T)


def _pool(tilings: Tilings, target: Target, pixels: float, columns: Numbers) -> _Work:
    operation = tilings.operation
    taps = operation.extents[operation.y.tap] * operation.extents[operation.x.tap]
    sources = 1 + (operation.second is not None and not operation.epilogue.adds)
    instructions = sources * tilings.count(*operation.extents)
    cycles = sources * columns * pixels * taps * operation.source.element_bytes
    return _Work(cycles + 2 * instructions, instructions, 0 * tilings.one, HANDOVER)


_WORK = {Kind.CONV: _conv, Kind.DEPTHWISE: _depthwise, Kind.POOL: _pool}


def _constant_loads(tilings: Tilings, each: Numbers, ring: int, rank: int) -> Numbers:
    """Loads of a constant over the first `rank` weight axes: once while a loop's share fits."""
    axes = set(tilings.operation.weight_axes[:rank])
    loads = tilings.changes(axes, tilings.innermost)
    held = tilings.one
    for depth in reversed(range(tilings.innermost)):
        axis = tilings.axes[depth]
        if axis in axes:
            held = held * ceil_div(tilings.sizes[depth][axis], tilings.sizes[depth + 1][axis])
        loads = np.where((held + 1) * each <= ring, held * tilings.changes(axes, depth), loads)
    return loads


def _traffic(tilings: Tilings, target: Target, access: Access | None, deepest: int) -> _Traffic:
    if access is None or access.on_chip:
        nothing = np.zeros((deepest + 1, len(tilings.one)))
        return _Traffic(nothing, nothing, nothing)
    rows: list[tuple[Numbers, Numbers, Numbers]] = []
    axes = access.axes
    for depth in range(deepest + 1):
        if depth and tilings.axes[depth - 1] not in axes:
            rows.append(rows[-1])
            continue
        run, runs = access.element_bytes * tilings.one, tilings.one
        for size, stride in zip(
            tilings.box(access, depth)[::-1], access.strides[::-1], strict=True
        ):
            joins = (run == stride) & (runs == 1)
            run, runs = np.where(joins, run * size, run), np.where(joins, runs, runs * size)
        misaligned = 1 - np.gcd(run.astype(np.int64), target.bus_bytes) / target.bus_bytes
        beats = run / target.bus_bytes + misaligned
        copies = tilings.changes(axes, depth)
        banks = ceil_div(run * runs * np.minimum(copies, 2), target.scratchpad_bank_bytes)
        each = runs * np.maximum(beats, (target.mem_latency + 2) / BURSTS_IN_FLIGHT)
        rows.append((banks, copies, each))
    return _Traffic(*np.array(rows).transpose(1, 0, 2))
