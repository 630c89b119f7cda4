"""The two directions of the bus in front of a DRAM, which takes their bursts as they arrive."""

from collections import defaultdict, deque
from functools import lru_cache
from typing import NamedTuple

from systolab.compiler.systolic.isa import Transfer
from systolab.compiler.target import Target
from systolab.sim.cycles.bus import NEVER
from systolab.sim.cycles.dram import COLUMNS, Controller
from systolab.sim.timing import DRAM_EVENTS

ADDRESS_MASK = (1 << 32) - 1
Bursts = list[tuple[int, int]]  # each one's offset, and its beats


class ClockedDram:
    """A DRAM behind the interconnect, in the accelerator's cycles."""

    def __init__(self, target: Target) -> None:
        assert target.dram_timings
        self._controller = Controller(target.dram_timings)
        self._khz, self._own_khz = target.dram_timings.khz, target.clock_khz
        self._bus_bytes, self._latency = target.bus_bytes, target.mem_latency
        self._counts = defaultdict[int, list[int]](lambda: [0] * len(DRAM_EVENTS))

    def answer(self, cycle: int, address: int, beats: int, writes: bool, layer: int) -> int:
        """The first cycle in which a read's first beat, or a write's response, can be back."""
        clock = self._controller.serve(
            -(-cycle * self._khz // self._own_khz),
            address & ADDRESS_MASK,
            beats * self._bus_bytes,
            writes,
            self._counts[layer],
        )
        return self._latency - (-clock * self._own_khz // self._khz)

    def events(self, layer: int) -> dict[str, int]:
        counts = list(self._counts[layer])
        counts[COLUMNS] *= self._controller.dram.column_bytes
        return dict(zip(DRAM_EVENTS, counts, strict=True))


def _bursts_of(t: Transfer, external: int, bus_bytes: int, most: int) -> tuple[int, Bursts]:
    """The address that their offsets count from, and the bursts of up to `most` beats."""
    first = external % (most * bus_bytes)
    lines, planes = (t.lines, t.external_line), (t.planes, t.external_plane)
    return external - first, _bursts(first, t.length, lines, planes, bus_bytes, most)


@lru_cache(maxsize=1024)
def _bursts(
    first: int,
    length: int,
    lines: tuple[int, int],
    planes: tuple[int, int],
    bus_bytes: int,
    most: int,
) -> Bursts:
    found = []
    for plane in range(planes[0]):
        for line in range(lines[0]):
            start = first + plane * planes[1] + line * lines[1]
            beat, stop = start // bus_bytes, (start + length - 1) // bus_bytes + 1
            while beat < stop:
                beats = min(stop - beat, most - beat % most)
                found.append((beat * bus_bytes, beats))
                beat += beats
    return found


class _Channel:
    """Grants one burst a cycle while it has a place for one in flight."""

    def __init__(self, memory: ClockedDram, target: Target) -> None:
        self._memory, self._bus_bytes = memory, target.bus_bytes
        self._most, self._fifo = target.declared.burst_beats, target.declared.fifo_latency
        self._places = deque([0] * target.bursts_in_flight)  # from when each is free
        self._bursts: Bursts = []
        self._origin = self._done = self._layer = 0
        self.granted = self.last_beat = -1

    def begin(self, form: Transfer, external: int, layer: int) -> None:
        self._origin, self._bursts = _bursts_of(form, external, self._bus_bytes, self._most)
        self._done, self._layer = 0, layer


class DramReads(_Channel):
    """A burst arrives with its address, and comes back whole once the DRAM has read it."""

    free = 0  # the first cycle in which it can grant the next

    def grant(self, cycle: int, address: int, beats: int, layer: int) -> None:
        first = self._memory.answer(cycle + 1, address, beats, False, layer)
        if first < cycle + self._fifo:  # it waits for its tag
            first = cycle + self._fifo
        self.granted, self.last_beat = cycle, max(first - 1, self.last_beat) + beats
        self._places.popleft()
        self._places.append(self.last_beat + 1)
        self.free = max(cycle + 1, self._places[0])

    def serve(self, asked: int, until: int) -> bool:
        """Grants the transfer's bursts before cycle `until`; gives whether that was all."""
        while (cycle := max(asked, self.free)) < until:
            offset, beats = self._bursts[self._done]
            self.grant(cycle, self._origin + offset, beats, self._layer)
            self._done += 1
            if self._done == len(self._bursts):
                return True
        return False


class _Write(NamedTuple):
    arrival: int
    address: int
    beats: int
    layer: int
    is_last: bool  # of its transfer


class DramWrites(_Channel):
    """A burst arrives with its last beat. Until then, reads can still go before it."""

    def __init__(self, memory: ClockedDram, target: Target) -> None:
        super().__init__(memory, target)
        self._coming = deque[_Write]()
        self._response = -1
        self.arrival = NEVER  # of the next burst

    def send(self, asked: int) -> bool:
        """Grants as many bursts as are known to have a place; gives whether that was all."""
        while self._places and self._done < len(self._bursts):
            offset, beats = self._bursts[self._done]
            self.granted = max(asked, self.granted + 1, self._places[0])
            self.last_beat = max(self.granted + self._fifo - 1, self.last_beat) + beats
            self._places.popleft()
            self._done += 1
            arrival, is_last = self.last_beat + 1 + self._fifo, self._done == len(self._bursts)
            self._coming.append(_Write(arrival, self._origin + offset, beats, self._layer, is_last))
            self.arrival = self._coming[0].arrival
        return self._done == len(self._bursts)

    def arrive(self) -> int | None:
        """Hands the next burst to the DRAM. Gives its response's cycle if that ends a transfer."""
        arrival, address, beats, layer, is_last = self._coming.popleft()
        answer = self._memory.answer(arrival, address, beats, True, layer)
        self._response = max(answer, self._response + 1)
        self._places.append(self._response + 1)
        self.arrival = self._coming[0].arrival if self._coming else NEVER
        return self._response if is_last else None
