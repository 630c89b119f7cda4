"""The vector unit's instructions, which revision 2 adds to those of `fields`."""

from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple

from systolab.compiler.systolic.isa.fields import (
    MAX_LEFT,
    Instruction,
    Load,
    Post,
    Rounding,
    Space,
    Table,
    Unit,
    address,
    bits,
    choice,
    count,
    shift_by,
)
from systolab.compiler.target import STEPS

OPERANDS = "abcd"  # of a Vector; each is the prefix of its fields
OPERAND_FIELDS = "", "_row", "_element", "_mode", "_step"
_OPERAND_FIELDS = {name: attrgetter(*(name + it for it in OPERAND_FIELDS)) for name in OPERANDS}


class Source(IntEnum):
    """Where a step takes a number from."""

    CONSTANT = 0  # a field of the step
    LAST = 1  # the result of the step before
    KEPT = 2  # the register that the step names
    OPERAND = 3  # the element that the Vector reads for this step
    CHANNEL = 4  # the channel's parameter: its bias, multiplier or shift


class Operation(IntEnum):
    COPY = 0  # of a
    ADD = 1
    SUB = 2
    MIN = 3
    MAX = 4
    CLZ = 5  # the leading zeros of a's 32 bits


class Mode(IntEnum):
    """What a Vector's operand has an element for."""

    UNUSED = 0
    CHANNELS = 1  # each channel of each row
    ROWS = 2  # each row


class Reduce(IntEnum):
    NONE = 0
    SUM = 1
    MAX = 2


class Lookup(IntEnum):
    NONE = 0
    BYTE = 1
    WIDE = 2


class VectorOperand(NamedTuple):
    """One operand's fields of a `Vector`."""

    name: str
    address: int
    row: int
    element: int
    mode: int
    step: int


def _element(of: str) -> Any:
    return bits(2, f"log2 of the bytes of {of}", legal=range(3))


@dataclass(slots=True, kw_only=True)
class Uop(Instruction):
    """A micro-operation: sets one step of the programs that `Vector` instructions run.

    A step makes u = a `operation` b, or with `square` takes u as its own multiplier too. Its result
    is clamp(scale(u, multiplier, shift) + zero_point). All these numbers are signed and have 32
    bits: u wraps to that, and the shift is the low 6 bits of its source. The sum before the clamp
    is exact. `low` is at most `high`.

    A source is 0 the step's own field; 1 the last step's result; 2 a register; 3 the element that
    the `Vector` reads for the step; or 4 the channel's bias, multiplier or shift.

    `left` serves a u that stands for u << left, with a shift that is less by as much: double
    rounding then adds 2^(30 - left), if shift + left > 31.
    """

    opcode = 9
    revision = 2
    unit = Unit.POST

    index: int = address(6, f"its place among the {STEPS} steps", legal=range(STEPS))
    operation: int = choice(
        3, "0 a, 1 a + b, 2 a - b, 3 min, 4 max, 5 a's leading zeros", Operation
    )
    a: int = choice(3, "the source of a", Source)
    b: int = choice(3, "the source of b", Source)
    constant: int = bits(32, "a or b, where the source is 0", signed=True)
    square: int = bits(1, "1 multiplies u by itself")
    multiplier_from: int = choice(3, "the multiplier's source", Source)
    multiplier: int = bits(32, "where its source is 0", 1, signed=True)
    shift_from: int = choice(3, "the shift's source", Source)
    shift: int = shift_by(6, "where its source is 0")
    rounding: int = choice(2, "0 single, 1 double, 2 ties to even", Rounding)
    floor: int = bits(1, "1 rounds down, whatever `rounding` is")
    left: int = shift_by(5, "moves the place of double rounding", MAX_LEFT)
    zero_point: int = bits(32, "added after scaling", signed=True)
    low: int = bits(32, "least result", -(1 << 31), signed=True)
    high: int = bits(32, "greatest result", (1 << 31) - 1, signed=True)
    wrap: int = bits(1, "1 wraps the result to 32 bits, and does not clamp it")
    register: int = bits(2, "the register that source 2 reads")
    keep: int = bits(1, "1 keeps the last step's result, for the steps after this one")
    keep_register: int = bits(2, "the register that keeps it")

    @property
    def sources(self) -> dict[str, int]:
        """Those that its result depends on, by field."""
        used = {"a": self.a, "shift_from": self.shift_from}
        if self.operation not in (Operation.COPY, Operation.CLZ):
            used["b"] = self.b
        return used if self.square else used | {"multiplier_from": self.multiplier_from}


