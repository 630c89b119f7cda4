"""The four units: when each can take its next instruction, and when that one ends."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Generic, TypeVar

import numpy as np

from systolab.compiler.systolic.isa import Instruction, Load, Pool, Transfer, Unit, Window
from systolab.compiler.systolic.isa.encoding import field_named
from systolab.compiler.systolic.isa.table import InstructionTable
from systolab.compiler.systolic.isa.timing import (
    HANDOVER,
    Streaming,
    array_latency,
    pool_latency,
    post_cycles,
    read_latency,
    stream_of,
    transfers_in_flight,
    write_latency,
)
from systolab.compiler.target import Target
from systolab.sim.cycles.bus import NEVER, Channel
from systolab.sim.cycles.dram_bus import ClockedDram, DramReads, DramWrites

Job = TypeVar("Job")


class UnitModel(ABC, Generic[Job]):
    """It writes its instructions' ends into `ends`, by their places in the program."""

    unit: Unit

    def __init__(self, table: InstructionTable, target: Target, ends: list[int]) -> None:
        self.target, self.ends = target, ends
        self.places = np.flatnonzero(table.unit == self.unit)
        self.jobs = {n: self.job(it) for n, it in enumerate(table.forms) if it.unit is self.unit}
        self.ready = 0  # the first cycle in which the unit can take the next
        self.due = NEVER  # when its head starts
        # The places of its next instruction to start, and of its last; else the program's length.
        self.head, self.last = (
            int(self.places[0]) if len(self.places) else len(table),
            len(table),
        )

    @property
    def in_flight(self) -> int:
        """At most."""
        return self.target.declared.jobs_in_flight

    @abstractmethod
    def job(self, form: Instruction) -> Job:
        """What `run` needs to know of a form; `jobs` has it by the form's number."""

    @abstractmethod
    def run(self, place: int, form: int, cycle: int) -> None:
        """Sets `ready`, and the end if that is known."""


class _Mover(UnitModel[Transfer]):
    def __init__(self, table: InstructionTable, target: Target, ends: list[int]) -> None:
        super().__init__(table, target, ends)
        field = field_named(Load, "external")
        addresses = table.bits(self.places, field.position, field.mask)
        self._addresses = iter(addresses.tolist())
        self._layers = iter(table.layer[self.places].tolist())

    @property
    def in_flight(self) -> int:
        return transfers_in_flight(self.target)

    def job(self, form: Instruction) -> Transfer:
        assert isinstance(form, Transfer)
        return form


class LoadModel(_Mover):
    """It shares its channel with fetch, so a load is served a stretch at a time."""

    unit = Unit.LOAD

    def __init__(
        self, table: InstructionTable, target: Target, ends: list[int], memory: ClockedDram | None
    ) -> None:
        super().__init__(table, target, ends)
        self.channel = (
            DramReads(memory, target) if memory else Channel(target, read_latency(target), tail=0)
        )
        self.asked = NEVER

    def run(self, place: int, form: int, cycle: int) -> None:
        self.channel.begin(self.jobs[form], next(self._addresses), next(self._layers))
        self.asked, self.ready = cycle + 1, NEVER

    def serve(self, until: int) -> None:
        if self.channel.serve(self.asked, until):
            self.asked, self.ready = NEVER, self.channel.granted + 1
            self.ends[self.last] = self.channel.last_beat + 1


class StoreModel(_Mover):
    """Its channel's beats are the reads of the scratchpad, which come before those on the bus."""

    unit = Unit.STORE

    def __init__(self, table: InstructionTable, target: Target, ends: list[int]) -> None:
        super().__init__(table, target, ends)
        self._channel = Channel(
            target, lead=target.declared.fifo_latency, tail=write_latency(target)
        )

    def run(self, place: int, form: int, cycle: int) -> None:
        channel = self._channel
        channel.begin(self.jobs[form], next(self._addresses), next(self._layers))
        channel.serve(cycle + 1, NEVER)
        self.ready = channel.granted + 1
        self.ends[place] = channel.last_beat + channel.tail + 1


class DramStoreModel(_Mover):
    """Its bursts share the DRAM with the reads, so each one's arrival there is an event."""

    unit = Unit.STORE

    def __init__(
        self, table: InstructionTable, target: Target, ends: list[int], memory: ClockedDram
    ) -> None:
        super().__init__(table, target, ends)
        self.channel = DramWrites(memory, target)
        self._unanswered, self._asked = deque[int](), 0

    def run(self, place: int, form: int, cycle: int) -> None:
        self.channel.begin(self.jobs[form], next(self._addresses), next(self._layers))
        self._unanswered.append(place)
        self._asked = cycle + 1
        self.ready = self.channel.granted + 1 if self.channel.send(self._asked) else NEVER

    def serve(self, until: int) -> None:
        """Takes the arrivals before cycle `until`, up to one that may let an instruction start."""
        channel, news = self.channel, False
        while not news and channel.arrival < until:
            if (response := channel.arrive()) is not None:
                self.ends[self._unanswered.popleft()] = response + 1
                news = True
            if self.ready == NEVER and channel.send(self._asked):
                self.ready, news = channel.granted + 1, True


class ComputeModel(UnitModel[tuple[Streaming, bool]]):
    unit = Unit.COMPUTE

    def __init__(self, table: InstructionTable, target: Target, ends: list[int]) -> None:
        super().__init__(table, target, ends)
        self.takes: list[int] = []  # the streamer works on each job from the cycle after
        self._array_latency, self._pool_latency = array_latency(target), pool_latency(target)
        self._last_request = 0
        self._drained = 0

    def job(self, form: Instruction) -> tuple[Streaming, bool]:
        assert isinstance(form, Window)
        return stream_of(form, self.target), isinstance(form, Pool)

    def run(self, place: int, form: int, cycle: int) -> None:
        (first_reads, until_last, last_cycles, _, _), pool = self.jobs[form]
        taken = max(cycle + 1, self._drained) if pool else cycle + first_reads
        if taken < self._last_request:
            taken = self._last_request
        self.takes.append(taken)
        self.ready = taken + until_last + 1
        self._last_request = taken + until_last + last_cycles
        self.ends[place] = self._last_request + (
            self._pool_latency if pool else self._array_latency
        )
        if not pool:
            self._drained = self.ends[place] + 1


class PostModel(UnitModel[int]):
    unit = Unit.POST

    def job(self, form: Instruction) -> int:
        return post_cycles(form, self.target)

    def run(self, place: int, form: int, cycle: int) -> None:
        cycle += self.jobs[form]
        self.ends[place] = cycle + 1
        self.ready = cycle + HANDOVER
