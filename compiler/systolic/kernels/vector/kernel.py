"""Elementwise work, and sums and maxima of rows, as programs of the lanes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from systolab.compiler.kit import (
    Acc,
    Affine,
    Array,
    Block,
    Constant,
    DType,
    Function,
    Read,
    Target,
    TensorType,
    evaluate,
    extents_of,
    walk,
)
from systolab.compiler.systolic.emission.memory import by_column_tile
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import MAX_COUNT, OPERANDS, Lookup, Mode, Reduce, Vector
from systolab.compiler.systolic.isa.limits import unavailable
from systolab.compiler.systolic.isa.timing import (
    HANDOVER,
    WIDE_PASSES,
    lanes_for,
    post_latency,
    slots,
    strip_count,
)
from systolab.compiler.systolic.kernels.kernel import Matched, Work
from systolab.compiler.systolic.kernels.requantization import is_constant
from systolab.compiler.systolic.kernels.vector.forms import in_lane_terms, wrapped
from systolab.compiler.systolic.kernels.vector.lowering import OPERAND_TYPES, Entries, is_lookup
from systolab.compiler.systolic.kernels.vector.program import LaneProgram, lane_program
from systolab.compiler.systolic.kernels.vector.rows import (
    Loops,
    Place,
    RowKernel,
    Strides,
    addresses_of,
    choose_loops,
    corners,
    own_sizes,
    places_of,
    probe,
    stride_along,
    strides_of,
    tile_counts,
    unit_axis,
)
from systolab.compiler.systolic.tiles.access import Access, MismatchError, OtherKindError
from systolab.compiler.systolic.tiles.builder import NestBuilder
from systolab.compiler.systolic.tiles.ir import NO_AXIS, PARAMETERS, SCRATCHPAD, Geometry
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.systolic.tiles.tilings import Tilings
from systolab.compiler.target import KIB, SCALE_PLANES, TABLE_BYTES

_REDUCTIONS = {"add": Reduce.SUM, "max": Reduce.MAX}
_OWN = ("steps", "reduce", "lookup", "lookup_step", "biased", "per_channel")


def longest_row(target: Target) -> int:
    """The bytes that one row of a reduction's operands may have in all."""
    return min(target.scratchpad_kib * KIB // 4, MAX_COUNT)


@dataclass(frozen=True)
class VectorMatch(Matched):
    kernel: "VectorKernel"
    function: Function
    target: Target
    extents: Mapping[str, int]
    geometry: Geometry
    program: LaneProgram
    reduce: Reduce
    dense: bool  # whether a word has more than one element

    def build(self, nest: NestBuilder) -> None:
        program, operands = self.program, {}
        attrs = {"steps": len(program.steps), "reduce": int(self.reduce)}
        for role, (step, read) in zip(OPERANDS, program.operands.items(), strict=False):
            operands[role], attrs[f"{role}_step"] = read, step
        if program.lookup:
            table = self._table(program.lookup[1])
            operands["table"] = nest.load("table", nest.constant("table", table), PARAMETERS)
            kind = Lookup.BYTE if table.type.dtype is DType.I8 else Lookup.WIDE
            attrs |= {"lookup": int(kind), "lookup_step": program.lookup[0]}
        if program.parameters:
            biased, scaled = "bias" in program.parameters, program.parameters.keys() > {"bias"}
            scaled |= not biased
            planes = biased * self.target.acc_bytes + scaled * SCALE_PLANES
            channel = self.geometry.channel
            type_ = TensorType((self.extents[channel], planes), DType.U8)
            rows = Constant(type_, partial(self._parameters, biased, scaled))
            read = nest.constant("parameters", rows, Affine(((channel, 1),)))
            operands["parameters"] = nest.load("parameters", read, PARAMETERS)
            attrs |= {"biased": int(biased), "per_channel": int(scaled)}
        for place, fields in enumerate(program.steps):
            attrs |= {f"{place}.{name}": value for name, value in fields.items()}
        operands["output"] = Read(nest.block.output, nest.block.indices)
        nest.compute(self.kernel.name, self.geometry, operands, attrs, matched=True)

    def _table(self, entries: Entries) -> Constant:
        type_ = self.function.buffers[entries.buffer].type
        places = np.minimum((np.arange(-128, 128) + entries.offset) % TABLE_BYTES, type_.size - 1)
        index = Affine.of(i=1)
        make = partial(evaluate, Read(entries.buffer, (index,)), self.function, {index: places})
        dtype = DType.I8 if type_.dtype in (DType.I8, DType.BOOL) else DType.I32
        return Constant(TensorType((TABLE_BYTES,), dtype), make)

    def _parameters(self, biased: bool, scaled: bool) -> Array:
        channel, widths = self.geometry.channel, {"bias": biased * self.target.acc_bytes}
        widths |= {"multiplier": 4 * scaled, "shift": scaled}
        places, planes = np.arange(self.extents[channel]), []
        for name, width in widths.items():
            values = 0 * places
            if expr := self.program.parameters.get(name):
                indices = (it for it in walk(expr) if isinstance(it, Affine))
                at = {it: it.offset + dict(it.terms).get(channel, 0) * places for it in indices}
                values = values + evaluate(expr, self.function, dict(at.items()))
            planes += [values >> 8 * byte & 255 for byte in range(width)]
        return np.stack(planes, axis=1)


@dataclass(frozen=True)
class VectorKernel(RowKernel):
    """Its attributes are fields of `Vector`, and after `N.` those of its step N.

    The geometry's `channel` goes across the lanes; a reduction's axis is its `depth`.
    """

    name: str = "vector"
    summary: str = "elementwise arithmetic, and sums and maxima of rows, on the lanes"
    is_local: ClassVar[bool] = True
    spaces: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys((*OPERANDS, "output"), SCRATCHPAD),
        **dict.fromkeys(("table", "parameters"), PARAMETERS),
    }
    optional: ClassVar[frozenset[str]] = frozenset({*OPERANDS, "table", "parameters"})
    costed: ClassVar[tuple[str, ...]] = "steps", "lookup"

    def recognise(self, block: Block, function: Function, target: Target) -> VectorMatch:
        if reason := unavailable(Vector, target.isa_revision):
            raise OtherKindError(reason)
        extents, reduction = {NO_AXIS: 1} | extents_of(block), block.reduction
        output = Access.of(function, block.output, block.indices, extents)
        across, reduce = unit_axis(output), Reduce.NONE
        if reduction:
            along = [axis.name for axis in reduction.axes if axis.extent > 1]
            if len(along) != 1 or block.value != Acc() or reduction.op not in _REDUCTIONS:
                raise OtherKindError("it is no plain sum or maximum along one axis")
            across, reduce = along[0], _REDUCTIONS[reduction.op]
        expr, modulo = reduction.term if reduction else block.value, reduce != Reduce.MAX
        expr = in_lane_terms(wrapped(expr) if modulo else expr, function, block)
        reads = {it for it in walk(expr) if isinstance(it, Read) and not is_lookup(it)}
        accesses = {it: Access.of(function, it.buffer, it.indices, extents) for it in reads}
        if output.dtype not in OPERAND_TYPES or any(
            it.is_padded(extents) for it in accesses.values()
        ):
            raise OtherKindError("it is padded, or its result is no integer of up to 32 bits")
        if any([step for _, step in it.terms] not in ([], [1]) for it in output.indices):
            raise MismatchError("it writes with gaps")
        strides = [
            (strides_of(it).get(across or "", 0), it.element_bytes) for it in accesses.values()
        ]
        dense = across is not None and all(stride in (0, size) for stride, size in strides)
        if reduction:
            row = extents[across or ""] * sum(stride for stride, _ in strides)
            if not dense or not 0 < row <= longest_row(target):
                raise OtherKindError("its rows have gaps, or are too long")
        rows = [axis for axis in sorted(output.axes, key=list(extents).index) if axis != across]
        many = math.prod(extents[axis] for axis in rows) >= 2 * target.declared.lane_stages
        wide = any(is_constant(it, function) and accesses[it].element_bytes > 1 for it in reads)
        channel = across if dense and not reduction and (many or (wide and rows)) else None
        program = lane_program(expr, modulo, function, block, target, channel)
        role = {"depth" if reduction else "channel": across or NO_AXIS}
        geometry = Geometry(outer=tuple(rows), **role)
        dense |= not output.axes
        return VectorMatch(self, function, target, extents, geometry, program, reduce, dense)

    def work(self, task: Task, tilings: Tilings, target: Target) -> Work:
        attrs, operands = dict(task.attrs), task.operands
        strides = {role: strides_of(operands[role]) for role in _tensors(task)}
        loops = _loops(task, own_sizes(task, task.extents), strides)
        channels, rows, instructions = tile_counts(loops, tilings)
        tiles = strip_count(channels, _lanes(task, loops, strides, target), target)
        passes = attrs["steps"] + WIDE_PASSES * (attrs.get("lookup") == Lookup.WIDE)
        planes = operands["parameters"].shape[-1] if "parameters" in operands else 0
        if planes:
            each = tiles * (planes + slots(rows, passes, target))
        else:
            each = slots(tiles * rows, passes, target)
        cycles = instructions * (each + post_latency(target) + HANDOVER)
        return Work(cycles, instructions, planes * channels, 0)

    def lower(self, tile: Tile) -> None:
        task, stream, layer = tile.task, tile.stream, tile.compute.layer
        sizes = tuple([stop - start for start, stop in tile.ranges.values()])
        case = (*tile.ranges, sizes, *[it.strides for it in tile.images.values()])
        (fixed, offsets, lanes), (steps, entries) = tile.once(_shape, case), tile.once(_state)
        fields, table = fixed.copy(), task.operands.get("table")
        if table and stream.must_set("table", (layer, entries)):
            address = tile.fetch("table", (), TABLE_BYTES * table.element_bytes, table.values)
            stream.emit("table" if table.dtype is DType.I8 else "widetable", parameters=address)
        fields["first"] = stream.program(layer, steps)
        if rows := task.operands.get("parameters"):
            part = tile.channels
            fields["parameters"] = tile.fetch(
                "parameters",
                (part, lanes),
                rows.shape[-1] * len(part),
                lambda: by_column_tile(rows.values()[part], lanes),
            )
        firsts = addresses_of(tile)
        firsts["probe_element"] = firsts.pop("probe")
        for corner in offsets:
            stream.add("vector", fields | {name: firsts[name] + it for name, it in corner.items()})


