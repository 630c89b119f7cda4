"""Concatenates without copying: a part's producer writes straight into its place in the whole."""

from collections import defaultdict
from dataclasses import replace

from systolab.compiler.kit import (
    Affine,
    Block,
    Context,
    Function,
    Nest,
    Read,
    View,
    base_of,
    own,
    row_major,
    view_of,
)


def concatenate_in_place(function: Function, context: Context) -> Function:
    """Drops each block that copies a whole inner tensor, and makes the tensor a view instead."""
    if not context.enabled("concat_in_place"):
        return function
    buffers = dict(function.buffers)
    aliases = defaultdict(list)
    for name in buffers:
        aliases[base_of(function, name)].append(name)
    fixed = {base_of(function, name) for name in (*function.inputs, *function.outputs)}
    fixed |= {name for name, buffer in buffers.items() if buffer.constant is not None}
    current, kept = replace(function, buffers=buffers), []
    for statement in reversed(function.body):  # a whole has its place before its parts ask for it
        if isinstance(statement, Nest) and (copy := _copied_to(current, statement.block)):
            source, place = copy
            base = base_of(function, source)
            shape = buffers[source].type.shape
            dense = all(
                stride == packed or extent == 1
                for stride, packed, extent in zip(
                    place.strides, row_major(shape), shape, strict=True
                )
            )
            whole = buffers[source].type.size == buffers[base].type.size
            if base not in fixed and whole and (dense or aliases[base] == [source]):
                fixed.add(base)
                for name in aliases[base]:
                    old = view_of(function, name)
                    view = View(place.base, place.offset + old.offset, old.strides)
                    buffers[name] = replace(buffers[name], view=view if dense else place)
                continue
        kept.append(statement)
    return replace(current, body=tuple(reversed(kept)))


def _copied_to(function: Function, block: Block) -> tuple[str, View] | None:
    """If the block only copies a buffer: that buffer, and where its elements go."""
    read = block.value
    if block.reduction or not isinstance(read, Read):
        return None
    source, output = function.buffers[read.buffer].type, function.buffers[block.output].type
    in_order = own(block.axes)
    if (
        source.dtype != output.dtype
        or source.shape != tuple(axis.extent for axis in block.axes)
        or read.indices != in_order
        or tuple(Affine(index.terms) for index in block.indices) != in_order
    ):
        return None
    view = view_of(function, block.output)
    offsets = zip(block.indices, view.strides, strict=True)
    offset = view.offset + sum(index.offset * stride for index, stride in offsets)
    return read.buffer, View(view.base, offset, view.strides)
