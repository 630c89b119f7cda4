"""What the passes after fusion would make of a function, and their estimates for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from systolab.compiler.kit import Context, Loop, Target
from systolab.compiler.systolic.kernels.workload import Workload, workloads
from systolab.compiler.systolic.planning.banks import free_banks
from systolab.compiler.systolic.planning.chains.pace import bus_cycles
from systolab.compiler.systolic.planning.cost import estimate
from systolab.compiler.systolic.planning.residency import keep_on_chip
from systolab.compiler.systolic.planning.search import Finalist
from systolab.compiler.systolic.planning.tiling import best_loops
from systolab.compiler.systolic.tiles.ir import SCRATCHPAD, TileFunction
from systolab.compiler.systolic.tiles.tilings import Tilings


class Alone(NamedTuple):
    """One nest's estimate among its neighbours. In a chain, it is that of one stripe."""

    cycles: float
    bus: float  # busy cycles, at least
    instructions: float


@dataclass(frozen=True)
class ChainPlan:
    """Each part is worked out when it is first needed."""

    given: TileFunction
    context: Context
    _alone: dict[int, Alone] = field(default_factory=dict)

    @cached_property
    def placed(self) -> TileFunction:
        return keep_on_chip(self.given, self.context)

    @cached_property
    def loads(self) -> Sequence[Workload]:
        return workloads(self.placed, self.context)

    @cached_property
    def rooms(self) -> Sequence[range]:
        return free_banks(self.placed, self.loads, self.context.target)

    @cached_property
    def tiled(self) -> tuple[TileFunction, list[tuple[Finalist, ...]]]:
        return best_loops(self.placed, self.loads, self.rooms, self.context)

    def is_resident(self, tensor: str) -> bool:
        return self.placed.buffers[tensor].space == SCRATCHPAD

    def alone(self, index: int) -> Alone:
        """Its cycles are infinite if no tile fits."""
        if index not in self._alone:
            self._alone[index] = self._estimate(index)
        return self._alone[index]

    def _estimate(self, index: int) -> Alone:
        (function, finalists), workload, target = self.tiled, self.loads[index], self.context.target
        size = sum(it.access.storage for it in workload.external + workload.weights)
        nest, bus = function.body[index], float(bus_cycles(size, target))
        if workload.by_rows or nest.is_fused:
            chosen = finalists[index][0] if finalists[index] else Finalist((), bus, 0)
            return Alone(chosen.score, bus, chosen.instructions)
        cycles, instructions = _amid(workload, nest.loops, target, len(self.rooms[index]))
        return Alone(cycles, bus, instructions)

    def beside(self, nests: range) -> float:
        """The vector work that overlaps these nests' first or last, and may not overlap a chain."""
        return sum(
            min(self.alone(other).cycles, self.alone(own).cycles)
            for own, other in ((nests[0], nests[0] - 1), (nests[-1], nests[-1] + 1))
            if 0 <= other < len(self.loads) and self.loads[other].by_rows
        )


@lru_cache(maxsize=1024)
def _amid(
    workload: Workload, loops: tuple[Loop, ...], target: Target, room: int
) -> tuple[float, float]:
    """Its cycles and instructions."""
    found = estimate(replace(workload, amid=True), Tilings.of(workload.task, loops), target, room)
    cycles = float(found.cycles[0]) if np.isfinite(found.score[0]) else np.inf
    return cycles, float(found.instructions[0])
