"""How long instructions take. The cycle model, the search and the orderer all draw on this.

The numbers that rtl/ has too have the same names there; a target has those that a copy may change.
"""

from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from systolab.compiler.integers import ceil_div
from systolab.compiler.systolic.isa.fields import (
    Conv,
    Depthwise,
    Instruction,
    Mix,
    Post,
    Table,
    Unit,
    Window,
)
from systolab.compiler.systolic.isa.vector import (
    Lookup,
    Mode,
    Move,
    Relative,
    Vector,
    WideTable,
    writes_weights,
)
from systolab.compiler.target import BURSTS_IN_FLIGHT as BURSTS_IN_FLIGHT
from systolab.compiler.target import KIB, SQUARE, TABLE_BYTES, Target
from systolab.compiler.target import SCALE_PLANES as SCALE_PLANES

Count = TypeVar("Count", int, NDArray[Any])

MIX_STEPS = 3  # that a residual add takes after its Post's own
WIDE_PASSES = 3  # more, for a look-up in a wide table
HANDOVER = 2  # from an instruction's end to the start of one that waits for it


def fetch_depth(target: Target) -> int:
    return target.declared.fetch_depth * target.lookahead


def transfers_in_flight(target: Target) -> int:
    """JOBS_IN_FLIGHT of the load unit, and of the store unit."""
    return target.declared.jobs_in_flight * target.lookahead


def burst_bytes(target: Target) -> int:
    """At most; runs are cut at its multiples."""
    return target.declared.burst_beats * target.bus_bytes


def pool_latency(target: Target) -> int:
    """POOL_LATENCY: from a pixel's request until its sums are written, past the array."""
    return target.declared.window_latency + target.declared.combine_latency


def array_latency(target: Target) -> int:
    """ARRAY_LATENCY: the same, through the array."""
    return pool_latency(target) + target.rows + target.cols + target.cell_latency - 2


def move_latency(target: Target) -> int:
    """That a `Move` takes beyond its slots."""
    return 2 + target.declared.post_output_latency


def post_latency(target: Target) -> int:
    """That a job of the lanes takes beyond its planes and slots."""
    return target.declared.lane_stages + move_latency(target)


def reduce_latency(target: Target) -> int:
    """More, for a `Vector` that reduces: the levels of its tree, and the running total."""
    return max(1, (target.lanes - 1).bit_length()) + 1


def square_side(target: Target) -> int:
    """Of what a `Move` transposes at a time."""
    return min(SQUARE, target.word_bytes)


def lanes_for(widest: int, target: Target) -> int:
    """The channels in a `Vector`'s word, given the log2 of its widest element's bytes."""
    return min(target.cols, target.word_bytes >> widest)


def vector_lanes(vector: Vector, target: Target) -> int:
    sizes = (it.element for it in vector.operands if it.mode == Mode.CHANNELS)
    return lanes_for(max(0, 0 if vector.reduce else vector.element, *sizes), target)


