"""Makes a hand-written or random list of instructions safe to overlap."""

from dataclasses import replace

from systolab.compiler.systolic.isa import Instruction
from systolab.compiler.target import Target
from systolab.sim.functional.footprints import accesses, bank_field
from systolab.sim.functional.order import WAIT_FIELDS, Order


class Schedule:
    """A growing program, whose instructions get the banks and the least waits that they need."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.instructions: list[Instruction] = []
        self.order = Order()

    def append(self, instruction: Instruction) -> None:
        """Banks and waits that the instruction already names are kept."""
        instruction = replace(instruction)
        touched = list(accesses(instruction, self.target))
        ended = self.order.ended_before(instruction)
        for access in touched:
            if banked := bank_field(access, self.target):
                name, size = banked
                setattr(instruction, name, getattr(instruction, name) | access.runs.banks(size))
            for other in self.order.conflicts(instruction.unit, ended, access):
                name = WAIT_FIELDS[other.unit]
                setattr(instruction, name, max(getattr(instruction, name), other.count))
        self.order.append(instruction.unit, self.order.ended_before(instruction), touched)
        self.instructions.append(instruction)
