"""Cuts the blocks that no other kernel takes into programs of the lanes."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import is_not

from systolab.compiler.integers import ceil_div
from systolab.compiler.kit import (
    Acc,
    Affine,
    Apply,
    Axis,
    Block,
    Buffer,
    Context,
    DType,
    Expr,
    Function,
    Nest,
    Read,
    Reduction,
    Refusal,
    apply,
    axes_in,
    bounds,
    extents_of,
    own,
    rewrite,
    substitute,
    walk,
)
from systolab.compiler.systolic.isa import Vector
from systolab.compiler.systolic.isa.limits import unavailable
from systolab.compiler.systolic.kernels.requantization import peel_offset
from systolab.compiler.systolic.kernels.selection import nests
from systolab.compiler.systolic.kernels.simplify import fold_numbers, simplify
from systolab.compiler.systolic.kernels.vector.forms import unwrapped, wrapped
from systolab.compiler.systolic.kernels.vector.kernel import VectorKernel, VectorMatch, longest_row
from systolab.compiler.systolic.kernels.vector.lowering import children, is_known, is_lookup
from systolab.compiler.systolic.kernels.vector.rows import RowKernel, strides_of, unit_axis
from systolab.compiler.systolic.planning.temporaries import (
    as_block,
    as_constant,
    axes_of,
    narrowest,
)
from systolab.compiler.systolic.tiles.access import Access, MismatchError

MOST_PARTS = 256  # of a long reduction


def has_lanes(context: Context) -> bool:
    enabled = any(kernel.name == VectorKernel.name for kernel in context.micro_kernels)
    return enabled and not unavailable(Vector, context.target.isa_revision)


def suits_array(context: Context, function: Function, block: Block) -> bool:
    """Whether a kernel with accumulators takes it. A copy that reorders its axes is not theirs."""
    read = block.value
    if (
        isinstance(read, Read)
        and not block.reduction
        and not is_lookup(read)
        and has_lanes(context)
    ):
        extents = extents_of(block)
        orders = [
            [
                axis
                for index in it
                if isinstance(index, Affine)
                for axis, _ in index.terms
                if extents[axis] > 1
            ]
            for it in (read.indices, block.indices)
        ]
        if orders[0] != orders[1] and read.fill is None:
            return False
    others = (it for it in context.micro_kernels if not isinstance(it, RowKernel))
    choices = (context.select_kernel(block, function, it.name) for it in others)
    return any(not isinstance(it, Refusal) for it in choices)


def split_vector_work(function: Function, context: Context) -> Function:
    """A block that cannot be cut stays whole, so that its refusal gives its own reason."""
    if not has_lanes(context):
        return function
    buffers, body = dict(function.buffers), list[Nest]()
    for nest in nests(function):
        if nest.kernel or nest.loops or suits_array(context, function, nest.block):
            body.append(nest)
            continue
        splitter = Splitter(function, context, buffers)
        try:
            body += splitter.nests(nest.block)
        except MismatchError:
            body.append(nest)
        else:
            buffers.update(splitter.buffers.maps[0])
    return replace(function, buffers=buffers, body=tuple(body))


class Splitter:
    """Raises MismatchError for a block that it cannot cut. Unless it `spills`, that is also one
    which needs a temporary as large as itself.
    """

    def __init__(
        self,
        function: Function,
        context: Context,
        buffers: Mapping[str, Buffer],
        spills: bool = True,
    ) -> None:
        self.buffers = ChainMap[str, Buffer]({}, buffers)  # type: ignore[arg-type]  # only the first is written
        self._function, self._context = replace(function, buffers=self.buffers), context
        self._spills = spills

    def nests(self, block: Block) -> list[Nest]:
        block = _with(block, lambda it: self._plain(it, block))
        if block.reduction and all(axis.extent == 1 for axis in block.reduction.axes):
            term = block.reduction.term
            value = rewrite(block.value, lambda it: term if it == Acc() else it)
            alone = {
                it: Affine(((it, 1),) * (Axis(it, 1) not in block.reduction.axes))
                for it in axes_in(value)
            }
            block = replace(block, value=substitute(value, alone), reduction=None)
        return list(
            self._reduction(block, block.reduction) if block.reduction else self._program(block)
        )

    def _plain(self, expr: Expr, block: Block) -> Expr:
        """Simplified, and with a constant for each part that is worked out from the axes."""

        def counts(part: Expr) -> bool:
            return isinstance(part, Affine) or any(map(counts, children(part)))

        def known(part: Expr) -> Expr:
            if is_known(part, self._function) and (counts(part) or is_lookup(part)):
                return as_constant(part, self._function, self.buffers, block)
            return with_children(part, known)

        return simplify(fold_numbers(known(expr), self._function), self._function, block)

    def _need_spills(self) -> None:
        if not self._spills:
            raise MismatchError("it needs a large temporary")

    def _reduction(self, block: Block, reduction: Reduction) -> Iterator[Nest]:
        axes = tuple(axis for axis in block.axes if axis.extent > 1)
        long = tuple(axis for axis in reduction.axes if axis.extent > 1)
        reads = [it for it in walk(reduction.term) if isinstance(it, Read) and not is_lookup(it)]
        if not any(axes_of(it, block) == axes + long for it in reads):
            raise MismatchError("it is a product of tensors")
        if reduction.op == "min":  # ~x turns the order round, and cannot overflow
            flipped = Reduction("max", reduction.axes, apply("sub", -1, reduction.term))
            value = rewrite(block.value, lambda it: apply("sub", -1, it) if it == Acc() else it)
            yield from self.nests(replace(block, value=value, reduction=flipped))
        elif block.value != Acc():
            yield from self._epilogue(block, axes, reduction)
        elif len(long) > 1:
            inner = Reduction(reduction.op, long[-1:], reduction.term)
            part, read = as_block(
                Acc(), self._total_type(block), axes + long[:-1], self.buffers, block, inner
            )
            yield from self.nests(part)
            yield from self.nests(
                replace(block, reduction=Reduction(reduction.op, long[:-1], read))
            )
        elif not self._is_dense(block, reads, long[0].name):
            self._need_spills()
            yield from self._across_rows(block, reduction, axes, long[0])
        elif (count := self._row_parts(reads, block, long[0])) > 1:
            self._need_spills()
            yield from self._long_rows(block, reduction, axes, long[0], count)
        else:
            yield from self._program(block)

    def _total_type(self, block: Block) -> DType:
        """Of a temporary for the reduction's result. A sum may wrap, if its user would."""
        if dtype := narrowest(bounds(Acc(), self._function, block)):
            return dtype
        rest = rewrite(block.value, lambda it: Affine() if unwrapped(it) == Acc() else it)
        wraps = Acc() not in walk(rest) or block.value == Acc()
        if wraps and block.reduction and block.reduction.op == "add":
            return DType.I32
        raise MismatchError("its sums may not fit 32 bits")

    def _epilogue(
        self, block: Block, axes: tuple[Axis, ...], reduction: Reduction
    ) -> Iterator[Nest]:
        part, read = as_block(Acc(), self._total_type(block), axes, self.buffers, block, reduction)
        yield from self.nests(part)
        value = rewrite(block.value, lambda it: read if it == Acc() else it)
        yield from self.nests(replace(block, value=value, reduction=None))

    def _access(self, read: Read, block: Block) -> Access:
        return Access.of(self._function, read.buffer, read.indices, extents_of(block))

    def _is_dense(self, block: Block, reads: list[Read], axis: str) -> bool:
        accesses = (self._access(read, block) for read in reads)
        return all(strides_of(it).get(axis, 0) in (0, it.element_bytes) for it in accesses)

    def _across_rows(
        self, block: Block, reduction: Reduction, axes: tuple[Axis, ...], along: Axis
    ) -> Iterator[Nest]:
        """The accumulators pool the terms if they can; else the terms are laid out in rows."""
        dtype = narrowest(bounds(reduction.term, self._function, block))
        if not dtype:
            raise MismatchError("its terms may not fit 32 bits")
        stored = DType.I32 if dtype is DType.I16 else dtype
        if suits_array(self._context, self._function, block):
            yield Nest(block)
            return
        for order in ((*axes[:-1], along, *axes[-1:]), (*axes, along)):
            part, read = as_block(reduction.term, stored, order, self.buffers, block)
            rest = replace(block, reduction=Reduction(reduction.op, (along,), read))
            if order[-1] == along or suits_array(self._context, self._function, rest):
                yield from self.nests(part) + self.nests(rest)
                return

    def _row_parts(self, reads: list[Read], block: Block, along: Axis) -> int:
        each = sum(strides_of(self._access(it, block)).get(along.name, 0) for it in set(reads))
        return ceil_div(along.extent, max(1, longest_row(self._context.target) // each))

    def _long_rows(
        self, block: Block, reduction: Reduction, axes: tuple[Axis, ...], along: Axis, count: int
    ) -> Iterator[Nest]:
        if count > MOST_PARTS:
            raise MismatchError("its rows are too long")
        size, across = ceil_div(along.extent, count), Axis(along.name, count)
        whole, read = as_block(Acc(), self._total_type(block), (*axes, across), self.buffers, block)
        for number, start in enumerate(range(0, along.extent, size)):
            moved = {it: Affine(((it, 1),), start * (it == along.name)) for it in extents_of(block)}
            others = (axis for axis in reduction.axes if axis != along)
            cut = Axis(along.name, min(size, along.extent - start)), *others
            part = Reduction(reduction.op, cut, substitute(reduction.term, moved))
            name, indices = f"{whole.name}.{number}", (*own(axes), Affine((), number))
            yield from self.nests(
                replace(block, name=name, output=whole.output, indices=indices, reduction=part)
            )
        yield from self.nests(replace(block, reduction=Reduction(reduction.op, (across,), read)))

    def _match(self, block: Block) -> VectorMatch | Refusal:
        found = self._context.select_kernel(block, self._function, VectorKernel.name)
        return found if isinstance(found, Refusal) else found.match

    def _program(self, block: Block) -> Iterator[Nest]:
        if not block.reduction and isinstance(block.value, Read):
            chosen = self._context.select_kernel(block, self._function, "transpose")
            if not isinstance(chosen, Refusal):
                yield Nest(block, kernel=chosen.kernel.name)
                return
        parts: dict[Expr, tuple[Block, Read]] = {}
        long = [axis for axis, extent in extents_of(block).items() if extent > 1]
        output = self._access(Read(block.output, block.indices), block)
        across = long[-1] if block.reduction else unit_axis(output)
        block = _with(block, partial(self._hoisted, block=block, across=across, parts=parts))
        for part, _ in parts.values():
            yield from self.nests(part)
        while isinstance(found := self._match(block), Refusal):
            self._need_spills()
            block, part = self._spilled(block, found)
            yield Nest(part, kernel=VectorKernel.name)
        if not found.dense:
            self._need_spills()
        yield Nest(block, kernel=VectorKernel.name)

    def _hoisted(
        self, expr: Expr, block: Block, across: str | None, parts: dict[Expr, tuple[Block, Read]]
    ) -> Expr:
        """Without what would be worked out again for each channel or row, or read with gaps."""
        if is_known(expr, self._function):
            return expr
        if expr not in parts:
            every = [extent for extent in extents_of(block).values() if extent > 1]
            axes, dtype = axes_of(expr, block), narrowest(bounds(expr, self._function, block))
            if isinstance(expr, Read) and not is_lookup(expr):
                turned = unit_axis(access := self._access(expr, block)) not in (None, across)
                worth = (
                    turned and across in access.axes and dtype is DType.I8 and expr != block.value
                )
                if worth:
                    self._need_spills()
                    axes = tuple(sorted(axes, key=lambda axis: axis.name == across))
            else:
                rows = across not in {axis.name for axis in axes}
                plain = isinstance(inner := peel_offset(expr)[0], Read) and not is_lookup(inner)
                worth = len(axes) < len(every) and not plain and (rows or dtype is DType.I8)
            if not worth or not dtype:
                inside = partial(self._hoisted, block=block, across=across, parts=parts)
                return self._rebuilt(expr, inside, block)
            parts[expr] = as_block(expr, dtype, axes, self.buffers, block)
        return parts[expr][1]

    def _spilled(self, block: Block, refusal: Refusal) -> tuple[Block, Block]:
        """The block without the most that one program can take out of it, and that part."""
        whole = block.reduction.term if block.reduction else block.value
        ranked = []
        for expr in dict.fromkeys(_values(whole)):
            if expr == whole or not children(expr) or is_known(expr, self._function):
                continue
            if dtype := narrowest(bounds(expr, self._function, block)):
                ranked.append((len(list(walk(expr))) / math.sqrt(dtype.bits), expr, dtype))
        for _, expr, dtype in sorted(ranked, key=lambda it: -it[0]):
            part, read = as_block(expr, dtype, axes_of(expr, block), self.buffers, block)
            if not isinstance(self._match(part), Refusal):
                return _with(block, partial(self._replaced, old=expr, new=read, block=block)), part
            del self.buffers[part.output]
        raise MismatchError(refusal.reason)

    def _replaced(self, expr: Expr, old: Expr, new: Expr, block: Block) -> Expr:
        change = partial(self._replaced, old=old, new=new, block=block)
        return new if expr == old else self._rebuilt(expr, change, block)

    def _rebuilt(self, expr: Expr, change: Callable[[Expr], Expr], block: Block) -> Expr:
        """A temporary's type says less of its values than their expression did. Where that hides
        that a result fits 32 bits, a wrap says so.
        """
        changed = with_children(expr, change)
        if changed == expr:
            return expr
        before, after = (narrowest(bounds(it, self._function, block)) for it in (expr, changed))
        return wrapped(changed) if before and not after else changed


def _values(expr: Expr) -> Iterator[Expr]:
    yield expr
    for child in children(expr):
        yield from _values(child)


def with_children(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """With each of its `children` changed."""
    if isinstance(expr, Apply):
        args = tuple(map(change, expr.args))
        return Apply(expr.op, args) if any(map(is_not, args, expr.args)) else expr
    if isinstance(expr, Read) and is_lookup(expr):
        return replace(
            expr, indices=tuple(it if isinstance(it, Affine) else change(it) for it in expr.indices)
        )
    return expr


def _with(block: Block, change: Callable[[Expr], Expr]) -> Block:
    """With its term changed, and its value too unless that is only the reduction's result."""
    if reduction := block.reduction:
        block = replace(block, reduction=replace(reduction, term=change(reduction.term)))
    return block if block.value == Acc() else replace(block, value=change(block.value))
