"""Finds when each instruction starts and ends, with one event for each start or run of bursts.

Events are taken in the order of their cycles. A cycle that is not known yet is NEVER: it hangs on
an event still to be taken, and so lies after it.

Instructions name each other by their places. The place just past the program stands for one that
was over before the run began, and the next for one that never comes.
"""

from typing import Any

import numpy as np

from systolab.compiler.errors import CheckError
from systolab.compiler.integers import ceil_div
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES, Unit
from systolab.compiler.systolic.isa.table import InstructionTable, Integers
from systolab.compiler.systolic.isa.timing import burst_bytes, fetch_depth, port_mask, usable_ports
from systolab.compiler.target import Target
from systolab.sim.cycles.bus import NEVER, Channel
from systolab.sim.cycles.dram_bus import ClockedDram, DramReads
from systolab.sim.cycles.units import (
    ComputeModel,
    DramStoreModel,
    LoadModel,
    PostModel,
    StoreModel,
    UnitModel,
)


class Schedule:
    """A whole run of a program at the address `code`. Raises CheckError if it deadlocks."""

    def __init__(self, table: InstructionTable, target: Target, code: int) -> None:
        self.table, self._target, self._code, count = table, target, code, len(table)
        self._starts, self._ends = ([NEVER] * count + [-1, NEVER] for _ in range(2))
        self._dispatched: list[int] = []  # to a queue
        self._fifo = target.declared.fifo_latency
        self.memory = memory = ClockedDram(target) if target.dram_timings else None
        shared = table, target, self._ends
        self._load, self.compute = LoadModel(*shared, memory), ComputeModel(*shared)
        self._dram_store = DramStoreModel(*shared, memory) if memory else None
        store = self._dram_store or StoreModel(*shared)
        self.units: tuple[UnitModel[Any], ...] = self._load, self.compute, PostModel(*shared), store

        self.awaited = np.empty((count, len(Unit)), np.int64)  # by unit
        for unit in self.units:
            known = np.concatenate([[count], unit.places, [count + 1]])
            self.awaited[:, unit.unit] = known.take(table.waits[:, unit.unit], mode="clip")
        self._previous = self._earlier([1] * len(Unit)).tolist()
        ports = port_mask(*table.banks.T) & table.each(lambda it: usable_ports(it, target))
        self._ports: list[int] = ports.tolist()
        self._needs = self.awaited.tolist()
        self._flying = self._earlier([it.in_flight for it in self.units]).tolist()
        self._run()
        if waiting := [unit for unit in self.units if unit.head < len(self._dispatched)]:
            waiting.sort(key=lambda unit: unit.head)
            raise CheckError("the program deadlocks: " + "; ".join(map(self._blame, waiting)))
        self.starts, self.ends = np.array([self._starts[:count], self._ends[:count]], np.int64)
        self.queued = np.array(self._dispatched, np.int64) + self._fifo
        self.cycles = int(self.ends.max(initial=-1)) + 2

    def _earlier(self, distances: list[int]) -> Integers:
        """For each instruction, its unit's that is so many before it; or after, if negative."""
        found = np.full(len(self.table), len(self.table))
        for unit, distance in zip(self.units, distances, strict=True):
            if distance > 0:
                found[unit.places[distance:]] = unit.places[:-distance]
            else:
                found[unit.places[:distance]] = unit.places[-distance:]
        return found

    def _run(self) -> None:
        load, channel, store, units = self._load, self._load.channel, self._dram_store, self.units
        starts, dispatched, ports = self._starts, self._dispatched, self._ports
        forms, following = self.table.form.tolist(), self._earlier([-1] * len(Unit)).tolist()
        # It has room in its queue once this one has started.
        leaving = self._earlier([self._target.declared.queue_depth] * len(Unit)).tolist()
        fetcher = _Fetcher(self.table, self._target, self._code)
        offered, fetch, queued, latest = fetcher.offered, fetcher.asks(dispatched), 0, -1
        first = units[0]
        while True:
            start = NEVER
            for unit in units:  # a known start moves only if another start takes its ports
                if unit.due == NEVER and unit.head < queued and unit.ready < NEVER:
                    unit.due = self._next_start(unit)
                if unit.due < start:
                    start, first = unit.due, unit
            free = channel.free
            if store:  # a read that is granted a cycle before a write arrives goes before it
                read = max(min(load.asked, fetch), free)
                if store.channel.arrival <= min(read, start, NEVER - 1):
                    store.serve(until=min(read + 1, start + 1, NEVER))
                    continue
            if load.asked < fetch > free and load.asked <= start >= free:
                if store:
                    load.serve(until=min(fetch, start + 1, store.channel.arrival))
                else:  # no start can disturb a load before a fetch
                    load.serve(until=fetch if fetch < NEVER else start + 1)
                continue
            if fetch < NEVER and fetch <= start >= free:
                fetcher.fetch(channel, max(fetch, free))
                fetch = NEVER
            elif start < NEVER:
                place = first.last = first.head
                if own := ports[place]:
                    for unit in units:
                        if unit.due < NEVER and ports[unit.head] & own:
                            unit.due = NEVER
                starts[place], first.head, first.due = start, following[place], NEVER
                first.run(place, forms[place], start)
            else:
                return
            # Instructions move to their queues one a cycle, as far as their cycles are known.
            while queued < len(offered) and (room := starts[leaving[queued]]) < NEVER:
                latest = room + 1 if room > latest else latest + 1
                if offered[queued] > latest:
                    latest = offered[queued]
                dispatched.append(latest)
                queued += 1
            if fetch == NEVER and fetcher.leaving <= queued:
                fetch = fetcher.asks(dispatched)

    def _next_start(self, unit: UnitModel[Any]) -> int:
        place, ends = unit.head, self._ends
        a, b, c, d = self._needs[place]
        met = max(ends[a], ends[b], ends[c], ends[d], self._starts[unit.last]) + 1
        if met > NEVER:
            return NEVER
        queued = self._dispatched[place] + self._fifo
        cycle = max(met + 1, queued + 1, unit.ready, ends[self._flying[place]] + 1)
        if ports := self._ports[place]:
            for other in self.units:
                holder = other.last
                while ends[holder] >= cycle and other is not unit:
                    if self._ports[holder] & ports:
                        cycle = ends[holder] + 1
                    holder = self._previous[holder]
        return cycle if cycle < NEVER else NEVER

    def _blame(self, unit: UnitModel[Any]) -> str:
        ended = [sum(self._ends[place] < NEVER for place in it.places) for it in self.units]
        unmet = (
            f"{count} of the {name.name.lower()} unit's to end, of which {can} can"
            for name, count, can in zip(Unit, self.table.waits[unit.head], ended, strict=True)
            if count > can
        )
        return (
            f"the {unit.unit.name.lower()} unit's instruction {unit.head} waits for "
            + " and for ".join(unmet)
        )


