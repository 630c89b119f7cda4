"""The search for an operation's loops: their order and their steps."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from systolab.compiler.kit import Loop, Target
from systolab.compiler.systolic.isa import MAX_COUNT, MAX_TAPS
from systolab.compiler.systolic.kernels.access import NO_AXIS
from systolab.compiler.systolic.kernels.operation import Kind, Operation
from systolab.compiler.systolic.planning.cost import estimate
from systolab.compiler.systolic.planning.shapes import Numbers, Tilings, ceil_div
from systolab.compiler.target import KIB


@lru_cache(maxsize=1024)
def best_loops(operation: Operation, target: Target, free_banks: int) -> tuple[Loop, ...]:
    """The loops with the fewest estimated cycles. Operations of one shape are searched once."""
    best: tuple[float, tuple[Loop, ...]] = np.inf, smallest_loops(operation, target)
    for least_fill in (1 / 16, 0):  # tiny tiles are worth trying only if no others fit
        steps = _candidates(operation, target, least_fill)
        for order in _orders(operation):
            tilings = Tilings(operation, [(axis, steps[axis]) for axis in order])
            cycles = estimate(tilings, target, free_banks).cycles
            pick = int(cycles.argmin())
            if cycles[pick] < best[0]:
                best = cycles[pick], _loops(operation, {a: int(steps[a][pick]) for a in order})
        if np.isfinite(best[0]):
            break
    return best[1]


def plain_loops(operation: Operation, target: Target, free_banks: int) -> tuple[Loop, ...]:
    """With no search: one column tile of one output row, and one fold at a time."""
    steps = dict.fromkeys(next(_orders(operation)), 1) | _fold(operation, target)
    if operation.kind is Kind.DEPTHWISE:
        steps |= {operation.y.tap: target.depthwise_lines, operation.x.tap: target.depthwise_taps}
    for halvings in range(operation.extents[operation.x.axis].bit_length()):
        loops = _loops(
            operation, steps | {operation.x.axis: operation.extents[operation.x.axis] >> halvings}
        )
        if np.isfinite(estimate(Tilings.of(operation, loops), target, free_banks).cycles[0]):
            return loops
    return smallest_loops(operation, target)


def _fold(operation: Operation, target: Target) -> dict[str, int]:
    return {operation.channel: target.cols, operation.depth: target.rows}


def smallest_loops(operation: Operation, target: Target) -> tuple[Loop, ...]:
    """A tile of one fold and one pixel, which fits any target."""
    steps = dict.fromkeys(next(_orders(operation)), 1)
    return _loops(operation, steps | _fold(operation, target))


def _loops(operation: Operation, steps: dict[str, int]) -> tuple[Loop, ...]:
    return tuple(Loop(a, step) for a, step in steps.items() if step < operation.extents[a])


def _orders(operation: Operation) -> Iterator[list[str]]:
    """Pixels outermost, which keeps the input; then channels outermost, which keeps weights."""
    pixels = [axis for axis in (*operation.outer, operation.y.axis, operation.x.axis) if axis]
    channels = [axis for axis in (operation.group, operation.channel) if axis]
    reduction = [axis for axis in (operation.depth, operation.y.tap, operation.x.tap) if axis]
    yield pixels + channels + reduction
    if pixels and channels:
        yield channels + pixels + reduction


def _even_steps(extent: int, most: int, unit: int = 1) -> list[int]:
    """Steps in whole units that cut an extent evenly, about two to each doubling."""
    units = -(-extent // unit)
    wishes = {int(2 ** (half / 2) * 1.07) for half in range(2 * min(units, most).bit_length() + 1)}
    wishes = {1 << bit for bit in range(most.bit_length())} | {w for w in wishes if w <= most}
    parts = {-(-units // wish) for wish in (*wishes, most)}
    return sorted({min(extent, -(-units // count) * unit) for count in parts})


def _candidates(operation: Operation, target: Target, least_fill: float) -> dict[str, Numbers]:
    """Steps for every axis. `least_fill` is the share of the largest tile of sums worth trying."""
    extents = operation.extents
    y, x, channel = operation.y.axis, operation.x.axis, operation.channel
    most = target.accumulator_rows
    height, width, channels = np.array(
        list(
            itertools.product(
                _even_steps(extents[y], most),
                _even_steps(extents[x], most),
                _even_steps(extents[channel], most, target.cols),
            )
        ),
        float,
    ).T
    rows = height * width * ceil_div(channels, target.cols)
    largest = rows[rows <= most].max()
    # A tile is never much taller than wide: the same sums lie in longer runs the other way round.
    keep = (rows <= most) & (rows >= least_fill * largest - 1)
    keep &= (width == extents[x]) | (2 * width >= height)
    height, width, channels = height[keep], width[keep], channels[keep]

    cuts = _reduction_cuts(operation, target, channels, height * width, bool(least_fill))
    steps = {y: height, x: width, channel: channels}
    steps[operation.group] = np.where(channels == extents[channel], operation.bundle(target), 1.0)
    steps |= dict.fromkeys(operation.outer, np.ones_like(height))
    table = np.concatenate(
        [np.stack(np.broadcast_arrays(*steps.values(), *cut), axis=1) for cut in cuts]
    )
    columns = np.unique(table, axis=0).T
    found = dict(zip([*steps, *operation.reduction_axes], columns, strict=True))
    found.pop(NO_AXIS, None)
    return found


def _reduction_cuts(
    operation: Operation, target: Target, channels: Numbers, pixels: Numbers, coarse: bool
) -> list[tuple[Numbers | float, ...]]:
    """Steps of the kernel's rows, its columns and the depth, to suit the buffers."""
    taps_y, taps_x, depth = (operation.extents[axis] for axis in operation.reduction_axes)
    taps_y, taps_x = min(taps_y, MAX_TAPS), min(taps_x, MAX_TAPS)
    fold = target.rows * (1 + operation.packed)

    def even(extent: int, most: Numbers, unit: int = 1) -> Numbers:
        units = -(-extent // unit)
        parts = ceil_div(units, np.clip(most // unit, 1, MAX_COUNT // unit))
        return np.minimum(extent, ceil_div(units, parts) * unit)

    cuts: list[tuple[Numbers | float, ...]] = [(taps_y, taps_x, depth)]
    if operation.kind is not Kind.POOL:
        for share in (1 / 2, 1 / 4, 1 / 16):
            lines = share * target.weight_kib * KIB // channels
            cuts.append((taps_y, taps_x, even(depth, lines // (taps_y * taps_x), fold)))
            if taps_y > 1:
                rows = even(taps_y, lines // (taps_x * depth))
                cuts.append((rows, taps_x, even(depth, lines // (rows * taps_x), fold)))
    if not operation.source.on_chip:
        room = target.scratchpad_kib * KIB / 8 // pixels
        cuts.append((taps_y, taps_x, even(depth, room, fold)))
        cuts.append((even(taps_y, room // (taps_x * channels)), taps_x, depth))
    if not coarse:
        cuts += [(1, taps, min(depth, target.rows)) for taps in (taps_x, 1)]
        cuts += [(1, taps, depth) for taps in (taps_x, 1)]
    return cuts
