"""The instructions of a region as they are emitted, with the state that outlasts a layer."""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

from systolab.compiler.integers import ceil_div
from systolab.compiler.kit import Array, Call, InputError, Target
from systolab.compiler.systolic.emission.memory import ConstantImage, Ring
from systolab.compiler.systolic.isa import Space
from systolab.compiler.systolic.isa.averages import alignment
from systolab.compiler.systolic.tiles.access import Access
from systolab.compiler.systolic.tiles.task import Task
from systolab.compiler.target import KIB, STEPS

LANES_ARG = "for_lanes"  # marks the calls of a nest that needs no accumulators
MOST_TURNS = 1 << 15  # half of what an instruction's `layer` can name


class Stream:
    """Collects calls, and brings constants on chip unless they are still there."""

    def __init__(
        self, target: Target, constants_address: int, tensors: Container[str] = ()
    ) -> None:
        self.target = target
        self.tensors = tensors  # the graph's, which probes can name
        self.calls: list[Call] = []
        self.layers: list[str] = []  # an instruction names its own by its place here
        self._layer = -1
        self._latest: dict[str, int] = {}
        self._setters: dict[str, object] = {}
        self.for_lanes = False
        self._steps = Ring(STEPS)
        self.constants = ConstantImage(constants_address, alignment(target))
        self.rings = {
            Space.WEIGHTS: Ring(target.weight_kib * KIB),
            Space.PARAMETERS: Ring(target.parameter_kib * KIB),
        }
        self.sums = Ring(target.accumulator_rows // target.accumulator_bank_rows)
        self._memos: dict[Task, dict[Hashable, Any]] = {}
        self._task_memos: dict[int, tuple[Task, dict[Hashable, Any]]] = {}

    def memo(self, task: Task) -> dict[Hashable, Any]:
        """Room for what holds for all tasks of this form, whatever their addresses and values."""
        if id(task) not in self._task_memos:
            self._task_memos[id(task)] = task, self._memos.setdefault(task, {})
        return self._task_memos[id(task)][1]

    def emit(self, name: str, /, **args: int | str) -> None:
        self.add(name, args)

    def add(self, name: str, args: dict[str, Any]) -> None:
        """As `emit`, but it keeps the dictionary."""
        args["layer"] = self._layer
        if self.for_lanes:
            args[LANES_ARG] = 1
        self.calls.append(Call(name, args))

    def work_for(self, layer: str) -> None:
        """Layers that take turns have a place for each turn, until places grow scarce."""
        known = self._latest.get(layer)
        if known == self._layer:
            return
        if known is None or len(self.layers) < MOST_TURNS:
            self._latest[layer] = len(self.layers)
            self.layers.append(layer)
        self._layer = self._latest[layer]

    def postpone(self, places: Iterable[int]) -> None:
        """These calls of an earlier turn count for the present one."""
        for place in places:
            call = self.calls[place]
            self.calls[place] = Call(call.name, {**call.args, "layer": self._layer})

    def must_set(self, state: str, setter: object) -> bool:
        """Whether another has set that state of the hardware since `setter` did."""
        last, self._setters[state] = self._setters.get(state), setter
        return last is not setter and last != setter

    def program(self, layer: str, steps: tuple[tuple[tuple[str, int], ...], ...]) -> int:
        """The place of a program's first step, given each step's fields.

        Layers share none, so that a float model's estimate need not know its scales.
        """
        first, missing = self._steps.hold((layer, steps), len(steps))
        for index, fields in enumerate(steps if missing else (), first):
            self.emit("uop", index=index, **dict(fields))
        return first

    def address_of(self, tensor: Access) -> int:
        """Of a buffer's first element. A constant takes its place among the others."""
        address, constant = tensor.address, tensor.constant
        if constant:
            size = constant.type.nbytes
            address = self.constants.place(tensor.base, size, lambda: constant.array)
        if address is None:
            raise InputError(f"{tensor.base} has no address; flatten_storage gives it one")
        return address + tensor.offset

    def fetch(self, space: Space, key: Hashable, size: int, pack: Callable[[], Array]) -> int:
        """The on-chip address of a constant."""
        local, missing = self.rings[space].hold(key, size)
        if missing:
            external = self.constants.place(key, size, pack)
            self.add(
                "load", {"space": int(space), "external": external, "local": local, "length": size}
            )
        return local

    def accumulators(self, key: Hashable, rows: int) -> int:
        """The first of `rows` accumulator rows, in banks of their own."""
        bank = self.target.accumulator_bank_rows
        return self.sums.hold(key, ceil_div(rows, bank))[0] * bank
