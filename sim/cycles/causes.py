"""The hardware's cycle counters at any cycle of a run, from the spans in which each cause holds."""

import numpy as np

from systolab.compiler.systolic.isa import Move, Unit, Uop, Vector, WideTable, Window
from systolab.compiler.systolic.isa.table import Integers
from systolab.compiler.systolic.isa.timing import StreamerWork
from systolab.sim.cycles.schedule import Schedule
from systolab.sim.cycles.streamer import work_within

_VECTOR_WORK = Uop | Vector | Move | WideTable


class _Cover:
    """The cycles that lie in any of some spans: columns of a first cycle and a stop."""

    def __init__(self, *spans: Integers) -> None:
        bounds = np.concatenate([np.zeros((2, 1), np.int64), *spans], axis=1)
        firsts, stops = bounds[:, np.argsort(bounds[0], kind="stable")]
        reach = np.maximum.accumulate(np.maximum(firsts, stops))
        opens = np.append(True, firsts[1:] > reach[:-1])
        self.bounds: Integers = np.array([firsts[opens], reach[np.append(opens[1:], True)]])
        self._totals = np.cumsum(self.bounds[1] - self.bounds[0])

    def before(self, cycles: Integers) -> Integers:
        span = self.bounds[0].searchsorted(cycles, "right") - 1
        return np.asarray(self._totals[span] - np.maximum(self.bounds[1, span] - cycles, 0))


def counters_at(schedule: Schedule, cycles: Integers) -> Integers:
    """For each of these cycles: `cycles`, each of STATES, and `macs`, over those before it."""
    table, own = schedule.table, schedule.compute.places
    numbers = np.zeros((len(table.forms), 2 + len(StreamerWork._fields)), np.int64)
    for form, (it, _) in schedule.compute.jobs.items():
        numbers[form] = it.first_reads, it.until_last + it.last_cycles, *it.work
    numbers, firsts = numbers[table.form[own]], np.array(schedule.compute.takes, np.int64) + 1
    streamed = np.array([firsts, firsts + numbers[:, 1]])
    streaming, filling, pooling, macs = _work(schedule, streamed, numbers[:, 2:], cycles).T

    busy = np.array([schedule.starts, schedule.ends]) + 1
    # Where the streamer rests within an instruction, weights load.
    cover = _Cover(streamed, np.array([busy[0, own], busy[0, own] + numbers[:, 0]]))
    covered = [cover.before(cycles)]
    for spans in (
        _starved(schedule),
        busy[:, own],
        busy[:, table.each(lambda it: isinstance(it, _VECTOR_WORK)) > 0],
        busy[:, table.unit == Unit.POST],
        busy[:, (table.unit == Unit.LOAD) | (table.unit == Unit.STORE)],
    ):  # each with those of higher priority
        cover = _Cover(spans, cover.bounds)
        covered.append(cover.before(cycles))
    working, starved, computing, vector, posting, moving = covered
    counters = (
        cycles,
        streaming,
        filling + computing - starved,
        working - streaming - filling - pooling,
        starved - working + moving - posting,
        pooling + posting - vector,
        cycles - moving,
        vector - computing,
        macs,
    )
    return np.array(counters).T


def _work(schedule: Schedule, streamed: Integers, works: Integers, cycles: Integers) -> Integers:
    """What the streamer has done before each of these cycles."""
    compute, table = schedule.compute, schedule.table
    jobs = streamed[1].searchsorted(cycles, "right")
    found: Integers = np.cumsum(np.insert(works, 0, 0, axis=0), axis=0)[jobs]
    for row, (job, cycle) in enumerate(zip(jobs.tolist(), cycles.tolist(), strict=True)):
        if job < len(works) and cycle > (first := int(streamed[0, job])):
            window = table.forms[table.form[compute.places[job]]]
            assert isinstance(window, Window)
            found[row] += work_within(window, compute.target, cycle - first)
    return found


def _starved(schedule: Schedule) -> Integers:
    """While the head of the compute unit's queue waits for a load."""
    own = schedule.compute.places
    at_head = np.maximum(schedule.queued[own], np.append(-1, schedule.starts[own])[:-1] + 1)
    loaded = np.append(schedule.ends, -1)[schedule.awaited[own, Unit.LOAD]]
    return np.array([at_head, loaded + 1])
