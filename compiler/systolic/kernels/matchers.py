"""The four kinds of block that the accelerator runs."""

from collections.abc import Callable
from functools import wraps

from systolab.compiler.kit import (
    Acc,
    Apply,
    Block,
    DType,
    Expr,
    Function,
    Read,
    Refusal,
    Target,
    extents_of,
)
from systolab.compiler.systolic.kernels.access import (
    NO_AXIS,
    Access,
    ConstantRead,
    MismatchError,
    OtherKindError,
)
from systolab.compiler.systolic.kernels.epilogue import UNFIT, EpilogueMatcher
from systolab.compiler.systolic.kernels.operation import Kind, Operation
from systolab.compiler.systolic.kernels.requantization import is_constant, peel_offset
from systolab.compiler.systolic.kernels.simplify import simplify, within
from systolab.compiler.systolic.kernels.window import Geometry, match_geometry, output_channels

Matcher = Callable[[Block, Function, Target], Operation | Refusal]


def _refusing(match: Callable[[Block, Function, Target], Operation]) -> Matcher:
    @wraps(match)
    def matcher(block: Block, function: Function, target: Target) -> Operation | Refusal:
        try:
            return match(block, function, target)
        except MismatchError as mismatch:
            return Refusal(
                block.name, str(mismatch), other_kind=isinstance(mismatch, OtherKindError)
            )

    return matcher


@_refusing
def match_matmul(block: Block, function: Function, target: Target) -> Operation:
    """A sum of activations times weights: any convolution, dense layer or matrix product."""
    return _match(Kind.CONV, block, function, target, *_factors(block, function))


@_refusing
def match_depthwise(block: Block, function: Function, target: Target) -> Operation:
    """Such a sum, where each output channel reads only its own input channel."""
    return _match(Kind.DEPTHWISE, block, function, target, *_factors(block, function))


@_refusing
def match_pool(block: Block, function: Function, target: Target) -> Operation:
    """The sum or the maximum of a window."""
    if block.reduction is None or block.reduction.op not in ("add", "max"):
        raise OtherKindError("it is no sum or maximum")
    term = simplify(block.reduction.term, function, block)
    if block.reduction.op == "add" and isinstance(term, Apply) and term.op == "mul":
        raise OtherKindError("it is a sum of products")
    source, offset = peel_offset(term)
    if not isinstance(source, Read) or (offset and block.reduction.op == "max"):
        raise MismatchError("it does more than pool its input")
    return _match(Kind.POOL, block, function, target, term)


@_refusing
def match_scale(block: Block, function: Function, target: Target) -> Operation:
    """An epilogue alone: a copy, pad, rescale, add or table."""
    if block.reduction is not None:
        raise OtherKindError("it has a reduction")
    return _match(Kind.POOL, block, function, target, None)


def _factors(block: Block, function: Function) -> tuple[Expr, Expr]:
    if block.reduction is not None and block.reduction.op == "add":
        match simplify(block.reduction.term, function, block):
            case Apply("mul", (activation, weight)):
                return activation, weight
    raise OtherKindError("it is no sum of products")


def _operand(expr: Expr) -> tuple[Read, int]:
    """A read, and the zero point that is taken off it."""
    read, offset = peel_offset(expr)
    if not isinstance(read, Read):
        raise MismatchError("it works on its operands before it sums them")
    return read, -offset


