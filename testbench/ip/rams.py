"""The RAM instances of a target, for whoever swaps them for macros."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from systolab.compiler.integers import ceil_div, ceil_power_of_two
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES, Unit
from systolab.compiler.systolic.isa.timing import fetch_depth
from systolab.compiler.target import KIB, Target

INDEX_BITS, WAITS_BITS, OPCODE_BITS = 24, 88, 4
MACROS = (  # the numbers that the sizes follow, each as `SL_` and its name
    *("SHARED_BITS", "UOP_BITS", "LINE_PLACES", "REGISTERS", "TABLE_BYTES"),
    *(f"{unit.name}_UNIT_BITS" for unit in Unit),
)


class RamGroup(NamedTuple):
    """Equal instances."""

    holds: str
    path: str  # from the top module; `*` stands for anything
    instances: int
    rows: int
    width: int
    lanes: int = 1  # parts of a row that are written alone
    single_port: bool = False

    @property
    def bits(self) -> int:
        return self.instances * self.rows * self.width


def rams(target: Target, numbers: Mapping[str, int]) -> list[RamGroup]:
    """`numbers` are the values of MACROS."""
    found = [*_buffers(target), *_units(target, numbers), *_queues(target, numbers)]
    return [group for group in found if group.instances]


def _buffers(target: Target) -> Iterator[RamGroup]:
    word = target.word_bytes
    for name, kib, bank_bytes in (
        ("scratchpad", target.scratchpad_kib, target.scratchpad_bank_bytes),
        ("weights", target.weight_kib, target.weight_kib * KIB),
        ("parameters", target.parameter_kib, target.parameter_kib * KIB),
    ):
        for rows, banks in _banks(kib * KIB // (2 * word), bank_bytes // (2 * word)):
            yield RamGroup(name, f"{name}.*.ram", 2 * banks, rows, 8 * word, word)
    width = 8 * target.cols * target.acc_bytes
    for rows, banks in _banks(target.accumulator_rows, target.accumulator_bank_rows):
        yield RamGroup("accumulators", "accumulators.*.ram", banks, rows, width)


def _banks(rows: int, bank_rows: int) -> list[tuple[int, int]]:
    """Rows, and how many banks have that many."""
    return [*Counter(min(bank_rows, rows - first) for first in range(0, rows, bank_rows)).items()]


def _units(target: Target, numbers: Mapping[str, int]) -> Iterator[RamGroup]:
    groups = range(target.depthwise_lines - 1)  # the pixels of one stage share a RAM
    stages = Counter(c + g * target.depthwise_taps for c in range(target.cols) for g in groups)
    for pixels, count in sorted(Counter(stages.values()).items()):
        width = 8 * target.act_bytes * pixels
        yield RamGroup("line buffers", "compute.array.*", count, numbers["LINE_PLACES"], width)
    kept = numbers["REGISTERS"] * max(8, ceil_power_of_two(target.declared.lane_stages))
    yield RamGroup("lanes' registers", "post.lanes.*.registers", target.lanes, kept, 32)
    tables, entries = 4 * ceil_div(target.lanes, 4), numbers["TABLE_BYTES"]
    yield RamGroup("tables", "post.lanes.*.tables.*", tables, entries, 8, single_port=True)
    yield RamGroup("steps", "post.programs.ram", 1, 64, numbers["UOP_BITS"], single_port=True)


def _queues(target: Target, numbers: Mapping[str, int]) -> Iterator[RamGroup]:
    def queue(holds: str, path: str, depth: int, width: int) -> RamGroup:
        return RamGroup(holds, f"{path}.ram", 1, max(2, ceil_power_of_two(depth)), width)

    entry = max(INSTRUCTION_BYTES, target.bus_bytes)
    depth = fetch_depth(target) * INSTRUCTION_BYTES // entry
    yield queue("fetched instructions", "fetch.buffer", depth, 8 * entry)

    banks = ceil_div(target.scratchpad_kib * KIB, target.scratchpad_bank_bytes)
    sums = ceil_div(target.accumulator_rows, target.accumulator_bank_rows)
    ports = {Unit.LOAD: banks + 1, Unit.COMPUTE: banks + sums}
    ports |= {Unit.POST: 2 * banks + sums + 1, Unit.STORE: banks}
    for unit in Unit:
        name, path = f"{unit.name.lower()} queue", f"dispatch.g_unit[{unit.value}].issue"
        depth, own = target.declared.queue_depth, numbers[f"{unit.name}_UNIT_BITS"]
        fields = INDEX_BITS + OPCODE_BITS + own - numbers["SHARED_BITS"]
        yield queue(f"{name}: waits and ports", f"{path}.fronts", depth, WAITS_BITS + ports[unit])
        yield queue(f"{name}: fields", f"{path}.backs", depth, fields)

    # Where a burst lies on chip, and its first and last lanes.
    most = KIB * max(target.scratchpad_kib, target.weight_kib, target.parameter_kib, 8)
    place = (most - 1).bit_length() + 2 * (target.bus_bytes - 1).bit_length()
    bursts, slots = target.bursts_in_flight, target.declared.fifo_latency + 2
    yield queue("reads in flight", "reader.in_flight", bursts, INDEX_BITS + 4 + place)
    yield queue("writes to read", "store.unread", bursts, 5 + place)
    yield queue("beats to send", "store.unsent", slots, 9 * target.bus_bytes + 1)
    yield queue("writes in flight", "store.unanswered", bursts, INDEX_BITS + 1)
