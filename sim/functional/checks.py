"""Proves, with no data, that a program means the same however the hardware overlaps it."""

from collections.abc import Iterator, Sequence

import numpy as np

from systolab.compiler.errors import CheckError
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.systolic.isa import (
    WAIT_FIELDS,
    Instruction,
    Table,
    Transfer,
    Unit,
    Uop,
    Vector,
    WideTable,
)
from systolab.compiler.systolic.isa.limits import check_revision
from systolab.compiler.target import Target
from systolab.sim.functional.footprints import (
    AddressSpace,
    MemoryAccess,
    accesses,
    bank_field,
    on_chip_sizes,
)
from systolab.sim.functional.legality import broken_rules
from systolab.sim.functional.order import Order, waits_of
from systolab.sim.functional.vector import undefined_sources


def check(binary: Binary, target: Target) -> None:
    """Raises CheckError at the first instruction that the hardware may not run.

    That is one with an illegal field, an address out of range or in a bank that it does not name,
    a read of what nothing wrote, or a dependency that no wait covers. An instruction that is
    newer than the target is an InputError.
    """
    check_revision(binary.code, target.isa_revision)
    checker = _Checker(binary, target)
    for index, instruction in enumerate(binary.instructions):
        if fault := next(checker.faults(instruction), None):
            raise CheckError(f"{describe(binary, index)}: {fault}")
    for binding in binary.outputs:
        defined = checker.defined[AddressSpace.EXTERNAL][binding.address :][: binding.type.nbytes]
        if not defined.all():
            raise CheckError(f"no instruction stores byte {defined.argmin()} of {binding.name}")


def describe(binary: Binary, index: int) -> str:
    instruction = binary.instructions[index]
    kind = type(instruction).__name__.lower()
    return f"instruction {index} ({kind}, layer {binary.layer_name(instruction.layer)})"


class _Checker:
    def __init__(self, binary: Binary, target: Target) -> None:
        self.binary = binary
        self.target = target
        self.order = Order()
        self.seen: set[type[Instruction]] = set()
        self.steps: dict[int, Uop] = {}
        sizes = on_chip_sizes(target) | {AddressSpace.EXTERNAL: binary.memory_bytes}
        # How many lanes of each address hold a value; a byte has one.
        self.defined = {
            memory: np.zeros(size, np.uint16 if memory is AddressSpace.ACCUMULATORS else np.uint8)
            for memory, size in sizes.items()
        }
        given = [(binding.address, binding.type.nbytes) for binding in binary.inputs]
        given.append((binary.constants_address, binary.constants.type.nbytes))
        for address, size in given:
            self.defined[AddressSpace.EXTERNAL][address : address + size] = 1

    def faults(self, instruction: Instruction) -> Iterator[str]:
        """Takes the next instruction. Each test relies on those before it, so stop at a fault."""
        yield from broken_rules(instruction, self.target)
        yield from self._context(instruction)
        ended = self.order.ended_before(instruction)
        touched = []
        for access in accesses(instruction, self.target):
            yield from self._bounds(instruction, access)
            yield from self._races(instruction.unit, ended, access)
            yield from self._definition(access)
            touched.append(access)
        self.order.append(instruction.unit, ended, touched)
        if isinstance(instruction, Uop):
            self.steps[instruction.index] = instruction
        elif isinstance(instruction, Table):
            self.seen -= {Table, WideTable}
        self.seen.add(type(instruction))

    def _context(self, instruction: Instruction) -> Iterator[str]:
        for name, wait, issued in zip(
            WAIT_FIELDS, waits_of(instruction), self.order.issued, strict=True
        ):
            if wait > len(issued):
                yield f"{name} is {wait}, but only {len(issued)} of that unit's come before it"
        for kind in instruction.settings:
            if kind not in self.seen:
                name, tables = kind.__name__.lower(), self.seen & {Table, WideTable}
                if tables and issubclass(kind, Table):
                    yield f"it needs a {name} instruction, and the last table is of the other kind"
                yield f"it comes before any {name} instruction, and needs one"
        if isinstance(instruction, Vector):
            yield from undefined_sources(instruction, self.steps)
        if isinstance(instruction, Transfer):
            moved = instruction.planes * instruction.lines * instruction.length
            if moved > max(map(len, self.defined.values())):
                yield f"it moves {moved} bytes, which no memory holds"

    def _bounds(self, instruction: Instruction, access: MemoryAccess) -> Iterator[str]:
        runs, size = access.runs, len(self.defined[access.memory])
        if access.memory is AddressSpace.EXTERNAL and access.writes:
            size = self.binary.constants_address
        if runs.low < 0 or runs.high > size:
            address = runs.low if runs.low < 0 else runs.high - 1
            yield f"it {_touch(access, address)}, outside the range 0 to {size - 1}"
        if access.writes and runs.pattern.repeats:
            yield f"it writes part of {access.memory} twice"
        if banked := bank_field(access, self.target):
            name, bank_size = banked
            if missing := runs.banks(bank_size) & ~getattr(instruction, name):
                yield f"it touches bank {missing.bit_length() - 1}, which {name} does not name"

    def _races(self, unit: Unit, ended: Sequence[int], access: MemoryAccess) -> Iterator[str]:
        for other in self.order.conflicts(unit, ended, access):
            earlier = describe(self.binary, self.order.issued[other.unit][other.wait - 1])
            yield (
                f"it {_touch(access, other.address)}, which {earlier} may still be "
                f"{'writing' if other.writes else 'reading'}; "
                f"it needs {WAIT_FIELDS[other.unit]}={other.wait}"
            )

    def _definition(self, access: MemoryAccess) -> Iterator[str]:
        defined = self.defined[access.memory]
        if access.writes:
            access.runs.write(defined, access.lanes)
        elif (lanes := access.runs.read(defined)).min() < access.lanes:
            address = access.runs.addresses()[np.argmax(lanes < access.lanes)]
            yield f"it {_touch(access, address)}, which nothing has written"


def _touch(access: MemoryAccess, address: int) -> str:
    place = "row" if access.memory is AddressSpace.ACCUMULATORS else "byte"
    return f"{'writes' if access.writes else 'reads'} {place} {address} of {access.memory}"
