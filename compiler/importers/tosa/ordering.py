"""Puts operations, or groups of them, into an order in which they can run."""

import heapq
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter


def runnable_order(sources: Sequence[Iterable[int]]) -> list[int]:
    """The indices, each after its `sources` and otherwise in order; CycleError if none can be."""
    sorter = TopologicalSorter(dict(enumerate(sources)))
    sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order
