"""The kernels that go past the array, straight to the accumulators."""

from dataclasses import dataclass, replace
from typing import ClassVar

from systolab.compiler.kit import Apply, Block, Function, Read, Target
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa.timing import pool_latency
from systolab.compiler.systolic.kernels.kernel import Kernel, Work
from systolab.compiler.systolic.kernels.requantization import peel_offset
from systolab.compiler.systolic.kernels.simplify import simplify
from systolab.compiler.systolic.kernels.window import WindowMatch, match_window
from systolab.compiler.systolic.tiles.access import MismatchError, OtherKindError
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.systolic.tiles.tilings import Tilings


@dataclass(frozen=True)
class PoolKernel(Kernel):
    name: str = "pool"
    summary: str = "window sums and maxima in the accumulators"
    is_local: ClassVar[bool] = True

    def recognise(self, block: Block, function: Function, target: Target) -> WindowMatch:
        if block.reduction is None or block.reduction.op not in ("add", "max"):
            raise OtherKindError("it is no sum or maximum")
        term, maximum = simplify(block.reduction.term, function, block), block.reduction.op == "max"
        if not maximum and isinstance(term, Apply) and term.op == "mul":
            raise OtherKindError("it is a sum of products")
        source, offset = peel_offset(term)
        if not isinstance(source, Read) or (offset and maximum):
            raise MismatchError("it does more than pool its input")
        found = match_window(self, block, function, target, term, wide=True)
        return replace(found, attrs={"maximum": int(maximum)})

    def work(self, task: Task, tilings: Tilings, target: Target) -> Work:
        taps = task.extents[task.geometry.tap_y] * task.extents[task.geometry.tap_x]
        words = tilings.column_tiles(target.cols) * task.operands["input"].element_bytes
        tiles = tilings.count(*task.extents)
        return Work(
            words * tilings.pixels * taps + 2 * tiles, tiles, 0 * tilings.one, pool_latency(target)
        )

    def lower(self, tile: Tile) -> None:
        tile.stream.emit("pool", **tile.sliding(), maximum=tile.compute.attrs.get("maximum", 0))


@dataclass(frozen=True)
class ScaleKernel(PoolKernel):
    """An epilogue alone, after a pool of one tap."""

    name: str = "scale"
    summary: str = "copies, pads, rescales, adds and tables"
    is_local: ClassVar[bool] = True

    def recognise(self, block: Block, function: Function, target: Target) -> WindowMatch:
        if block.reduction is not None:
            raise OtherKindError("it has a reduction")
        return match_window(self, block, function, target, None, wide=True)
