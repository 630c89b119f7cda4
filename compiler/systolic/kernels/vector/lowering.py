"""Cuts an expression into steps: clamp(scale(a op b, multiplier, shift) + zero point).

The loop IR works in 64 bits and the lanes in 32. So each number must be seen to fit, unless it is
wanted `modulo` 2^32, as the sums and products under a wrap are.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from systolab.compiler.kit import (
    Acc,
    Affine,
    Apply,
    Block,
    Const,
    DType,
    Expr,
    Function,
    Read,
    Target,
    axes_in,
    bounds,
    walk,
)
from systolab.compiler.systolic.isa import MAX_LEFT, MAX_SHIFT, Operation, Rounding
from systolab.compiler.systolic.kernels.requantization import is_constant, peel_offset
from systolab.compiler.systolic.kernels.simplify import within
from systolab.compiler.systolic.kernels.vector.forms import INT32, unwrapped
from systolab.compiler.systolic.tiles.access import MismatchError
from systolab.compiler.target import TABLE_BYTES

OPERAND_TYPES = DType.BOOL, DType.I8, DType.I16, DType.I32
_OPERATIONS = {it.name.lower(): it for it in Operation if it is not Operation.COPY}
_LINEAR, _UNKNOWN = {Affine, Const}, (Read, Acc)
_TOO_WIDE = "a value in it may not fit 32 bits"


@dataclass(frozen=True)
class Parameter:
    """A constant for each channel. Which one it is follows from its place in the step."""


@dataclass(frozen=True)
class Entries:
    """A table: the low byte of x + offset chooses an element of the constant `buffer`."""

    buffer: str
    offset: int


@dataclass(frozen=True, eq=False)
class Subterm:
    """A step whose inputs are still values. It reads one operand and two other terms at most."""

    inputs: Mapping[str, "Value"]  # of a, b, multiplier and shift, those that it has
    fields: Mapping[str, int] = field(default_factory=dict)  # the others of `Uop`
    table: Entries | None = None

    @property
    def terms(self) -> list["Subterm"]:
        return list(dict.fromkeys(it for it in self.inputs.values() if isinstance(it, Subterm)))

    @property
    def operands(self) -> list[Read]:
        return list(dict.fromkeys(it for it in self.inputs.values() if isinstance(it, Read)))


Value = int | Read | Parameter | Subterm


def is_lookup(expr: Expr) -> bool:
    return isinstance(expr, Read) and not _LINEAR.issuperset(map(type, expr.indices))


def children(expr: Expr) -> tuple[Expr, ...]:
    """The values that it is made from."""
    if isinstance(expr, Read):
        return expr.indices if is_lookup(expr) else ()
    return expr.args if isinstance(expr, Apply) else ()


def is_known(expr: Expr, function: Function) -> bool:
    """Whether the compiler can work it out."""
    return all(is_constant(it, function) for it in walk(expr) if isinstance(it, _UNKNOWN))


class TermMaker:
    """Constants along `channel` become parameters, as far as the lanes have them.

    With `once`, an operand that is used twice is read once and kept.
    """

    def __init__(
        self, function: Function, block: Block, target: Target, channel: str | None, once: bool
    ) -> None:
        self._function, self._block, self._target = function, block, target
        self._channel, self._once = channel, once
        self.parameters: dict[str, Expr] = {}  # by bias, multiplier and shift
        self._uses = Counter[Expr]()
        self._made: dict[tuple[Expr, bool], Subterm] = {}

    def result(self, expr: Expr, modulo: bool) -> Subterm:
        pending = [expr]
        while pending:
            self._uses[part := pending.pop()] += 1
            if self._uses[part] == 1:
                pending += dict.fromkeys(children(part))
        return _as_term(self._value(expr, modulo))

    def _fits(self, expr: Expr) -> bool:
        return within(bounds(expr, self._function, self._block), INT32)

    def _value(self, expr: Expr, modulo: bool = False, parameter: str | None = None) -> Value:
        if not (fits := self._fits(expr)) and not modulo:
            raise MismatchError(_TOO_WIDE)
        if isinstance(expr, Const):
            if not isinstance(expr.value, int):
                raise MismatchError("it works in floating point")
            return _low_word(expr.value)
        if parameter and fits and self._is_parameter(expr, parameter):
            return Parameter()
        plain = isinstance(expr, Read) and not is_lookup(expr)
        if isinstance(expr, Read) and plain:
            if (dtype := self._function.buffers[expr.buffer].type.dtype) not in OPERAND_TYPES:
                raise MismatchError(f"the lanes read no {dtype} values")
            if not self._once or self._uses[expr] == 1:
                return expr
        if (key := (expr, not fits)) not in self._made:
            if isinstance(expr, Read):
                self._made[key] = _as_term(expr) if plain else self._lookup(expr)
            else:
                self._made[key] = self._step(expr)
        return self._made[key]

    def _is_parameter(self, expr: Expr, name: str) -> bool:
        """The first constant along the channels that asks for that parameter gets it."""
        by_channel = axes_in(expr) == {self._channel} and is_known(expr, self._function)
        return by_channel and self.parameters.setdefault(name, expr) == expr

    def _lookup(self, read: Read) -> Subterm:
        shape = self._function.buffers[read.buffer].type.shape
        if not is_constant(read, self._function) or len(shape) > 1 or shape[0] > TABLE_BYTES:
            raise MismatchError(f"it looks values up, and not among {TABLE_BYTES} constants")
        if read.fill is not None or not self._fits(read):
            raise MismatchError("its table is padded, or has entries of over 32 bits")
        index, offset = peel_offset(read.indices[0])
        term = _as_term(self._value(index, modulo=True))
        if term.table:
            raise MismatchError("it looks values up twice")
        return replace(term, table=Entries(read.buffer, offset))

    def _is_own(self, expr: Expr) -> bool:
        """Whether a step may swallow it: nothing else needs it."""
        return self._uses[expr] <= 1

    def _step(self, expr: Expr) -> Subterm:
        """The caller wants it modulo 2^32 unless it fits."""
        whole = expr
        while (inner := unwrapped(expr)) and (expr is whole or self._is_own(expr)):
            expr = inner
        wrap, zero_point, (low, high) = not self._fits(expr), 0, INT32
        while isinstance(expr, Apply) and (expr is whole or self._is_own(expr)):
            match expr.op, *(it.value if isinstance(it, Const) else None for it in expr.args[1:]):
                case "add" | "sub" as op, int(number):
                    zero_point += number if op == "add" else -number
                case "min" | "max" | "clamp" as op, *ends if not wrap and None not in ends:
                    least, most = {"min": [-(1 << 63), *ends], "max": [*ends, 1 << 63]}.get(
                        op, ends
                    )
                    low, high = (
                        min(max(int(it or 0) + zero_point, low), high) for it in (least, most)
                    )
                case _:
                    break
            expr = expr.args[0]
        if not wrap and zero_point != _low_word(zero_point):
            raise MismatchError(_TOO_WIDE)
        fields = {"zero_point": _low_word(zero_point)}
        fields |= {"wrap": 1} if wrap else {"low": low, "high": high}
        own = expr is whole or self._is_own(expr)
        term = self._scaled(expr, wrap, whole) if own else Subterm({"a": self._value(expr, wrap)})
        return _fitted(Subterm(term.inputs, {**term.fields, **fields}))

    def _scaled(self, expr: Expr, modulo: bool, whole: Expr) -> Subterm:
        multiplier: Expr = Const(1)
        shift: Expr = Const(0)
        fields, u = {}, expr
        match expr:
            case Apply("shr", (u, shift)):
                fields["floor"] = 1
            case Apply(op, args) if op.startswith("scale_"):
                u, multiplier, shift = args
                fields["rounding"] = int(Rounding[op.removeprefix("scale_").upper()])
        double = fields.get("rounding") == Rounding.DOUBLE
        if double and bounds(shift, self._function, self._block)[1] <= 31:
            fields["rounding"], double = int(Rounding.SINGLE), False
        if double and "doubleround" not in self._target.extensions:
            raise MismatchError("double rounding needs the target's doubleround extension")
        if isinstance(u, Apply) and u.op == "mul" and (u is expr or self._is_own(u)):
            factor, other = sorted(u.args, key=self._rank)
            left = _log2(other)
            if multiplier == Const(1) and not double:
                u, multiplier = factor, other
            elif isinstance(shift, Const) and 0 <= left <= min(shift.value, MAX_LEFT):
                u, shift, fields["left"] = factor, Const(shift.value - left), left
        if isinstance(shift, Const) and not 0 <= shift.value <= MAX_SHIFT:
            raise MismatchError(f"a shift is outside 0 to {MAX_SHIFT}")
        modulo &= shift == Const(0)
        inputs = {"shift": self._value(shift, parameter="shift")}
        if u == multiplier:
            fields["square"] = 1
        else:
            inputs["multiplier"] = self._value(multiplier, modulo, "multiplier")
        term = self._operation(u, modulo, whole)
        return Subterm({**term.inputs, **inputs}, {**term.fields, **fields})

    def _rank(self, factor: Expr) -> tuple[bool, bool, int]:
        """The lower of two factors becomes u, whose last operation costs no step."""
        expr = unwrapped(factor) or factor
        free = isinstance(expr, Apply) and expr.op in _OPERATIONS and self._is_free(expr)
        return is_known(expr, self._function), not free, len(list(walk(expr)))

    def _is_free(self, expr: Expr) -> bool:
        """Whether doing it in the step that needs it saves a step."""
        if (
            isinstance(expr, Apply)
            and expr.op in ("min", "max")
            and not all(map(self._fits, expr.args))
        ):
            return False  # but the clamp of the step before may do it
        return self._is_own(expr) or not any(map(children, children(expr)))

    def _operation(self, u: Expr, modulo: bool, whole: Expr) -> Subterm:
        expr = u
        if (inner := unwrapped(u)) and self._is_own(u):
            expr, modulo = inner, True
        if not modulo and not self._fits(expr):
            raise MismatchError(_TOO_WIDE)
        if (
            isinstance(expr, Apply)
            and expr.op in _OPERATIONS
            and (u is whole or self._is_free(expr))
        ):
            modulo = expr.op in ("add", "sub", "clz")
            values = (self._value(it, modulo, "bias") for it in expr.args)
            inputs = dict(zip("ab", values, strict=False))
            return Subterm(inputs, {"operation": int(_OPERATIONS[expr.op])})
        if u is whole:
            raise MismatchError(f"the lanes have no {u.op if isinstance(u, Apply) else 'counter'}")
        return Subterm({"a": self._value(expr, modulo, "bias")})


def _low_word(number: int) -> int:
    return (number - INT32[0]) % (1 << 32) + INT32[0]


def _log2(expr: Expr) -> int:
    """Of a power of two; else -1."""
    match expr:
        case Const(int(number)) if number > 0 and not number & number - 1:
            return number.bit_length() - 1
    return -1


def _as_term(value: Value) -> Subterm:
    return value if isinstance(value, Subterm) else Subterm({"a": value})


def _fitted(term: Subterm) -> Subterm:
    """With steps before it for the operands and terms that it has no port for."""
    inputs = term.inputs
    if len(term.operands) + len(term.terms) > 2 + bool(term.operands) or len(term.operands) > 1:
        first = Subterm({it: inputs[it] for it in "ab" if it in inputs})
        if len(first.inputs) > 1 and len(first.terms + first.operands) < len(
            term.terms + term.operands
        ):
            u = _fitted(Subterm(first.inputs, {"operation": term.fields["operation"]}))
            inputs = {**{it: inputs[it] for it in inputs if it != "b"}, "a": u}
            term = Subterm(inputs, {**term.fields, "operation": int(Operation.COPY)})
    copies = {it: _as_term(it) for it in term.operands[:-1]}
    inputs = {
        name: copies[it] if isinstance(it, Read) and it in copies else it
        for name, it in inputs.items()
    }
    if len((term := Subterm(inputs, term.fields)).terms) > 2:
        raise MismatchError("one of its steps needs three results of others")
    return term
