"""What an instruction reads and writes, worked out from its fields alone."""

import math
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import NamedTuple

from systolab.compiler.integers import ceil_div
from systolab.compiler.kit import Target
from systolab.compiler.systolic import isa
from systolab.compiler.systolic.isa.timing import Count, parameter_planes, table_bytes


class Resource(IntEnum):
    SCRATCHPAD = auto()
    WEIGHTS = auto()
    PARAMETERS = auto()
    ACCUMULATORS = auto()
    EXTERNAL = auto()
    STEPS = auto()
    TABLE = auto()


_SPACES = {int(it): Resource[it.name] for it in isa.Space}


class Touch(NamedTuple):
    """Addresses from `start` up to `stop`; of those, only `run` from `phase` in every `pitch`."""

    memory: Resource
    writes: bool
    start: int
    stop: int
    phase: int = 0
    run: int = 1
    pitch: int = 1
    field: str = ""  # the instruction's address that moves it

    def overlaps(self, other: "Touch") -> bool:
        if self.start >= other.stop or other.start >= self.stop:
            return False
        pitch = math.gcd(self.pitch, other.pitch)
        if not pitch:
            return True
        gap = (other.phase - self.phase) % pitch
        return gap < self.run or gap + other.run > pitch


def _strided(
    memory: Resource,
    writes: bool,
    it: isa.Instruction,
    field: str,
    run: int,
    loops: Iterable[tuple[int, int]] = (),
    offset: int = 0,
) -> Touch:
    """`run` addresses at every point of loops of (count, stride), from that field's on."""
    first = getattr(it, field) + offset
    start, stop, pitch = first, first + run, 0
    for count, stride in loops:
        if count > 1:
            pitch = math.gcd(pitch, stride)
            if stride < 0:
                start += (count - 1) * stride
            else:
                stop += (count - 1) * stride
    return Touch(memory, writes, start, stop, first, run, pitch, field)


def _dense(memory: Resource, writes: bool, it: isa.Instruction, field: str, size: int) -> Touch:
    first = getattr(it, field)
    return Touch(memory, writes, first, first + size, first, field=field)


def weight_lines(run: int, packed: bool, rows: int) -> int:
    """The lines of weights that one tap of `run` elements has."""
    if not packed:
        return run
    pairs, rest = divmod(run, 2 * rows)
    return pairs * rows + min(rest, rows)


