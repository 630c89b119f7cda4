"""The cycle model: a program's exact timing on a target, from its instructions alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from systolab.compiler.errors import CheckError
from systolab.compiler.systolic.isa import (
    Conv,
    Instruction,
    Load,
    Move,
    Post,
    Space,
    Transfer,
    Vector,
    Window,
)
from systolab.compiler.systolic.isa.encoding import encode
from systolab.compiler.systolic.isa.table import InstructionTable
from systolab.compiler.target import ISA_REVISION, Target
from systolab.sim.cycles.causes import counters_at
from systolab.sim.cycles.events import events_by_layer
from systolab.sim.cycles.schedule import Schedule
from systolab.sim.timing import DRAM_EVENTS, EVENTS, Timing, split_by_layer

__all__ = ["count_cycles", "describes"]

MAX_TRANSFER_BYTES = 1 << 24  # twice the largest buffer


def describes(revision: int) -> bool:
    """Whether hardware of this revision has the timing that is modelled here."""
    return revision >= ISA_REVISION


def count_cycles(
    program: InstructionTable | Sequence[Instruction], target: Target, *, code_address: int = 0
) -> Timing:
    """Raises CheckError if the program deadlocks, or has an instruction with no timing.

    Instructions are encoded first, so InputError names a field that does not fit. Where the code
    lies matters to a DRAM.
    """
    table = program if isinstance(program, InstructionTable) else InstructionTable(encode(program))
    for number, form in enumerate(table.forms):
        if reason := _untimed(form):
            raise CheckError(f"instruction {np.argmax(table.form == number)}: {reason}")
    schedule = Schedule(table, target, code_address)
    counters = partial(counters_at, schedule)
    layers = split_by_layer(
        table.layer, schedule.ends, schedule.cycles, counters, target.multipliers
    )
    events = events_by_layer(table, target)
    if schedule.memory:
        events = {layer: it | schedule.memory.events(layer) for layer, it in events.items()}
    names = [*EVENTS, *DRAM_EVENTS] if schedule.memory else EVENTS
    return Timing(
        cycles=schedule.cycles,
        starts=schedule.starts,
        ends=schedule.ends,
        layers=tuple(replace(layer, events=events[layer.layer]) for layer in layers),
        events={name: sum(counts[name] for counts in events.values()) for name in names},
    )


def _untimed(i: Instruction) -> str | None:
    size = 1
    if isinstance(i, Transfer):
        size = i.planes * i.lines * i.length
        if size > MAX_TRANSFER_BYTES:
            return f"it moves {size} bytes, which no buffer holds"
        if isinstance(i, Load) and i.space > Space.PARAMETERS:
            return f"there is no space {i.space}"
    elif isinstance(i, Window):
        size = i.height * i.width * i.channels * i.taps_y * i.taps_x
        size *= i.run if isinstance(i, Conv) else 1
    elif isinstance(i, Post | Move):
        size = i.height * i.width * i.channels
    elif isinstance(i, Vector):
        size = i.rows * i.channels * i.steps
        if max(i.element, *(it.element for it in i.operands), 0) > 2:
            return "a vector has no elements of 8 bytes"
    return None if size else "one of its counts is 0"
