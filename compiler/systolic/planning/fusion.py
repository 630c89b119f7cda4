"""Folds pads, rescales, clamps, adds and tables into the blocks beside them."""

from systolab.compiler.kit import Block, Context, Function, Refusal, try_inline


def fuse(function: Function, context: Context) -> Function:
    """First each layer's wide intermediates go, whose halves no micro-kernel would match."""

    def matches(function: Function, block: Block) -> bool:
        return not isinstance(context.select_kernel(block, function), Refusal)

    if not context.enabled("inlining"):
        return function
    function = try_inline(function, eliminate=lambda buffer: buffer.type.dtype.bits > 16).function
    return try_inline(function, accept=matches).function
