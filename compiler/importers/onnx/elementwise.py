"""Operators that work element by element: quantisation, activations and arithmetic."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.graph import quantized
from systolab.compiler.graph.scaling import Output, Quantized, widen
from systolab.compiler.importers.onnx.constants import cast_type
from systolab.compiler.importers.onnx.qdq import quantization, quantized_type
from systolab.compiler.importers.onnx.reader import Op
from systolab.compiler.importers.onnx.translation import WIDE_STEPS, Translation, Translator
from systolab.compiler.importers.onnx.values import FLOAT, Curve, Value
from systolab.compiler.tensor import Array, DType

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: Array, op: Op) -> Array:
    if op.attr("approximate", "none") == "tanh":
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * (1 + _erf(x / math.sqrt(2))))


_UNARY: dict[str, Callable[[Array, Op], Array]] = {
    "Abs": lambda x, op: np.abs(x),
    "Neg": lambda x, op: -x,
    "Exp": lambda x, op: np.exp(x),
    "Log": lambda x, op: np.log(x),
    "Sqrt": lambda x, op: np.sqrt(x),
    "Reciprocal": lambda x, op: 1 / x,
    "Erf": lambda x, op: _erf(x),
    "Tanh": lambda x, op: np.tanh(x),
    "Sigmoid": lambda x, op: _sigmoid(x),
    "Softplus": lambda x, op: np.logaddexp(x, 0),
    "Mish": lambda x, op: x * np.tanh(np.logaddexp(x, 0)),
    "Gelu": _gelu,
    "Elu": lambda x, op: np.where(x < 0, op.attr("alpha", 1.0) * np.expm1(x), x),
    "LeakyRelu": lambda x, op: np.where(x < 0, op.attr("alpha", 0.01) * x, x),
    "HardSigmoid": lambda x, op: np.clip(op.attr("alpha", 0.2) * x + op.attr("beta", 0.5), 0, 1),
    "HardSwish": lambda x, op: x * np.clip(x / 6 + 0.5, 0, 1),
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "Sum": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Min": np.minimum,
    "Max": np.maximum,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
}


def as_integers(value: Value, element: np.dtype[np.generic]) -> Value:
    """The stored i8 values themselves, as ONNX's int8 or uint8."""
    stored = Quantized(value.stored.name, 1.0, -128 if element == np.uint8 else 0)
    return replace(value.holding(stored), element=element)


def _quantize(t: Translation, op: Op) -> None:
    value, element = t.value(op.input(0)), quantized_type(op, t.known)
    output = quantization(op, t.known, element)
    if value.curve and op.input(0) not in t.wanted:
        stored = _tabulate(t, value.curve, output)
    else:
        stored = t.convert(value.stored, output)
    t.define(op.outputs[0], as_integers(value.holding(stored), element))


def _dequantize(t: Translation, op: Op) -> None:
    value = t.value(op.input(0))
    given = quantization(op, t.known, value.element)
    stored = Quantized(value.stored.name, given.scale, given.zero_point)
    t.define(op.outputs[0], replace(value.holding(stored), element=FLOAT))


def _cast(t: Translation, op: Op) -> None:
    value, wanted = t.value(op.input(0)), cast_type(op)
    if wanted.kind == "f" and (value.element == FLOAT or t.dtype(value.stored) is DType.I8):
        wanted = FLOAT
    elif wanted != value.element and {wanted.name, value.element.name} != {"int32", "int64"}:
        raise InputError(f"a cast from {value.element.name} to {wanted.name} is not supported")
    t.define(op.outputs[0], replace(value, element=wanted))


def _clip(t: Translation, op: Op) -> None:
    name, value = op.outputs[0], t.value(op.input(0))
    low, high = op.attr("min", 0.0 if op.kind == "Relu" else -math.inf), op.attr("max", math.inf)
    low = low if (given := t.constant(op, 1)) is None else float(given.item())
    high = high if (given := t.constant(op, 2)) is None else float(given.item())
    if value.curve:
        return _define_curve(t, name, value, value.curve, np.clip(value.curve.results, low, high))
    if t.dtype(value.stored) is DType.F32:
        value = t.narrow(op.input(0))
    x = value.stored
    own = Output(x.scale, x.zero_point, t.dtype(x), rounding="even")
    output, low = t.wanted.get(name, own), min(low, high)
    if output.dtype is DType.I32:  # TOSA clamps nothing so wide
        ends = [-t.bound(x), t.bound(x)]
        limits = Output(x.scale, dtype=DType.I32).quantize([low, high])  # not in float32
        for kind, limit in zip(("maximum", "minimum"), limits, strict=True):
            edge = t.builder.constant(np.full([1] * len(value.axes), limit, np.int32))
            x = replace(x, name=t.builder.add(kind, x.name, edge))
    else:
        ends = [(end - x.zero_point) * x.scale for end in DType.I8.limits]
        least, greatest = output.quantize([low, high]).tolist()
        x = t.convert(x, replace(output, limits=(least, greatest), name=name))
    if name not in t.wanted and value.element == FLOAT:
        t.check_held(x, np.clip(ends, low, high))
    return t.define(name, value.holding(x))


