"""A kernel is one object: it matches a block, limits and prices its tiles, and emits them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolab.compiler.kit import Block, Function, Refusal, Target
from systolab.compiler.systolic.emission.tile import Tile
from systolab.compiler.systolic.isa import MAX_COUNT, MAX_TAPS, Unit
from systolab.compiler.systolic.tiles.access import MismatchError, OtherKindError
from systolab.compiler.systolic.tiles.builder import NestBuilder
from systolab.compiler.systolic.tiles.ir import ACCUMULATORS, NO_AXIS, SCRATCHPAD
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.systolic.tiles.tilings import Numbers, Tilings


class Limit(NamedTuple):
    """A sentence that is both the rule and its refusal, and the tilings that keep to it."""

    rule: str
    holds: NDArray[np.bool_]


class Work(NamedTuple):
    """What a kernel asks of its unit over all tiles, for each tiling."""

    cycles: Numbers
    instructions: Numbers
    constant_bytes: Numbers  # of one tile's weights or parameters
    drain: int  # cycles from an instruction's last busy one to its end


class Grain(NamedTuple):
    """The steps in which the search cuts a kernel's tiles."""

    depth: int  # of the reduction over channels
    groups: int = 1  # the most in a tile
    taps: tuple[int, int] = (1, 1)  # that one instruction covers in the time of one
    spare: int = 0  # accumulator rows of a column tile that are no pixel's


class Matched(ABC):
    """What a kernel found in a block. Fusion tries many, so making one must be cheap."""

    @abstractmethod
    def build(self, nest: NestBuilder) -> None:
        """Adds the block's statements, with no loops."""


@dataclass(frozen=True)
class Primitive(ABC):
    """What a `Compute` names. Equal primitives must cost the same."""

    name: str
    unit: ClassVar[Unit] = Unit.COMPUTE
    spaces: ClassVar[Mapping[str, str]] = {"input": SCRATCHPAD, "output": ACCUMULATORS}  # by role
    optional: ClassVar[frozenset[str]] = frozenset()  # roles
    costed: ClassVar[tuple[str, ...]] = ()  # the attributes that its task must have

    def limits(self, task: Task, tilings: Tilings, target: Target) -> Iterable[Limit]:
        """Those of the instructions' fields; the planner sees to the buffers' sizes."""
        geometry, tile = task.geometry, tilings.tile
        yield from (Limit(f"the step of {it} must be 1", tile[it] == 1) for it in geometry.outer)
        counted = geometry.y, geometry.x, geometry.channel, geometry.depth
        for axes, most in ((counted, MAX_COUNT), ((geometry.tap_y, geometry.tap_x), MAX_TAPS)):
            for axis in (axis for axis in axes if axis != NO_AXIS):
                yield Limit(f"the step of {axis} must be at most {most}", tile[axis] <= most)

    def grain(self, task: Task, target: Target) -> Grain:
        return Grain(target.rows)

    @abstractmethod
    def work(self, task: Task, tilings: Tilings, target: Target) -> Work: ...

    @abstractmethod
    def lower(self, tile: Tile) -> None:
        """Emits a tile's instructions to `tile.stream`."""


@dataclass(frozen=True)
class Kernel(Primitive):
    """A primitive that blocks are matched to; `Backend.add_micro_kernel` takes it."""

    summary: str = ""
    priority: int = 0

    def match(self, block: Block, function: Function, target: Target) -> Matched | Refusal:
        try:
            return self.recognise(block, function, target)
        except MismatchError as mismatch:
            other_kind = isinstance(mismatch, OtherKindError)
            return Refusal(block.name, str(mismatch), other_kind=other_kind)

    @abstractmethod
    def recognise(self, block: Block, function: Function, target: Target) -> Matched:
        """Raises MismatchError, with the reason, for a block that it cannot run."""