@dataclass(slots=True, kw_only=True)
class Vector(Instruction):
    """Runs a program of steps for each channel k of each row r, from and to the scratchpad.

    The result is the low bytes of the last step's, at output + r·output_row + (k << element).
    With `reduce`, a row has one result, for k = 0: the sum of its channels', which wraps at 32
    bits, or their maximum. Registers hold nothing when a program starts.

    Each of the operands a to d serves one step of its own, counted from `first`. Its element is
    signed, and lies at a + r·a_row + (k << a_element); in mode 2, k is 0. The output lies exactly
    over an operand of mode 1, or apart from it; with `reduce`, and in mode 2, apart.

    With `lookup`, the low byte of one step's result, as a signed number, chooses the entry that
    takes its place: of the last `Table` or `WideTable`, which must be of that kind.

    A word has `cols` channels, or as many as the widest element of mode 1 or of an unreduced
    output lets it have. Parameters are those of `Post`, with these words as its tiles; a
    multiplier may be negative, and only a bias's low 32 bits count. `reduce` allows none.
    """

    opcode = 10
    revision = 2
    unit = Unit.POST

    rows: int = count(16, "rows")
    channels: int = count(16, "channels in a row")
    first: int = address(6, "the program's first step")
    steps: int = count(6, f"its steps; `first` + `steps` is at most {STEPS}")
    output: int = address(24, "first byte written")
    output_row: int = bits(24, "bytes from one output row to the next")
    element: int = _element("an output element")
    reduce: int = choice(2, "0 none, 1 a row's sum, 2 its maximum", Reduce)
    lookup: int = choice(2, "0 none, 1 in a `Table`, 2 in a `WideTable`", Lookup)
    lookup_step: int = bits(6, "the step whose result is looked up; below `steps`")
    parameters: int = address(24, "first byte in the parameter buffer")
    biased: int = bits(1, "1 reads a bias for each channel")
    per_channel: int = bits(1, "1 reads a multiplier and shift for each channel")
    a: int = address(24, "first byte of operand a")
    a_row: int = bits(24, "bytes from one of its rows to the next")
    a_element: int = _element("its element")
    a_mode: int = choice(2, "0 unused, 1 an element for each channel, 2 for each row", Mode)
    a_step: int = bits(6, "the step that it serves")
    b: int = address(24, "first byte of operand b")
    b_row: int = bits(24, "bytes from one of its rows to the next")
    b_element: int = _element("its element")
    b_mode: int = choice(2, "0 unused, 1 an element for each channel, 2 for each row", Mode)
    b_step: int = bits(6, "the step that it serves")
    c: int = address(24, "first byte of operand c")
    c_row: int = bits(24, "bytes from one of its rows to the next")
    c_element: int = _element("its element")
    c_mode: int = choice(2, "0 unused, 1 an element for each channel, 2 for each row", Mode)
    c_step: int = bits(6, "the step that it serves")
    d: int = address(24, "first byte of operand d")
    d_row: int = bits(24, "bytes from one of its rows to the next")
    d_element: int = _element("its element")
    d_mode: int = choice(2, "0 unused, 1 an element for each channel, 2 for each row", Mode)
    d_step: int = bits(6, "the step that it serves")

    @property
    def operands(self) -> list[VectorOperand]:
        """Those that it uses."""
        every = (VectorOperand(name, *fields(self)) for name, fields in _OPERAND_FIELDS.items())
        return [it for it in every if it.mode]

    @property
    def settings(self) -> list[type[Instruction]]:
        tables: list[list[type[Instruction]]] = [[], [Table], [WideTable], []]
        return [Uop, *tables[self.lookup]]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of its results, as [y, x, channel]."""
        return 1, self.rows, 1 if self.reduce else self.channels


@dataclass(slots=True, kw_only=True)
class Move(Instruction):
    """Copies bytes from the scratchpad to elsewhere in it, or to the weight buffer.

    Byte k of pixel (y, x) comes from source + y·source_y + x·source_x + k. As byte j of column
    tile t, it goes to destination + t·destination_tile + y·destination_y + x·destination_x + j.
    With `transpose`, `height` is 1 and it goes to destination + k·destination_x + x.

    A move to the weight buffer holds that buffer's write port, as a load to it does.
    """

    opcode = 11
    revision = 2
    unit = Unit.POST

    height: int = count(16, "rows of pixels")
    width: int = count(16, "pixels in a row")
    channels: int = count(16, "bytes in a pixel")
    source: int = address(24, "first byte read")
    source_y: int = bits(24, "bytes from row to row, in the source")
    source_x: int = bits(24, "bytes from pixel to pixel, in the source")
    destination: int = address(24, "first byte written")
    destination_tile: int = bits(24, "bytes from one column tile to the next")
    destination_y: int = bits(24, "bytes from row to row", signed=True)
    destination_x: int = bits(24, "bytes from pixel to pixel", signed=True)
    to_weights: int = bits(1, "1 writes the weight buffer; 0 the scratchpad")
    transpose: int = bits(1, "1 swaps pixels and bytes")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of its results, as [y, x, channel]."""
        if self.transpose:
            return 1, self.channels, self.width
        return self.height, self.width, self.channels


@dataclass(slots=True, kw_only=True)
class WideTable(Table):
    """Fills the look-up table with 256 entries of 4 bytes each, that of -128 first.

    It takes the place of the last `Table`, as a `Table` takes its place.
    """

    opcode = 12
    revision = 2


@dataclass(slots=True, kw_only=True)
class Relative(Post):
    """A `Post` that takes a row of sums off the others, in place of a bias: `biased` is 0.

    Each column tile has that row first, and then its outputs' rows. Where a window of padding
    alone made it, it takes off what a zero point added with weights that no compiler knew.
    """

    opcode = 13
    revision = 2


Producer = Post | Vector | Move  # the instructions that write results on chip


def writes_weights(it: Instruction) -> bool:
    """Whether it holds the weight buffer's write port."""
    if isinstance(it, Load):
        return it.space == Space.WEIGHTS
    return isinstance(it, Move) and bool(it.to_weights)