class _Fetcher:
    """Reads the program a burst at a time, once its buffer has room for one."""

    def __init__(self, table: InstructionTable, target: Target, code: int) -> None:
        self.offered: list[int] = []  # when each instruction is
        self._layers, self._code = table.layer.tolist(), code
        self._fifo, self._depth = target.declared.fifo_latency, fetch_depth(target)
        burst = min(target.declared.fetch_burst, burst_bytes(target) // INSTRUCTION_BYTES)
        self._beats = [
            ceil_div((n + 1) * INSTRUCTION_BYTES, target.bus_bytes) for n in range(burst)
        ]
        self.leaving = burst - self._depth if len(table) else NEVER  # how many make that room

    def asks(self, dispatched: list[int]) -> int:
        if self.leaving > len(dispatched):
            return NEVER
        return dispatched[self.leaving - 1] + 1 if self.leaving > 0 else 0

    def fetch(self, channel: Channel | DramReads, grant: int) -> None:
        place = len(self.offered)
        beats = self._beats[: len(self._layers) - place]
        channel.grant(grant, self._code + place * INSTRUCTION_BYTES, beats[-1], self._layers[place])
        origin = channel.last_beat - beats[-1] + 1 + self._fifo
        self.offered += [origin + beat for beat in beats]
        self.leaving = (
            self.leaving + len(beats) if place + len(beats) < len(self._layers) else NEVER
        )