def _state(tile: Tile) -> tuple[tuple[tuple[tuple[str, int], ...], ...], bytes | None]:
    """The steps and the table that all its tiles need."""
    table = tile.task.operands.get("table")
    return _steps(tile.compute.attrs), table.values().tobytes() if table else None


def _shape(tile: Tile) -> tuple[dict[str, int | str], list[dict[str, int]], int]:
    """For all tiles of this size: their fields, each instruction's offsets, and a word's lanes."""
    task, attrs, places = tile.task, tile.compute.attrs, places_of(tile)
    sizes = own_sizes(task, {axis: tile.size(axis) for axis in task.extents})
    strides = {role: it.strides for role, it in places.items()}
    loops = _loops(task, sizes, strides)
    fields: dict[str, int | str] = {name: attrs[name] for name in _OWN if name in attrs}
    fields["channels"], fields["rows"] = (math.prod(sizes[a] for a in it) for it in loops[:2])
    for role in _tensors(task):
        prefix, element = f"{role}_" * (role != "output"), _element(task.operands[role])
        fields[f"{role}_row"] = stride_along(places[role], loops.outer)
        fields[f"{prefix}element"] = element
        if prefix:
            mode = Mode.CHANNELS if stride_along(places[role], loops.inner) else Mode.ROWS
            fields |= {f"{role}_mode": int(mode), f"{role}_step": attrs.get(f"{role}_step", 0)}
    probed = places.pop("probe")
    if fields.get("reduce") or stride_along(probed, loops.inner) <= 1:
        fields |= probe(tile, 0, stride_along(probed, loops.outer))
        places["probe_element"] = probed
    origins = {name: Place(0, it.strides) for name, it in places.items()}
    lanes = _lanes(task, loops, strides, tile.stream.target)
    return fields, list(corners(origins, loops.others, sizes)), lanes


