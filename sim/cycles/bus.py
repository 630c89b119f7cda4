"""The bursts that a transfer makes, and when one direction of the bus moves them.

This is the memory of fixed latency, on which the directions do not meet.
"""

from bisect import bisect_left
from collections import deque
from functools import lru_cache
from itertools import accumulate
from operator import sub
from typing import NamedTuple

from systolab.compiler.systolic.isa import Transfer
from systolab.compiler.target import Target

NEVER = 1 << 62  # or not known yet


class Bursts(NamedTuple):
    """Burst k has `beats[k]`: those from `bounds[k]` up to `bounds[k + 1]`."""

    beats: list[int]
    bounds: list[int]
    cover: int  # the fewest beats in one burst less than may be in flight; 0 if there are fewer


def bursts_of(t: Transfer, external: int, bus_bytes: int, most: int, places: int) -> Bursts:
    """Of a transfer of this form, from that address. A burst has at most `most` beats."""
    first, lines, planes = external % (most * bus_bytes), t.lines, t.planes
    return _bursts(
        first, t.length, lines, t.external_line, planes, t.external_plane, bus_bytes, most, places
    )


@lru_cache(maxsize=1024)
def _bursts(
    first: int,
    length: int,
    lines: int,
    line: int,
    planes: int,
    plane: int,
    bus_bytes: int,
    most: int,
    places: int,
) -> Bursts:
    longest, beats, runs = most * bus_bytes, list[int](), dict[int, list[int]]()
    starts = (first + p * plane + n * line for p in range(planes) for n in range(lines))
    for start in (it % longest for it in starts):
        if start not in runs:
            whole, rest = divmod((start + length - 1) // bus_bytes, most)
            runs[start] = [most] * whole + [rest + 1]
            runs[start][0] -= start // bus_bytes
        beats += runs[start]
    bounds = list(accumulate(beats, initial=0))
    return Bursts(beats, bounds, min(map(sub, bounds[places - 1 :], bounds), default=0))


class Channel:
    """Grants one burst a cycle while it has a place for one in flight, and moves them in order.

    A burst's first beat moves `lead` cycles after its grant at the soonest. It is in flight until
    `tail` cycles after its last.
    """

    def __init__(self, target: Target, lead: int, tail: int) -> None:
        self.lead = lead
        self.tail = tail
        self.granted, self.last_beat = -1, -1 - tail
        self.free = 0  # the first cycle in which it can grant the next
        self._bus_bytes, self._places = target.bus_bytes, target.bursts_in_flight
        self._most = target.declared.burst_beats
        self._last_beats = deque([self.last_beat] * self._places, self._places)
        self._bursts, self._done = Bursts([], [0], 0), 0

    def begin(self, form: Transfer, external: int, layer: int) -> None:
        """Only a DRAM counts by layer."""
        self._bursts = bursts_of(form, external, self._bus_bytes, self._most, self._places)
        self._done = 0

    def grant(self, cycle: int, address: int, beats: int, layer: int) -> None:
        self.granted, self.last_beat = cycle, max(cycle + self.lead - 1, self.last_beat) + beats
        self._last_beats.append(self.last_beat)
        self.free = max(cycle, self._last_beats[0] + self.tail) + 1

    def serve(self, asked: int, until: int) -> bool:
        """Grants the transfer's bursts before cycle `until`; gives whether that was all."""
        (beats, bounds, cover), done, in_flight = self._bursts, self._done, self._last_beats
        lead, tail, granted, last = self.lead - 1, self.tail + 1, self.granted, self.last_beat
        # If the bursts in flight hide the latency, beats have no gaps once all of them are this
        # transfer's; and a round later, nor had those that a burst waits for.
        if (stop := done + 2 * self._places) > len(beats) or cover < lead + tail:
            stop = len(beats)
        cycle = asked if asked > self.free else self.free
        while done < stop and cycle < until:
            last = (cycle + lead if cycle + lead > last else last) + beats[done]
            granted, done = cycle, done + 1
            in_flight.append(last)
            if (cycle := in_flight[0] + tail) <= granted:
                cycle = granted + 1
        if cycle < until and done < len(beats):  # goes on in closed form
            origin = last - bounds[done]  # burst k's last beat is in cycle origin + bounds[k + 1]
            freed = bisect_left(bounds, until - origin - tail) + self._places - 1
            count = min(freed, len(beats), done + until - granted - 1)
            granted = max(granted + count - done, origin + bounds[count - self._places] + tail)
            in_flight.extend([origin + it for it in bounds[count + 1 - self._places : count + 1]])
            done, last = count, in_flight[-1]
        self.granted, self.last_beat, self._done = granted, last, done
        self.free = max(granted + 1, in_flight[0] + tail)
        return done == len(beats)