def _curve(t: Translation, name: str) -> tuple[Value, Curve]:
    value = t.narrow(name)
    if value.element != FLOAT:
        raise InputError(f"arithmetic on {value.element.name} tensors is not supported")
    steps = np.arange(-128, 128, dtype=np.float32) - value.stored.zero_point
    return value, value.curve or Curve(value.stored, steps * np.float32(value.stored.scale))


def _tabulate(t: Translation, curve: Curve, output: Output) -> Quantized:
    return quantized.table(t.builder, curve.source, output.quantize(curve.results), output)


def _define_curve(t: Translation, name: str, value: Value, curve: Curve, results: Array) -> None:
    """A chain of functions ends as one table, since each starts again from the chain's source."""
    curve = Curve(curve.source, np.where(np.isnan(results), 0, results))
    if (output := t.wanted.get(name)) is None:
        finite = curve.results[np.isfinite(curve.results)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        scale = (high - low) / 255 or 1.0
        output = Output(scale, round(-128 - low / scale), rounding="even")
    if t.is_float:  # made-up scales must not drift apart
        output = t.output(name, 0)
    stored = _tabulate(t, curve, replace(output, name=name))
    if name not in t.wanted:
        t.rounded.add(stored.name)
    t.define(name, replace(value, stored=stored, curve=curve))


def _unary(t: Translation, op: Op) -> None:
    value, curve = _curve(t, op.input(0))
    _define_curve(t, op.outputs[0], value, curve, _UNARY[op.kind](curve.results, op))


def affine_form(t: Translation, op: Op, x: str, rank: int) -> tuple[Array, Array] | None:
    """The gains and offsets, of at least this rank, if `op` is x × gains + offsets."""
    others = [at for at, name in enumerate(op.inputs) if name != x]
    if len(others) != len(op.inputs) - 1 or not all(op.inputs[at] in t.known for at in others):
        return None
    if op.kind not in ("Add", "Sub", "Mul", "Div", "BatchNormalization"):
        return None
    operands = [np.asarray(t.constant(op, at), np.float64) for at in others]
    match op.kind, others, operands:
        case "BatchNormalization", [1, 2, 3, 4], [scale, bias, mean, variance]:
            gains = scale / np.sqrt(variance + op.attr("epsilon", 1e-5))
            form = [part.reshape(-1, *[1] * (rank - 2)) for part in (gains, bias - mean * gains)]
        case "Add", _, [term]:
            form = [np.ones(()), term]
        case "Sub", [at], [term]:
            form = [np.ones(()), -term] if at else [-np.ones(()), term]
        case "Mul", _, [factor]:
            form = [factor, np.zeros(())]
        case "Div", [1], [divisor]:
            form = [1 / divisor, np.zeros(())]
        case _:
            return None
    gains, offsets = (part.reshape((1,) * (rank - part.ndim) + part.shape) for part in form)
    return gains, offsets


def _arithmetic(t: Translation, op: Op) -> None:
    name, variables = op.outputs[0], [name for name in op.inputs if name not in t.known]
    if op.kind in _BINARY and len(op.inputs) != 2:
        raise InputError(f"{op.kind} is supported with two operands")
    if op.kind in _BINARY and _compose(t, op, variables):
        return
    if len(variables) == 2 and op.kind in ("Add", "Sum", "Sub"):
        _add(t, op)
    elif len(variables) == 2 and op.kind == "Mul":
        (a, b), order = aligned(t, [t.narrow(operand) for operand in variables])
        y = quantized.mul(t.builder, a, b, t.output(name, t.bound(a) * t.bound(b)))
        t.define(name, t.layouts.value(y, order))
    elif len(variables) == 1:
        _with_constants(t, op, variables[0])
    else:
        raise InputError(f"{op.kind} of two activations is not supported")


def _compose(t: Translation, op: Op, variables: Sequence[str]) -> bool:
    """Makes a table of the operator, if its operands are scalars or functions of one tensor."""
    values = [t.value(name) for name in variables]
    sources = {((x.curve.source if x.curve else x.stored).name, x.axes, x.shape) for x in values}
    scalars = [t.known[name].shape for name in op.inputs if name in t.known]
    if len(sources) != 1 or any(math.prod(shape) != 1 for shape in scalars):
        return False
    operands = [
        np.asarray(t.constant(op, at)).ravel() if name in t.known else _curve(t, name)[1].results
        for at, name in enumerate(op.inputs)
    ]
    value, curve = _curve(t, variables[0])
    value = replace(value, shape=np.broadcast_shapes(value.shape, *scalars))
    _define_curve(t, op.outputs[0], value, curve, _BINARY[op.kind](*operands))
    return True


def aligned(t: Translation, values: Sequence[Value]) -> tuple[list[Quantized], Sequence[int]]:
    """Operands with one rank and one order: that of the largest, or of one with channels last."""
    if len({value.element for value in values}) > 1:
        raise InputError("its operands differ in type")
    rank = max(len(value.shape) for value in values)
    values = [replace(x, shape=(1,) * (rank - len(x.shape)) + x.shape) for x in values]
    order = max(
        (t.layouts.order(x) != tuple(range(rank)), math.prod(x.shape), t.layouts.order(x))
        for x in values
    )[-1]
    return [t.layouts.arrange(value, order) for value in values], order


def _add(t: Translation, op: Op) -> None:
    name, kind = op.outputs[0], "sub" if op.kind == "Sub" else "add"
    values = [t.value(operand) for operand in op.inputs]
    if values[0].element != FLOAT:
        raise InputError(f"arithmetic on {values[0].element.name} tensors is not supported")
    for at, value in enumerate(values):
        if t.dtype(value.stored) is DType.F32:
            values[at] = t.narrow(op.inputs[at])
    (a, b), order = aligned(t, values)
    bound = t.bound(a) + t.bound(b)
    output = t.output(name, bound)
    if {t.dtype(a), t.dtype(b), output.dtype} == {DType.I8}:
        y = quantized.add(t.builder, a, b, output, kind)
    else:
        common = Output(bound / WIDE_STEPS, dtype=DType.I32, rounding="even")
        total = t.builder.add(kind, t.convert(a, common).name, t.convert(b, common).name)
        y = t.convert(Quantized(total, common.scale), output)
    t.define(name, t.layouts.value(y, order))


def _with_constants(t: Translation, op: Op, variable: str) -> None:
    """x × gains + offsets in 32 bits; for PRelu, with other gains below 0."""
    value, builder = _curve(t, variable)[0], t.builder
    rank = len(value.shape)
    if op.kind == "PRelu" and (slopes := t.constant(op, 1)) is not None:
        form = slopes.reshape((1,) * (rank - slopes.ndim) + slopes.shape), np.zeros([1] * rank)
    elif (found := affine_form(t, op, variable, rank)) is not None:
        form = found
    else:
        raise InputError(f"{op.kind} with a constant is supported only where that is a scalar")
    rank = max(rank, *(part.ndim for part in form))
    value = replace(value, shape=(1,) * (rank - len(value.shape)) + value.shape)
    order = t.layouts.order(value)
    x = t.layouts.arrange(value, order)
    bound = max(float(np.abs(form[0]).max()), op.kind == "PRelu") * t.bound(x)
    bound += float(np.abs(form[1]).max())
    if not math.isfinite(bound):
        raise InputError("its constants are not finite")
    step = bound / WIDE_STEPS or 1.0

    def constant(reals: Array) -> str:
        reals = reals.reshape((1,) * (rank - reals.ndim) + reals.shape).transpose(order)
        return builder.constant(np.rint(reals / step).astype(np.int32))

    centred, gains = widen(builder, x), constant(form[0] * x.scale)
    if op.kind == "PRelu":
        below = builder.add("greater", constant(np.zeros(())), centred)
        gains = builder.add("select", below, gains, constant(np.array(x.scale)))
    total = builder.add("add", builder.add("mul", centred, gains), constant(form[1]))
    y = t.convert(Quantized(total, step), t.output(op.outputs[0], bound))
    t.define(op.outputs[0], t.layouts.value(y, order))


TRANSLATORS: dict[str, Translator] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Cast": _cast,
    **dict.fromkeys(("Relu", "Clip"), _clip),
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys((*_BINARY, "BatchNormalization"), _arithmetic),
}
