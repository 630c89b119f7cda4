"""One block made of a producer and its consumer, or the reason why their arithmetic forbids it."""

from collections.abc import Sequence
from dataclasses import replace

from systolab.compiler.graph.ir import Layer
from systolab.compiler.loops.bounds import span, stored_value
from systolab.compiler.loops.expressions import (
    compose,
    extents_of,
    own,
    parts_of,
    reads_of,
    rewrite_block,
    substitute,
)
from systolab.compiler.loops.ir import Acc, Affine, Axis, Block, Expr, Function, Read, Reduction

MAX_PARTS = 400  # of one block's expressions: a chain of a + a would double them at each step


class IllegalError(Exception):
    """Why two blocks cannot become one; the inliner returns it as a `Refusal`."""


def into_consumer(function: Function, producer: Block, consumer: Block) -> Block:
    """The consumer, computing each of the producer's values where it read it."""
    places = _one_to_one(function, producer, producer.output, producer.indices)
    if places is None:
        raise IllegalError("it does not write one element for each point of its axes")
    _check_size(producer, consumer)
    if producer.reduction:
        return _joined(_one_reduction(function, producer, consumer, places), producer, consumer)
    value, extents = stored_value(function, producer), extents_of(consumer)
    shape = function.buffers[producer.output].type.shape

    def computed(part: Expr) -> Expr:
        if not isinstance(part, Read) or part.buffer != producer.output:
            return part
        axes = _bound(producer, places, part.indices)
        left = _sides_left(part, shape, extents)
        if not left:
            return substitute(value, axes)
        return substitute(_padded(function, producer, value, part, left), axes)

    return _joined(rewrite_block(consumer, computed), producer, consumer)


def into_producer(function: Function, producer: Block, consumer: Block) -> Block:
    """The producer, with the consumer as the end of its epilogue."""
    if consumer.reduction:
        raise IllegalError("it has a reduction, which cannot be an epilogue")
    reads = {read.indices for read in reads_of(consumer) if read.buffer == producer.output}
    places = _one_to_one(function, consumer, producer.output, reads.pop())
    if reads or places is None:
        raise IllegalError(f"it does not read each element of {producer.output} exactly once")
    _check_size(producer, consumer)
    axes, value = _bound(consumer, places, producer.indices), stored_value(function, producer)
    epilogue = rewrite_block(
        replace(consumer, value=substitute(consumer.value, axes)),
        lambda part: value if isinstance(part, Read) and part.buffer == producer.output else part,
    ).value
    indices = tuple(compose(index, axes) for index in consumer.indices)
    fused = replace(producer, output=consumer.output, indices=indices, value=epilogue)
    return _joined(fused, producer, consumer)


def _check_size(producer: Block, consumer: Block) -> None:
    parts = parts_of(consumer)
    uses = sum(isinstance(part, Read) and part.buffer == producer.output for part in parts)
    if len(parts) + uses * len(parts_of(producer)) > MAX_PARTS:
        raise IllegalError(f"the block would pass the limit of {MAX_PARTS} terms")


def _one_to_one(
    function: Function, block: Block, buffer: str, indices: Sequence[Expr]
) -> dict[str, int] | None:
    """Each axis's dimension, if the block's points and the buffer's elements pair off in order."""
    extents, places = extents_of(block), dict[str, int]()
    for dimension, size in enumerate(function.buffers[buffer].type.shape):
        match indices[dimension]:
            case Affine(((axis, 1),), 0) if extents[axis] == size and axis not in places:
                places[axis] = dimension
            case Affine() as index if size == 1 and span(index, extents) == (0, 0):
                pass
            case _:
                return None
    return places if all(axis.name in places or axis.extent == 1 for axis in block.axes) else None


def _bound(block: Block, places: dict[str, int], indices: Sequence[Expr]) -> dict[str, Affine]:
    """The block's axes, at the element with these indices."""
    axes = {axis.name: Affine() for axis in block.axes}
    for axis, dimension in places.items():
        index = indices[dimension]
        if not isinstance(index, Affine):
            raise IllegalError("it is read at places that are no linear function of the loops")
        axes[axis] = index
    return axes


def _sides_left(read: Read, shape: Sequence[int], extents: dict[str, int]) -> list[tuple[int, int]]:
    """(dimension, index) just outside each side of the buffer that the read goes beyond."""
    sides = []
    for dimension, (index, size) in enumerate(zip(read.indices, shape, strict=True)):
        low, high = span(index, extents) if isinstance(index, Affine) else (-1, size)
        sides += [(dimension, -1)] * (low < 0) + [(dimension, size)] * (high >= size)
    return sides


def _padded(
    function: Function, producer: Block, value: Expr, read: Read, left: list[tuple[int, int]]
) -> Read:
    """A copy's own read, if going on past its sides gives the reader's padding."""
    if not isinstance(value, Read):
        raise IllegalError("its reader pads it, and the padding must not be computed")
    shape, extents = function.buffers[value.buffer].type.shape, extents_of(producer)
    if value.fill != read.fill and _sides_left(value, shape, extents):
        raise IllegalError(f"it pads with {value.fill}, and its reader with {read.fill}")
    for dimension, place in left:
        terms = producer.indices[dimension].terms
        if not any(
            index.offset + place < 0 if place < 0 else index.offset + place >= size
            for index, size in zip(value.indices, shape, strict=True)
            if isinstance(index, Affine) and terms and index.terms == terms
        ):
            raise IllegalError("its reader's padding would read the elements that it leaves out")
    return replace(value, fill=read.fill)


def _one_reduction(
    function: Function, producer: Block, consumer: Block, places: dict[str, int]
) -> Block:
    """A reduction of a like reduction is one, over the axes of both."""
    inner, outer = producer.reduction, consumer.reduction
    reads = [read for read in reads_of(consumer) if read.buffer == producer.output]
    if not inner or not outer or inner.op != outer.op or reads != [outer.term]:
        raise IllegalError("it has a reduction, which only a like reduction can take in")
    shape, taken = function.buffers[producer.output].type.shape, extents_of(consumer)
    if stored_value(function, producer) != Acc() or _sides_left(reads[0], shape, taken):
        raise IllegalError("its sums are changed or padded before they are reduced again")
    added = []
    for axis in inner.axes:
        name = axis.name
        while name in taken:
            name += "_"
        taken[name] = axis.extent
        added.append(Axis(name, axis.extent))
    axes = _bound(producer, places, reads[0].indices)
    axes.update(zip((axis.name for axis in inner.axes), own(added), strict=True))
    term = substitute(inner.term, axes)
    return replace(consumer, reduction=Reduction(outer.op, (*added, *outer.axes), term))


def _joined(fused: Block, producer: Block, consumer: Block) -> Block:
    """The layer that does the most comes first: a reduction, else the join of most tensors."""
    if producer.layers == consumer.layers:
        return fused
    layers: dict[Layer, None] = {}
    for block in sorted((producer, consumer), key=_work, reverse=True):
        layers.update(dict.fromkeys(block.layers))
    return replace(fused, layers=tuple(layers))


def _work(block: Block) -> tuple[bool, int]:
    return block.reduction is not None, sum(len(read.indices) > 1 for read in reads_of(block))