def _tensors(task: Task) -> list[str]:
    return [role for role in (*OPERANDS, "output") if role in task.operands]


def _element(access: Access) -> int:
    return access.element_bytes.bit_length() - 1


def _loops(task: Task, sizes: Mapping[str, int], strides: Mapping[str, Strides]) -> Loops:
    """Where some operand has gaps along the lanes' axis, a word is one element."""
    across = task.geometry.depth or task.geometry.channel
    steps = ((strides[it].get(across, 0), task.operands[it].element_bytes) for it in _tensors(task))
    dense = across in sizes and all(stride in (0, size) for stride, size in steps)
    by_channel = [{across: 1}] * ("parameters" in task.operands)
    return choose_loops(sizes, [*strides.values(), *by_channel], across if dense else None)


def _lanes(task: Task, loops: Loops, strides: Mapping[str, Strides], target: Target) -> int:
    spread = (it for it in _tensors(task) if loops.inner and strides[it].get(loops.inner[0]))
    return lanes_for(max((_element(task.operands[it]) for it in spread), default=0), target)


def _steps(attrs: Mapping[str, int]) -> tuple[tuple[tuple[str, int], ...], ...]:
    steps: list[list[tuple[str, int]]] = [[] for _ in range(attrs["steps"])]
    for name, value in attrs.items():
        place, dot, field = name.partition(".")
        if dot:
            steps[int(place)].append((field, value))
    return tuple(map(tuple, steps))
