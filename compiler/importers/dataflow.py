"""Which of a file's operators count, and an order in which they can run."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from graphlib import TopologicalSorter
from typing import TypeVar

_Operator = TypeVar("_Operator")


def needed(
    operators: Sequence[_Operator],
    outputs: Iterable[Hashable],
    reads: Callable[[_Operator], Iterable[Hashable]],
    writes: Callable[[_Operator], Iterable[Hashable]],
) -> list[_Operator]:
    """Those on which an output depends, of operators that are in a runnable order."""
    live, kept = set(outputs), []
    for operator in reversed(operators):
        if not live.isdisjoint(writes(operator)):
            live.update(reads(operator))
            kept.append(operator)
    return kept[::-1]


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
