"""Post-processing: the primitive that ends every kernel's work, and turns sums into a tensor."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from systolab.compiler.kit import Array, Constant, DType, Read, Target, TensorType, row_major
from systolab.compiler.systolic.emission.memory import by_column_tile
from systolab.compiler.systolic.emission.operands import Image
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import Unit
from systolab.compiler.systolic.isa.timing import HANDOVER, MIX_STEPS, post_latency, slots
from systolab.compiler.systolic.kernels.epilogue import Epilogue
from systolab.compiler.systolic.kernels.kernel import Primitive, Work
from systolab.compiler.systolic.tiles.access import Access
from systolab.compiler.systolic.tiles.builder import NestBuilder
from systolab.compiler.systolic.tiles.ir import ACCUMULATORS, PARAMETERS, SCRATCHPAD, Geometry
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.systolic.tiles.tilings import Tilings
from systolab.compiler.target import SCALE_PLANES, TABLE_BYTES

_MIX = "mix_"
_RESIDUAL, _OUTPUT, _PROBE = (
    [it, f"{it}_y", f"{it}_x"] for it in ("residual", "output", "probe_element")
)


@dataclass(frozen=True)
class PostPrimitive(Primitive):
    """Its attributes are fields of `Post`, and after `mix_` those of `Mix`.

    With the attribute `relative`, the instruction is a `Relative`.
    `parameters` has a row of bytes for each channel, in the order in which `Post` reads them.
    """

    name: str = "post"
    unit: ClassVar[Unit] = Unit.POST
    spaces: ClassVar[Mapping[str, str]] = {
        "sums": ACCUMULATORS,
        "residual": SCRATCHPAD,
        "table": PARAMETERS,
        "parameters": PARAMETERS,
        "output": SCRATCHPAD,
    }
    optional: ClassVar[frozenset[str]] = frozenset({"residual", "table", "parameters"})

    def build(
        self,
        nest: NestBuilder,
        geometry: Geometry,
        sums: Read,
        channels: int,
        epilogue: Epilogue,
        bias: Callable[[], Array] | None,
        target: Target,
        relative: bool = False,
    ) -> None:
        operands = {"sums": sums}
        attrs = epilogue.post_fields() | {"biased": int(bias is not None)}
        attrs |= {"relative": 1} if relative else {}
        if epilogue.mix and epilogue.second:
            operands["residual"] = epilogue.second
            attrs |= {_MIX + name: value for name, value in epilogue.mix.items()}
        if epilogue.table:
            table = Constant(TensorType((TABLE_BYTES,), DType.I8), epilogue.table)
            operands["table"] = nest.load("table", nest.constant("table", table), PARAMETERS)
        if planes := target.acc_bytes * bool(bias) + SCALE_PLANES * epilogue.per_channel:
            pack = partial(_parameters, channels, epilogue, bias, target)
            rows = Constant(TensorType((channels, planes), DType.U8), pack)
            read = nest.constant("parameters", rows, sums.indices[-1])
            operands["parameters"] = nest.load("parameters", read, PARAMETERS)
        operands["output"] = Read(nest.block.output, nest.block.indices)
        nest.compute(self.name, geometry, operands, attrs)

    def work(self, task: Task, tilings: Tilings, target: Target) -> Work:
        operands, sums = task.operands, tilings.sums
        planes = operands["parameters"].shape[-1] if "parameters" in operands else 0
        each = tilings.pixels * operands["output"].element_bytes / tilings.pixel_tiles
        passes, latency = 1 + MIX_STEPS * ("residual" in operands), post_latency(target) + HANDOVER
        own = slots(each, passes, target) if planes else each * passes
        words = tilings.pixel_tiles * (planes + own)
        cycles = tilings.column_tiles(target.lanes) * words + sums * latency
        return Work(cycles, sums, planes * tilings.channels, 0)

    def lower(self, tile: Tile) -> None:
        stream, task, channels = tile.stream, tile.task, tile.channels
        name, fixed, mix, (probed, tensor) = tile.once(_setting)
        operands, args = task.operands, fixed.copy()
        if args["add"]:
            _place(args, tile, "residual", tile.images["residual"], _RESIDUAL)
            if stream.must_set("mix", tile.compute):
                stream.emit("mix", **mix)
        if args["lookup"] and stream.must_set("table", tile.compute):
            table = tile.fetch("table", (), TABLE_BYTES, operands["table"].values)
            stream.emit("table", parameters=table)
        if rows := operands.get("parameters"):
            args["parameters"] = tile.fetch(
                "parameters",
                channels,
                rows.shape[-1] * len(channels),
                lambda: by_column_tile(rows.values()[channels], stream.target.cols),
            )
        _place(args, tile, "output", tile.images["output"], _OUTPUT)
        _place(args, tile, "output", tensor, _PROBE)
        args["height"], args["width"] = tile.size(task.geometry.y), tile.size(task.geometry.x)
        args["channels"] = len(channels)
        args["element"] = operands["output"].element_bytes.bit_length() - 1
        args["acc"], args["probe_tensor"] = tile.acc, probed
        stream.add(name, args)


POST = PostPrimitive()


def _probed(output: Access, tensors: Container[str]) -> tuple[str, Image]:
    """A tensor, and the output's place in it in elements. Our own views name their base."""
    box, size = tuple((0, extent) for extent in output.shape), output.element_bytes
    if output.buffer in tensors:
        return output.buffer, Image(0, box, row_major(output.shape))
    return output.base, Image(
        output.offset // size, box, tuple(it // size for it in output.strides)
    )


def _setting(tile: Tile) -> tuple[str, dict[str, Any], dict[str, int], tuple[str, Image]]:
    """What all tiles share: their instruction, its fields, the `Mix`, and the probed tensor."""
    operands, attrs = tile.task.operands, tile.compute.attrs
    probed = _probed(operands["output"], tile.stream.tensors)
    args: dict[str, Any] = {name: it for name, it in attrs.items() if not name.startswith(_MIX)}
    args |= {"add": int("residual" in operands), "lookup": int("table" in operands)}
    mix = {it.removeprefix(_MIX): attrs[it] for it in attrs if it.startswith(_MIX)}
    return "relative" if args.pop("relative", 0) else "post", args, mix, probed


def _place(args: dict[str, Any], tile: Tile, role: str, image: Image, names: list[str]) -> None:
    access, geometry = tile.task.operands[role], tile.task.geometry
    args[names[0]] = image.address_of(access.first(tile.ranges))
    args[names[1]] = access.stride_of(geometry.y, image.strides)
    args[names[2]] = access.stride_of(geometry.x, image.strides)


def _parameters(
    channels: int, epilogue: Epilogue, bias: Callable[[], Array] | None, target: Target
) -> Array:
    fields: list[tuple[Array | int, int]] = [(bias(), target.acc_bytes)] if bias else []
    if epilogue.per_channel:
        fields += [(epilogue.scale.multiplier, 4), (epilogue.scale.shift, 1)]
    planes = [
        np.broadcast_to(np.asarray(values, np.int64) >> 8 * byte & 255, channels)
        for values, width in fields
        for byte in range(width)
    ]
    return np.stack(planes, axis=1)