def _match(
    kind: Kind,
    block: Block,
    function: Function,
    target: Target,
    term: Expr | None,
    weight: Expr | None = None,
) -> Operation:
    reduced = {axis.name for axis in block.reduction.axes} if block.reduction else set()
    extents = {NO_AXIS: 1} | extents_of(block)
    maximum = block.reduction is not None and block.reduction.op == "max"
    output = Access.of(function, block.output, block.indices, extents)
    _check_type(output.dtype, target, wide=True)
    epilogues = EpilogueMatcher(block, function, target, extents, output_channels(output, extents))
    epilogue = None  # the dearest part to match, so it waits unless it names the input
    if term is None:
        epilogue = epilogues.match(output.dtype)
        term = epilogue.first
    read, input_zp = _operand(term)

    source = Access.of(function, read.buffer, read.indices, extents)
    _check_type(source.dtype, target, wide=kind is Kind.POOL)
    weight_read, weight_zp = _operand(weight) if weight is not None else (None, 0)
    matrix = None
    if weight_read and not is_constant(weight_read, function):
        matrix = Access.of(function, weight_read.buffer, weight_read.indices, extents)
    fixed = matrix.axes if matrix else set()
    geometry = match_geometry(source, output, extents, reduced, fixed, mixes=kind is Kind.CONV)
    padded = any(source.leaves(index, extents) for index in range(len(source.shape)))
    pad = int(read.fill or 0) if padded else 0
    if not within((pad, pad), source.dtype.limits) or not within((pad, pad), DType.I16.limits):
        raise MismatchError("its padding value does not fit")
    if kind is Kind.DEPTHWISE and source.leaves(-1, extents):
        raise MismatchError("its channels are padded")

    epilogue = epilogue or epilogues.match(output.dtype)
    if block.reduction and epilogue.first != Acc():
        raise MismatchError(UNFIT)
    second = None
    if epilogue.second is not None:
        second = Access.of(function, epilogue.second.buffer, epilogue.second.indices, extents)
        _check_second(second, source if not epilogue.adds else output, extents, epilogue.adds)
    weights = None
    if matrix:
        _check_matrix(matrix, kind, geometry, extents)
    elif weight_read:
        axes = geometry.group, geometry.channel, geometry.y.tap, geometry.x.tap, geometry.depth
        weights = ConstantRead(function, weight_read, axes, extents)
        if weights.dtype not in (DType.I8, DType.I4):
            raise MismatchError(f"its weights are {weights.dtype}, not i8 or i4")
    if not -128 <= weight_zp <= 127 or (matrix and not -128 <= input_zp <= 127):
        raise MismatchError("a zero point does not fit 8 bits")
    packable = kind is Kind.CONV and "int4" in target.extensions and not weight_zp
    return Operation(
        kind=kind,
        axes=tuple(extents.items()),
        source=source,
        second=second,
        output=output,
        **vars(geometry),
        epilogue=epilogue,
        biased=epilogue.biased or bool(input_zp and not matrix),
        packed=packable and weights is not None and weights.dtype is DType.I4,
        matrix=matrix,
        pad=pad,
        maximum=maximum,
        input_zp=input_zp,
        weight_zp=weight_zp,
        weights=weights,
    )


def _check_type(dtype: DType, target: Target, *, wide: bool) -> None:
    if dtype not in (DType.I8, DType.I16, *((DType.I32, DType.I48) if wide else ())):
        raise MismatchError(f"the accelerator has no {dtype} values there")
    if dtype in (DType.I16, DType.I48) and "int16" not in target.extensions:
        raise MismatchError(f"{dtype} values need the target's int16 extension")


def _check_matrix(matrix: Access, kind: Kind, geometry: Geometry, extents: dict[str, int]) -> None:
    """Weights that are no constant are loaded as they lie, a line of channels at a time."""
    lines = {axis for index in matrix.indices[:-1] for axis, _ in index.terms}
    if (
        kind is not Kind.CONV
        or matrix.dtype is not DType.I8
        or {geometry.group, geometry.y.tap, geometry.x.tap} != {NO_AXIS}
        or matrix.indices[-1].terms != ((geometry.channel, 1),) * (geometry.channel != NO_AXIS)
        or not lines <= {geometry.depth, *geometry.outer}
        or any(matrix.leaves(index, extents) for index in range(len(matrix.shape)))
    ):
        raise MismatchError("its weights are no constant, and no plain int8 matrix either")


def _check_second(second: Access, like: Access, extents: dict[str, int], residual: bool) -> None:
    """A residual may be broadcast over pixels; raw sums are walked just as the first operand."""
    if any(second.leaves(index, extents) for index in range(len(second.shape))):
        raise MismatchError("its second operand is padded")
    if residual:
        fits = second.dtype is DType.I8 and second.indices[-1].terms == like.indices[-1].terms
        channels = {axis for axis, _ in like.indices[-1].terms}
        fits &= not any(axis in channels for it in second.indices[:-1] for axis, _ in it.terms)
    else:
        fits = (second.dtype, second.indices) == (like.dtype, like.indices)
    if not fits:
        raise MismatchError("its second operand does not have the first one's channels and type")
