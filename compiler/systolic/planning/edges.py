"""Cuts a block whose scale differs along its edges, as a padded average's does, into even parts."""

import itertools
import math
from collections.abc import Container, Iterator
from dataclasses import replace

import numpy as np

from systolab.compiler.kit import (
    Affine,
    Apply,
    Array,
    Block,
    Const,
    Context,
    Expr,
    Function,
    Nest,
    Read,
    axes_in,
    evaluate,
    restrict,
    rewrite_block,
    walk,
)
from systolab.compiler.systolic.kernels.requantization import is_constant
from systolab.compiler.systolic.kernels.selection import nests
from systolab.compiler.systolic.names import fresh_name

MOST_PARTS = 256


def split_edges(function: Function, context: Context) -> Function:
    """The post-processing unit has a scale for each channel, but none for each pixel."""
    names = {nest.block.name for nest in nests(function)}
    body = [part for nest in nests(function) for part in _parts(function, nest, names)]
    return replace(function, body=tuple(body))


def _parts(function: Function, nest: Nest, taken: Container[str]) -> Iterator[Nest]:
    block = nest.block
    pixels = {axis for index in block.indices[:-1] for axis, _ in index.terms}
    scales = [
        read
        for part in walk(block.value)
        if isinstance(part, Apply) and part.op.startswith("scale_")
        for read in part.args[1:]
        if isinstance(read, Read) and is_constant(read, function)
        if axes_in(read) and axes_in(read) <= pixels
    ]
    if not scales:
        yield nest
        return
    axes = [axis for axis in block.axes if any(axis.name in axes_in(read) for read in scales)]
    grid = np.indices([axis.extent for axis in axes])
    points: dict[Expr, Array] = {
        Affine(((axis.name, 1),)): values for axis, values in zip(axes, grid, strict=True)
    }
    values = [np.broadcast_to(evaluate(read, function, points), grid.shape[1:]) for read in scales]
    runs = []
    for dimension, axis in enumerate(axes):
        lines = np.moveaxis(np.stack(values, -1), dimension, 0).reshape(axis.extent, -1)
        changes = np.flatnonzero((lines[1:] != lines[:-1]).any(axis=1)) + 1
        runs.append(list(itertools.pairwise([0, *changes.tolist(), axis.extent])))
    if math.prod(map(len, runs)) > MOST_PARTS:
        yield nest
        return
    for number, box in enumerate(itertools.product(*runs)):
        corner = tuple(start for start, _ in box)
        numbers: dict[Expr, Expr] = {
            read: Const(int(it[corner])) for read, it in zip(scales, values, strict=True)
        }
        part = _with_numbers(block, numbers)
        for axis, (start, stop) in zip(axes, box, strict=True):
            part = restrict(part, axis.name, start, stop)
        yield Nest(replace(part, name=fresh_name(f"{block.name}.{number}", taken)))


def _with_numbers(block: Block, numbers: dict[Expr, Expr]) -> Block:
    return rewrite_block(block, lambda it: numbers.get(it, it))
