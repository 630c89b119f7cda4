"""Lets a layer begin before the last results of the layer before it are written."""

from systolab.compiler.kit import Target
from systolab.compiler.systolic.emission.calls import instruction_of
from systolab.compiler.systolic.emission.footprint import Resource, Touch, footprint
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import Conv, Instruction

LOOK_BACK = 8  # calls; only this tile's loads lie between it and the last layer's Post


def head_start(tile: Tile, fields: dict[str, int]) -> list[dict[str, int]]:
    """The fields of a `Conv`, or of two if half its folds need nothing from the last `Post`.

    It must have one tap and one column tile, so that each half's weights are one stretch.
    """
    target, source = tile.stream.target, tile.task.operands["input"]
    early = fields["run"] // target.rows // 2 * target.rows
    if (
        fields["channels"] > target.cols
        or not (early and source.on_chip)
        or fields["packed"]
        or fields["taps_y"] * fields["taps_x"] > 1
        or any(start for start, _ in tile.ranges.values())
        or fields["height"] * fields["width"] < target.rows  # its weights set the pace
    ):
        return [fields]
    late = {
        "run": fields["run"] - early,
        "origin_x": fields["origin_x"] + early * source.element_bytes,
        "weights": fields["weights"] + early * fields["channels"],
        "accumulate": 1,
    }
    halves = [fields | {"run": early}, fields | late]
    posts = [instruction_of(it) for it in tile.stream.calls[-LOOK_BACK:] if it.name == "post"]
    written = [_scratchpad(it, target) for it in posts[-1:]]
    waits = [any(_scratchpad(Conv(**it), target).overlaps(at) for at in written) for it in halves]
    return halves if waits == [False, True] else [fields]


def _scratchpad(instruction: Instruction, target: Target) -> Touch:
    """What a `Conv` reads there, or a `Post` writes."""
    return next(it for it in footprint(instruction, target) if it.memory is Resource.SCRATCHPAD)
