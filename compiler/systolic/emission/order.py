"""Interleaves the threads' instructions in the order in which they can start.

The device dispatches in program order into short queues. A load that could run early, such as the
next layer's weights, would otherwise sit behind compute instructions that fill their queue. And the
post-processing unit would do all of a softmax before the array's next sums, though the array could
have gone on meanwhile.
"""

from collections.abc import Sequence

from systolab.compiler.kit import Target
from systolab.compiler.systolic import isa
from systolab.compiler.systolic.emission.dependencies import Needs
from systolab.compiler.systolic.isa.averages import duration
from systolab.compiler.systolic.isa.table import InstructionTable
from systolab.compiler.systolic.isa.timing import HANDOVER

# The array's work has a thread on each unit, numbered as the unit is; the lanes' work has the next.
LANES = len(isa.Unit)
MOVED_WEIGHTS, STEPS, TABLES, CONSTANTS = range(2 * LANES, 2 * LANES + 4)
EARLY_PACE = 16  # cycles from one early instruction to the next, which leaves fetch to the others
_LATE = 1 << 80  # more, for early work that would come before the array's first
_LAST = 2 * _LATE, 0, 0


def thread_of(it: isa.Instruction, of_lanes: bool) -> int:
    """What only prepares later work has a thread of its own, and so can come early."""
    if isinstance(it, isa.Uop | isa.Table):
        return STEPS if isinstance(it, isa.Uop) else TABLES
    if isinstance(it, isa.Move) and it.to_weights:
        return MOVED_WEIGHTS
    if of_lanes and isinstance(it, isa.Load) and it.space == isa.Space.PARAMETERS:
        return CONSTANTS
    return it.unit + LANES * of_lanes


def starting_order(
    table: InstructionTable, threads: Sequence[int], needs: Sequence[Needs], target: Target
) -> tuple[list[int], list[list[int]]]:
    """Places by rough starting time, and their waits. In a tie the array's work goes first."""
    count, width = len(threads), max(threads) + 1
    durations = table.spread([duration(it, target) for it in table.forms])
    heads, following, units = [count] * (CONSTANTS + 1), [count] * count, [0] * width
    for place, unit in zip(reversed(range(count)), table.unit[::-1].tolist(), strict=True):
        thread = threads[place]
        heads[thread], following[place], units[thread] = place, heads[thread], unit
    ranks = [count * (LANES <= thread < 2 * LANES) for thread in range(width)]
    ends, numbers = [-1] * count, [0] * count  # its number among its unit's counts from 1
    free, issued = [0] * LANES, [0] * LANES
    latest = [0] * LANES  # each unit's last end
    ready: dict[int, int] = {}  # when each head could start, once all that it needs is in order
    sleepers: dict[int, list[int]] = {}  # the threads whose heads need that instruction
    order, waits = list[int](), list[list[int]]()
    now = paced = 0
    post, compute = int(isa.Unit.POST), int(isa.Unit.COMPUTE)

    def holds_up_sums(place: int, start: int) -> bool:
        """Whether an earlier post would have to wait for most of this table's filling."""
        due = ready.get(post, latest[compute])
        return heads[post] < place and start + durations[place][0] / 2 > due

    woken = [thread for thread in range(width) if heads[thread] < count]
    while True:
        for thread in woken:
            start = paced if thread == STEPS else 0
            for _, other in needs[heads[thread]]:
                if (end := ends[other]) < 0:
                    sleepers.setdefault(other, []).append(thread)
                    break
                if end > start:
                    start = end
            else:
                ready[thread] = start
        if not ready:
            return order, waits
        first = _LAST
        for thread, start in ready.items():
            place, room = heads[thread], free[units[thread]]
            if room > start:
                start = room
            if thread >= STEPS:
                if thread == TABLES and holds_up_sums(place, start):
                    continue
                if not issued[compute] and place > len(order):
                    start += _LATE
            if (choice := (start, ranks[thread] + place, thread)) < first:
                first = choice
        start, _, thread = first
        place, unit = heads[thread], units[thread]
        if start % _LATE > now:
            now = start % _LATE
        busy, latency = durations[place]
        free[unit] = now + busy
        if (end := now + busy + latency + HANDOVER) > latest[unit]:
            latest[unit] = end
        if thread == STEPS:
            paced = now + EARLY_PACE
        own = [0, 0, 0, 0]
        for other, awaited in needs[place]:
            its = units[other]  # the post unit runs one at a time, so it need not wait for itself
            if (its != post or unit != post or other == thread) and numbers[awaited] > own[its]:
                own[its] = numbers[awaited]
        ends[place] = latest[unit]
        numbers[place] = issued[unit] = issued[unit] + 1
        order.append(place)
        waits.append(own)
        del ready[thread]
        woken = sleepers.pop(place, [])
        heads[thread] = following[place]
        if following[place] < count:
            woken.append(thread)
