"""The fields and meaning of revision 1's instructions, defined once. `vector` has the others.

An instruction is 64 bytes, little-endian: the opcode in the lowest 4 bits, then its fields in the
order written here, then zeros. Running the instructions one after another gives the program's
meaning; the hardware runs its four units at once, ordered by the `wait_*` fields.

A *column tile* is `cols` consecutive channels; `n` is its width, which is less for the last.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar

INSTRUCTION_BYTES = 64
OPCODE_BITS = 4
MAX_SHIFT = 62
MAX_LEFT = 23


class Unit(IntEnum):
    """Each unit starts and ends its own instructions in program order."""

    LOAD = 0
    COMPUTE = 1
    POST = 2
    STORE = 3


WAIT_FIELDS = tuple(f"wait_{unit.name.lower()}" for unit in Unit)


class Space(IntEnum):
    """The byte-addressed on-chip buffers."""

    SCRATCHPAD = 0
    WEIGHTS = 1
    PARAMETERS = 2


class Rounding(IntEnum):
    """How `scale(v, multiplier, shift)` rounds `v × multiplier >> shift`.

    The product, with what rounding adds, is taken modulo 2^64. A shift field is at most 62.
    """

    SINGLE = 0  # adds half: (1 << shift) >> 1
    DOUBLE = 1  # adds half, and if shift > 31 also 2^30 with v's sign; needs `doubleround`
    EVEN = 2  # ties go to the even result


def bits(width: int, meaning: str, default: int = 0, **more: Any) -> Any:
    """`more` may be `signed`, the `legal` range, the `names` of its values, and its `revision`."""
    return field(default=default, metadata={"bits": width, "meaning": meaning, **more})


def address(width: int, meaning: str, **more: Any) -> Any:
    """A field that moves what an instruction touches, and changes nothing else about its work."""
    return bits(width, meaning, is_address=True, **more)


def count(width: int, meaning: str) -> Any:
    return bits(width, meaning, 1, legal=range(1, 1 << width))


def shift_by(width: int, meaning: str, most: int = MAX_SHIFT) -> Any:
    return bits(width, meaning, legal=range(most + 1))


def choice(width: int, meaning: str, names: type[IntEnum]) -> Any:
    return bits(width, meaning, legal=range(len(names)), names=tuple(names))


INSTRUCTIONS: dict[str, type["Instruction"]] = {}  # every class below that has an opcode, by name


@dataclass(slots=True, kw_only=True)
class Instruction:
    """The fields that all instructions share.

    An instruction holds the ports that it names from its start to its end, as far as they exist
    and its unit can use them. To touch a bank that it does not name is an address fault. A count
    of 0 is illegal. No instruction may write a byte twice, or give two outputs one accumulator row.
    """

    opcode: ClassVar[int]
    unit: ClassVar[Unit]
    revision: ClassVar[int]  # of the instruction set: the first that has it

    layer: int = bits(16, "the layer that it works for")
    wait_load: int = bits(22, "starts once this many of the load unit's instructions have ended")
    wait_compute: int = bits(22, "likewise for the compute unit")
    wait_post: int = bits(22, "likewise for the post-processing unit")
    wait_store: int = bits(22, "likewise for the store unit")
    read_banks: int = bits(16, "mask of the scratchpad banks whose read port it takes")
    write_banks: int = bits(16, "mask of the scratchpad banks whose write port it takes")
    acc_banks: int = bits(8, "mask of the accumulator banks that it takes")

    def __init_subclass__(cls) -> None:
        if "opcode" in vars(cls):
            INSTRUCTIONS[cls.__name__.lower()] = cls

    @property
    def settings(self) -> list[type["Instruction"]]:
        """The kinds whose latest instruction sets state that this one uses."""
        return []


@dataclass(slots=True, kw_only=True)
class Transfer(Instruction):
    """Moves `planes` × `lines` runs of `length` bytes, at any alignment on either side."""

    external: int = address(32, "first byte in external memory, counted from the base register")
    local: int = address(24, "first byte on chip")
    length: int = count(24, "bytes in a run")
    lines: int = count(16, "runs in a plane")
    planes: int = count(16, "planes")
    external_line: int = bits(32, "bytes from run to run, outside", signed=True)
    external_plane: int = bits(32, "bytes from plane to plane, outside", signed=True)
    local_line: int = bits(24, "bytes from run to run, on chip")
    local_plane: int = bits(24, "bytes from plane to plane, on chip")


@dataclass(slots=True, kw_only=True)
class Load(Transfer):
    """Copies from external memory to an on-chip buffer."""

    opcode = 1
    revision = 1
    unit = Unit.LOAD

    space: int = choice(2, "0 scratchpad, 1 weights, 2 parameters", Space)


@dataclass(slots=True, kw_only=True)
class Store(Transfer):
    """Copies from the scratchpad to external memory."""

    opcode = 2
    revision = 1
    unit = Unit.STORE


@dataclass(slots=True, kw_only=True)
class Window(Instruction):
    """Slides a window over an image in the scratchpad, for `height` × `width` outputs.

    An element has a row offset `v` and a column offset `h`, both in bytes, and both within the
    signed 24-bit range. If 0 <= v < limit_y and 0 <= h < limit_x it lies at `source + v + h`;
    otherwise it is `pad`, and nothing is read. A column tile leaves the sums of the columns
    from `n` up undefined.
    """

    unit = Unit.COMPUTE

    source: int = address(24, "the image's first byte")
    origin_y: int = bits(24, "row offset of the first window", signed=True)
    origin_x: int = bits(24, "column offset of the first window", signed=True)
    limit_y: int = bits(24, "the first row offset past the image")
    limit_x: int = bits(24, "the first column offset past the image")
    step_y: int = bits(24, "row offset from one output row to the next")
    step_x: int = bits(24, "column offset from one output column to the next")
    height: int = count(16, "output rows")
    width: int = count(16, "output columns")
    channels: int = count(16, "output channels")
    taps_y: int = count(8, "kernel rows")
    taps_x: int = count(8, "kernel columns")
    acc: int = address(16, "first accumulator row")
    pad: int = bits(16, "the value outside the image; it fits the element", signed=True)
    element: int = bits(2, "log2 of an element's bytes; all offsets are multiples of them")
    accumulate: int = bits(1, "1 combines with what the accumulators hold; 0 replaces it")


@dataclass(slots=True, kw_only=True)
class Conv(Window):
    """Multiplies windows by weights on the array.

    For each column tile t, tap (r, s), and fold of up to `rows` of the tap's `run` elements, it
    loads the fold's weights and streams every output (y, x). Element i of the run has
    v = origin_y + y·step_y + r·tap_y and h = origin_x + x·step_x + s·tap_x + (i << element).
    The sums go to row acc + (t·height + y)·width + x. Two-byte elements need `int16`.

    Weights are read in sequence from `weights`: for each fold, one line of `n` bytes for each
    element, the fold's last element first. With `packed` (which needs `int4`), a run's folds go
    in pairs: a pair has the first fold's lines alone, whose low nibbles are the first fold's
    weights and whose high nibbles are the second's, for the same array row.
    """

    opcode = 3
    revision = 1

    tap_y: int = bits(24, "row offset from one kernel row to the next")
    tap_x: int = bits(24, "column offset from one kernel column to the next")
    run: int = count(16, "consecutive elements in a tap")
    weights: int = address(24, "first byte in the weight buffer")
    weight_zp: int = bits(8, "taken off every weight; 0 with `packed`", signed=True)
    packed: int = bits(1, "1 for 4-bit weights")


@dataclass(slots=True, kw_only=True)
class Depthwise(Window):
    """One pass of a depthwise filter: each column filters its own channel.

    Its windows cover (height + taps_y - 1) × (width + taps_x - 1) pixels. Those in its borders are
    `pad`, and for each column tile it streams the others once. Tap (r, s) of output (y, x) and
    channel k has v = origin_y + (y + r - border_top)·step_y and
    h = origin_x + (x + s - border_left)·step_x + (k << element). The sums of tile t go to row
    acc + t·acc_tile + y·acc_y + x·acc_x.

    taps_y is at most the target's `depthwise_lines` and taps_x at most its `depthwise_taps`; each
    is more than the borders in its direction. If taps_y > 1, a streamed row is at most
    `LINE_PIXELS` long. Weights are read in sequence: for each tile and kernel row,
    `depthwise_taps` lines of `n` bytes, the last tap first. The lines of the taps from taps_x up
    must hold `weight_zp`.
    """

    opcode = 4
    revision = 1

    acc_tile: int = bits(16, "accumulator rows from one column tile to the next")
    acc_y: int = bits(16, "accumulator rows from one output row to the next")
    acc_x: int = bits(16, "accumulator rows from one output column to the next", 1)
    weights: int = address(24, "first byte in the weight buffer")
    weight_zp: int = bits(8, "taken off every weight", signed=True)
    border_top: int = bits(3, "first rows that are padding", revision=2)
    border_left: int = bits(1, "1 if the first column is padding", revision=2)
    border_right: int = bits(1, "1 if the last column is padding", revision=2)

    @property
    def streamed(self) -> tuple[int, int]:
        """The rows and columns of pixels that are not in its borders."""
        across = self.width + self.taps_x - 1 - self.border_left - self.border_right
        return self.height + self.taps_y - 1 - self.border_top, across


@dataclass(slots=True, kw_only=True)
class Pool(Window):
    """Sums windows, or takes their maximum, channel by channel and past the array.

    Offsets and accumulator rows are those of `Conv`, with the channel k in place of i. With one
    tap it copies the scratchpad to the accumulators. Elements may be raw sums: of 4 bytes, or
    with `int16` of 8.
    """

    opcode = 5
    revision = 1

    tap_y: int = bits(24, "row offset from one kernel row to the next")
    tap_x: int = bits(24, "column offset from one kernel column to the next")
    maximum: int = bits(1, "1 takes the maximum; 0 the sum")


@dataclass(slots=True, kw_only=True)
class Post(Instruction):
    """Turns sums into activations in the scratchpad.

    For each column tile t and output (y, x) it reads row acc + (t·height + y)·width + x. A lane
    makes q = clamp(scale(sum + bias) + zero_point); sum + bias wraps at the accumulator's width.
    With `add`, q then joins the residual byte as the last `Mix` says. With `lookup`, the result
    then goes through the last `Table`. Channel k is written to
    output + y·output_y + x·output_x + (k << element).

    Elements of 1 or 2 bytes are clamped to `low` and `high`; those of 4 saturate; those of 8
    wrap at the accumulator's width. 2 and 8 need `int16`; `add` and `lookup` need 1. `low` is at
    most `high`. The output lies exactly over the residual, or apart from it.

    Parameters are read in sequence, for each tile as planes of `n` bytes, lowest byte first: with
    `biased`, `acc_bytes` planes of bias; then with `per_channel`, 4 of multiplier and 1 of shift.
    """

    opcode = 6
    revision = 1
    unit = Unit.POST

    acc: int = address(16, "first accumulator row")
    height: int = count(16, "output rows")
    width: int = count(16, "output columns")
    channels: int = count(16, "output channels")
    output: int = address(24, "first byte written")
    output_y: int = bits(24, "bytes from one output row to the next")
    output_x: int = bits(24, "bytes from one output column to the next")
    residual: int = address(24, "first byte of the residual")
    residual_y: int = bits(24, "bytes from one residual row to the next")
    residual_x: int = bits(24, "bytes from one residual column to the next")
    parameters: int = address(24, "first byte in the parameter buffer")
    multiplier: int = bits(31, "for all channels, unless `per_channel`", 1)
    shift: int = shift_by(6, "for all channels, unless `per_channel`")
    rounding: int = choice(2, "0 single, 1 double, 2 ties to even", Rounding)
    zero_point: int = bits(8, "added after scaling", signed=True)
    low: int = bits(16, "least result; it fits the element", -128, signed=True)
    high: int = bits(16, "greatest result; it fits the element", 127, signed=True)
    element: int = bits(2, "log2 of an output element's bytes")
    biased: int = bits(1, "1 reads a bias for each channel")
    per_channel: int = bits(1, "1 reads a multiplier and shift for each channel")
    add: int = bits(1, "1 adds the residual")
    lookup: int = bits(1, "1 applies the table")

    @property
    def settings(self) -> list[type[Instruction]]:
        return [kind for kind, used in ((Mix, self.add), (Table, self.lookup)) if used]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of its results, as [y, x, channel]."""
        return self.height, self.width, self.channels