def strips(channels: int, tile: int, target: Target) -> list[tuple[int, int]]:
    """Tiles of so many channels, cut to what the lanes take at once: (how many, channels)."""
    found = []
    for count, width in ((channels // tile, tile), (1, channels % tile)):
        whole, rest = divmod(width, target.lanes)
        found += [(count * whole, target.lanes), (count * (rest > 0), rest)]
    return found


def strip_count(channels: Count, tile: int, target: Target) -> Count:
    lanes = target.lanes
    count: Count = channels // tile * ceil_div(tile, lanes) + ceil_div(channels % tile, lanes)
    return count


def port_mask(reads: Count, writes: Count, sums: Count, weights: int = 1) -> Count:
    """The three masks of banks and the weight buffer's write port, side by side."""
    mask: Count = reads | writes << 16 | sums << 32 | weights << 40
    return mask


def usable_ports(it: Instruction, target: Target) -> int:
    """Those that exist, and that its unit can use."""
    banks = (1 << ceil_div(target.scratchpad_kib * KIB, target.scratchpad_bank_bytes)) - 1
    sums = (1 << ceil_div(target.accumulator_rows, target.accumulator_bank_rows)) - 1
    return port_mask(
        banks * (it.unit is not Unit.LOAD),
        banks * (it.unit in (Unit.LOAD, Unit.POST)),
        sums * (it.unit in (Unit.COMPUTE, Unit.POST)),
        writes_weights(it),
    )


def held_ports(it: Instruction, target: Target) -> int:
    return port_mask(it.read_banks, it.write_banks, it.acc_banks) & usable_ports(it, target)


def passes_of(it: Post | Vector) -> int:
    """How often each word goes through the lanes."""
    if isinstance(it, Post):
        return 1 + it.add * MIX_STEPS
    return it.steps + WIDE_PASSES * (it.lookup == Lookup.WIDE)


def slots(words: Count, passes: int, target: Target) -> Count:
    """The cycles of words that follow each other; several passes take them in whole groups."""
    group = target.declared.lane_stages
    return words if passes == 1 else -(-words // group) * (group * passes)


def read_latency(target: Target) -> int:
    """From the grant of a burst to its first beat, which waits for its tag to leave a FIFO."""
    return max(1 + target.mem_latency, target.declared.fifo_latency)


def write_latency(target: Target) -> int:
    """From the read of a burst's last beat on chip until the burst is answered."""
    return 1 + target.declared.fifo_latency + target.mem_latency


def parameter_planes(post: Post | Vector, target: Target) -> int:
    return post.biased * target.acc_bytes + post.per_channel * SCALE_PLANES


def table_bytes(table: Table) -> int:
    return TABLE_BYTES * (4 if isinstance(table, WideTable) else 1)


def post_cycles(instruction: Instruction, target: Target) -> int:
    """Between the start and the end of an instruction of the post-processing unit."""
    match instruction:
        case Post(height=height, width=width, channels=channels, element=element) as it:
            planes = parameter_planes(it, target) + isinstance(it, Relative)
            words = [
                (count, ceil_div(n << element, target.word_bytes) * height * width)
                for count, n in strips(channels, target.cols, target)
            ]
            return _lane_cycles(words, planes, passes_of(it), target)
        case Vector(rows=rows, channels=channels) as it:
            count = strip_count(channels, vector_lanes(it, target), target)
            planes = parameter_planes(it, target)
            cycles = _lane_cycles([(count, rows)], planes, passes_of(it), target)
            return cycles + reduce_latency(target) * bool(it.reduce)
        case Move(height=height, width=width, channels=channels) if not instruction.transpose:
            return height * width * ceil_div(channels, target.cols) + move_latency(target)
        case Move(width=width, channels=channels):
            side = square_side(target)
            squares = ceil_div(width, side) * ceil_div(channels, side)
            return squares * side + move_latency(target) + side
        case Table():
            return 1 + TABLE_BYTES + target.declared.post_output_latency
    return (MIX_STEPS - 1) * isinstance(instruction, Mix) + target.declared.post_output_latency


def _lane_cycles(parts: list[tuple[int, int]], planes: int, passes: int, target: Target) -> int:
    """`parts` are (how many strips, words in each). No group of words spans a strip's planes."""
    if planes:
        work = sum(n * (planes + slots(words, passes, target)) for n, words in parts)
    else:
        work = slots(sum(n * words for n, words in parts), passes, target)
    return work + post_latency(target)


class StreamerWork(NamedTuple):
    """Cycles of the streamer by what it did in them, and the multiply-accumulates."""

    streaming: int = 0
    filling: int = 0
    pooling: int = 0
    macs: int = 0


class Streaming(NamedTuple):
    """How an instruction passes through the streamer."""

    first_reads: int  # of weights, for the first fold
    until_last: int  # cycles from the take of the first fold to that of the last
    last_cycles: int  # of the last fold
    lines: int  # of weights, for each column tile
    work: StreamerWork


def stream_of(window: Window, target: Target) -> Streaming:
    """The streamer takes a fold with the last pixel of the fold before, or with the fold's own last
    read of weights if that is later. Those reads start in the cycle after the take before.
    """
    tiles, pixels = ceil_div(window.channels, target.cols), window.height * window.width
    taps = window.taps_y * window.taps_x
    macs = pixels * taps * window.channels
    if isinstance(window, Conv):
        folds = _folds(window, target)
        period = sum(n * max(pixels, ceil_div(lines, target.segments)) for n, lines in folds)
        first_reads = ceil_div(min(window.run, target.rows), target.segments)
        return Streaming(
            first_reads,
            tiles * taps * period - max(pixels, first_reads),
            pixels,
            taps * sum(count * lines for count, lines in folds),
            StreamerWork(
                streaming=tiles * taps * ceil_div(window.run, target.rows) * pixels,
                macs=macs * window.run,
            ),
        )
    if isinstance(window, Depthwise):
        lines, cycles = window.taps_y * target.depthwise_taps, pass_cycles(window)
        work = StreamerWork(streaming=tiles * pixels, filling=tiles * (cycles - pixels), macs=macs)
        return Streaming(lines, (tiles - 1) * max(cycles, lines), cycles, lines, work)
    cycles = pixels * taps * vector_words(window.channels, window.element, target)
    last_columns = window.channels - (tiles - 1) * target.cols
    last_cycles = pixels * vector_words(last_columns, window.element, target)
    return Streaming(0, cycles - last_cycles, last_cycles, 0, StreamerWork(pooling=cycles))


def vector_words(channels: int, element: int, target: Target) -> int:
    """The words, and so the cycles, that one pixel's channels take over all column tiles."""
    whole, rest = divmod(channels, target.cols)
    word = target.word_bytes
    return whole * ceil_div(target.cols << element, word) + ceil_div(rest << element, word)


def _folds(conv: Conv, target: Target) -> tuple[tuple[int, int], ...]:
    """One tap's folds as (how many, lines of weights for each), in no order."""
    whole, rest = divmod(conv.run, target.rows)
    if not conv.packed:
        return (whole, target.rows), (rest > 0, rest)
    return (whole - whole // 2, target.rows), (whole // 2, 0), (rest > 0, 0 if whole % 2 else rest)


def pass_cycles(window: Depthwise) -> int:
    """With a left border, the first sum starts a cycle before the first pixel."""
    rows, columns = window.streamed
    return rows * columns + window.border_left