def bank_mask(start: Count, stop: Count, bank_size: int) -> Count:
    """The banks that the addresses from `start` up to `stop` lie in."""
    some = start < stop
    mask: Count = (2 << (stop - 1) // bank_size * some) - (1 << start // bank_size * some)
    mask *= some
    return mask


def footprint(instruction: isa.Instruction, target: Target) -> list[Touch]:
    match instruction:
        case isa.Transfer():
            return _transfer(instruction)
        case isa.Conv():
            return _conv(instruction, target)
        case isa.Post():
            return _post(instruction, target)
        case isa.Depthwise():
            return _depthwise(instruction, target)
        case isa.Pool():
            return [_taps(instruction, instruction.channels), _sums(instruction, target, True)]
        case isa.Table():
            size = table_bytes(instruction)
            entries = _dense(Resource.PARAMETERS, False, instruction, "parameters", size)
            return [entries, Touch(Resource.TABLE, True, 0, 1)]
        case isa.Uop():
            return [_dense(Resource.STEPS, True, instruction, "index", 1)]
        case isa.Vector():
            return _vector(instruction, target)
        case isa.Move():
            return _move(instruction, target)
    return []


def _transfer(it: isa.Transfer) -> list[Touch]:
    loads = isinstance(it, isa.Load)
    local = _SPACES[it.space] if isinstance(it, isa.Load) else Resource.SCRATCHPAD
    near = (it.lines, it.local_line), (it.planes, it.local_plane)
    far = (it.lines, it.external_line), (it.planes, it.external_plane)
    return [
        _strided(local, loads, it, "local", it.length, near),
        _strided(Resource.EXTERNAL, not loads, it, "external", it.length, far),
    ]


def _window(
    it: isa.Window, run: int, down: list[tuple[int, int]], across: list[tuple[int, int]]
) -> Touch:
    rows = _strided(Resource.SCRATCHPAD, False, it, "origin_y", 1, down)
    columns = _strided(Resource.SCRATCHPAD, False, it, "origin_x", run << it.element, across)
    top, bottom = max(rows.start, 0), min(rows.stop, it.limit_y + 1 - (1 << it.element))
    left, right = max(columns.start, 0), min(columns.stop, it.limit_x)
    if top >= bottom or left >= right:
        return Touch(Resource.SCRATCHPAD, False, 0, 0)
    return Touch(
        Resource.SCRATCHPAD,
        False,
        it.source + top + left,
        it.source + bottom - 1 + right,
        it.source + it.origin_y + it.origin_x,
        columns.run,
        math.gcd(rows.pitch, columns.pitch),
        "source",
    )


def _taps(it: isa.Conv | isa.Pool, run: int) -> Touch:
    down = [(it.height, it.step_y), (it.taps_y, it.tap_y)]
    return _window(it, run, down, [(it.width, it.step_x), (it.taps_x, it.tap_x)])


def _sums(it: isa.Window | isa.Post, target: Target, writes: bool) -> Touch:
    rows = ceil_div(it.channels, target.cols) * (
        it.height * it.width + isinstance(it, isa.Relative)
    )
    return _dense(Resource.ACCUMULATORS, writes, it, "acc", rows)


def _conv(it: isa.Conv, target: Target) -> list[Touch]:
    lines = it.taps_y * it.taps_x * weight_lines(it.run, bool(it.packed), target.rows)
    weights = _dense(Resource.WEIGHTS, False, it, "weights", lines * it.channels)
    return [_taps(it, it.run), weights, _sums(it, target, True)]


def _depthwise(it: isa.Depthwise, target: Target) -> list[Touch]:
    down, across = zip(it.streamed, (it.step_y, it.step_x), strict=True)
    size = it.taps_y * target.depthwise_taps * it.channels
    tiles = ceil_div(it.channels, target.cols)
    sums = (tiles, it.acc_tile), (it.height, it.acc_y), (it.width, it.acc_x)
    return [
        _window(it, it.channels, [down], [across]),
        _dense(Resource.WEIGHTS, False, it, "weights", size),
        _strided(Resource.ACCUMULATORS, True, it, "acc", 1, sums),
    ]


def _post(it: isa.Post, target: Target) -> list[Touch]:
    written = (it.height, it.output_y), (it.width, it.output_x)
    size = it.channels * parameter_planes(it, target)
    touches = [
        _sums(it, target, False),
        _strided(Resource.SCRATCHPAD, True, it, "output", it.channels << it.element, written),
        _dense(Resource.PARAMETERS, False, it, "parameters", size),
        Touch(Resource.TABLE, False, 0, it.lookup),
    ]
    if it.add:
        read = (it.height, it.residual_y), (it.width, it.residual_x)
        touches.append(_strided(Resource.SCRATCHPAD, False, it, "residual", it.channels, read))
    return touches


def _vector(it: isa.Vector, target: Target) -> list[Touch]:
    size, written = it.channels * parameter_planes(it, target), it.shape[2] << it.element
    touches = [
        _strided(Resource.SCRATCHPAD, True, it, "output", written, [(it.rows, it.output_row)]),
        _dense(Resource.PARAMETERS, False, it, "parameters", size),
        Touch(Resource.TABLE, False, 0, it.lookup),
        _dense(Resource.STEPS, False, it, "first", it.steps),
    ]
    for name, _, row, element, mode, _ in it.operands:
        run = (1 if mode == isa.Mode.ROWS else it.channels) << element
        touches.append(_strided(Resource.SCRATCHPAD, False, it, name, run, [(it.rows, row)]))
    return touches


def _move(it: isa.Move, target: Target) -> list[Touch]:
    memory = Resource.WEIGHTS if it.to_weights else Resource.SCRATCHPAD
    read = (it.height, it.source_y), (it.width, it.source_x)
    touches = [_strided(Resource.SCRATCHPAD, False, it, "source", it.channels, read)]
    if it.transpose:
        lines = [(it.channels, it.destination_x)]
        return [*touches, _strided(memory, True, it, "destination", it.width, lines)]
    pixels = (it.height, it.destination_y), (it.width, it.destination_x)
    whole, rest = divmod(it.channels, target.cols)
    if whole:
        tiles = *pixels, (whole, it.destination_tile)
        touches.append(_strided(memory, True, it, "destination", target.cols, tiles))
    if rest:
        last = whole * it.destination_tile
        touches.append(_strided(memory, True, it, "destination", rest, pixels, last))
    return touches