@dataclass(slots=True, kw_only=True)
class Mix(Instruction):
    """Sets how later `Post` instructions add a residual b to their own result a.

    Each operand becomes scale((x - zero_point) << left), wrapped to 32 bits, as is their sum.
    The result is clamp(scale(sum) + zero_point). `left` is at most 23.
    """

    opcode = 7
    revision = 1
    unit = Unit.POST

    a_zero_point: int = bits(8, "taken off a", signed=True)
    a_left: int = shift_by(5, "left shift of a", MAX_LEFT)
    a_multiplier: int = bits(31, "multiplier of a", 1)
    a_shift: int = shift_by(6, "right shift of a")
    a_rounding: int = choice(2, "rounding of a", Rounding)
    b_zero_point: int = bits(8, "taken off b", signed=True)
    b_left: int = shift_by(5, "left shift of b", MAX_LEFT)
    b_multiplier: int = bits(31, "multiplier of b", 1)
    b_shift: int = shift_by(6, "right shift of b")
    b_rounding: int = choice(2, "rounding of b", Rounding)
    multiplier: int = bits(31, "multiplier of the sum", 1)
    shift: int = shift_by(6, "right shift of the sum")
    rounding: int = choice(2, "rounding of the sum", Rounding)
    zero_point: int = bits(8, "added to the scaled sum", signed=True)
    low: int = bits(8, "least result", -128, signed=True)
    high: int = bits(8, "greatest result", 127, signed=True)


@dataclass(slots=True, kw_only=True)
class Table(Instruction):
    """Fills the look-up table from the parameter buffer: 256 results, that of -128 first."""

    opcode = 8
    revision = 1
    unit = Unit.POST

    parameters: int = address(24, "first byte in the parameter buffer")
