"""Finds what each instruction must wait for, so that overlapped work means what it does in turn.

Instructions come in threads. Each keeps its order and runs on one unit; a unit may have several.
"""

from collections.abc import Sequence

import numpy as np

from systolab.compiler.systolic.emission.conflicts import Touches, last_conflicts
from systolab.compiler.systolic.isa.table import Integers

Needs = Sequence[tuple[int, int]]  # (thread, the place of its instruction that must have ended)


def find_dependencies(
    touches: Touches, threads: Integers, layers: Integers, *, overlap: bool, prefetch: bool
) -> list[Needs]:
    """Leaves out what follows from the rest.

    Without `overlap`, each needs all before it. Without `prefetch`, all earlier layers.
    """
    count, places = len(threads), np.argsort(threads, kind="stable")  # by turn
    turns = np.argsort(places)
    needs = last_conflicts(touches, threads, turns)
    if not overlap or not prefetch:
        opens = np.diff(layers, prepend=-1) != 0 if overlap else True
        barriers = np.maximum.accumulate(np.arange(count) * opens)[places]
        for thread, row in enumerate(needs):
            own = np.flatnonzero(threads == thread)
            np.maximum(row, np.append(-1, turns[own])[own.searchsorted(barriers)], out=row)
    before = np.where(np.diff(threads[places], prepend=-1), -1, np.roll(needs, 1, axis=1))
    place, other = np.nonzero((needs > before).T[turns])  # only what is news to its thread
    awaited, counts = places[needs[other, turns[place]]], np.bincount(place, minlength=count)
    return _reduced(threads.tolist(), counts.tolist(), other.tolist(), awaited.tolist())


def _reduced(
    threads: list[int], counts: list[int], others: list[int], awaited: list[int]
) -> list[Needs]:
    """Each instruction has the next `counts` of the needs. Keeps those that are not met already."""
    width = max(threads) + 1
    known = [[-1] * width] * width  # for each thread: the last of each that has surely ended
    at_start: list[list[int]] = []  # that, for each instruction
    found: list[Needs] = []
    pairs, first = list(zip(others, awaited, strict=True)), 0
    for thread, count in zip(threads, counts, strict=True):
        ended = known[thread]
        if count:
            fresh = [it for it in pairs[first : first + count] if it[1] > ended[it[0]]]
            for other, place in fresh:
                if place > ended[other]:
                    ended = [a if a > b else b for a, b in zip(ended, at_start[place])]  # noqa: B905
                    ended[other] = place
            known[thread], first = ended, first + count
        found.append(fresh if count else ())
        at_start.append(ended)
    return found
