"""Compares a run of the RTL with the instruction-level and cycle models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from systolab.compiler.errors import CheckError
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.systolic.isa import Post, Store
from systolab.compiler.target import Target
from systolab.compiler.tensor import Array
from systolab.sim.cycles import count_cycles
from systolab.sim.functional import Values, check, footprints
from systolab.sim.functional.checks import describe, layer_name
from systolab.sim.functional.machine import Machine
from systolab.sim.functional.values import probed_element
from systolab.sim.timing import Timing
from systolab.testbench.driver import Driver, Limits, Run
from systolab.testbench.hangs import explain_hang
from systolab.testbench.trace import NEVER, Writes, Written


class Kind(StrEnum):
    VALUE = "wrong value"
    ADDRESS = "wrong address"
    UNKNOWN = "X"
    TIMING = "wrong timing"
    COUNTER = "wrong counter"
    FAULT = "fault"
    HANG = "hang"


@dataclass(frozen=True)
class Divergence:
    kind: Kind
    cycle: int
    index: int | None  # the instruction's place in the program
    detail: str
    wrong: Array | None = None  # a Post's wrong elements, as a mask of [y, x, channel]

    def __str__(self) -> str:
        return f"{self.kind} in cycle {self.cycle:,}: {self.detail}"


@dataclass(frozen=True)
class Verdict:
    """`divergences` has the first in what was written, in timing, and in how the run ended."""

    divergences: tuple[Divergence, ...]
    values: Values | None  # the RTL's, if it wrote all that it should


class Scoreboard:
    """Holds one program to the models: every byte written, each start and end, and the counters."""

    def __init__(
        self,
        binary: Binary,
        target: Target,
        *,
        check_cycles: bool = True,
        timing: Timing | None = None,
    ) -> None:
        check(binary, target)
        self.binary = binary
        self.target = target
        self.check_cycles = check_cycles
        self.timing = timing or count_cycles(binary.instructions, target)

    @cached_property
    def limits(self) -> Limits:
        return Limits.around(self.timing, slack=2 if self.check_cycles else 16)

    async def check(self, driver: Driver, inputs: Mapping[str, Array]) -> Values:
        """Runs the program, and gives what the RTL computed; CheckError if that is wrong."""
        verdict = self.compare(inputs, await driver.run(self.binary, inputs, self.limits))
        if verdict.divergences or verdict.values is None:
            raise CheckError("\n".join(map(str, verdict.divergences)))
        return verdict.values

    def compare(self, inputs: Mapping[str, Array], run: Run) -> Verdict:
        expected = Machine(self.binary, self.target, inputs).run()
        posts, wrong_posts = self._writes(run, Post, run.trace.posts, expected.posts)
        stores, wrong_stores = self._writes(run, Store, run.trace.stores, expected.stores)
        found = [self._first(wrong_posts + wrong_stores), next(self._endings(run), None)]
        if self.check_cycles:
            found.append(next(self._timings(run), None))
        whole = run.timing and (len(posts), len(stores)) == (
            len(expected.posts),
            len(expected.stores),
        )
        return Verdict(
            tuple(sorted(filter(None, found), key=lambda divergence: divergence.cycle)),
            Values(self.binary, run.memory, posts, stores) if whole else None,
        )

    def _writes(
        self, run: Run, kind: type[Post | Store], writes: Writes, expected: Sequence[Array]
    ) -> tuple[list[Array], list[Divergence]]:
        """What the unit's instructions wrote, shaped as `expected`, and where that is wrong."""
        own = [(n, i) for n, i in enumerate(self.binary.instructions) if isinstance(i, kind)]
        made: list[Array] = []
        found, first = [], 0
        for (index, instruction), want in zip(own, expected, strict=True):
            written = writes.take(first, want.nbytes)
            first += want.nbytes
            order = write_order(instruction, self.target)[: len(written.data)]
            got = want.copy()
            got.reshape(-1).view(np.uint8)[order] = written.data
            if divergence := self._wrong_write(index, len(made), written, order, got, want):
                found.append(divergence)
            if len(order) < want.nbytes:
                if (end := int(run.trace.ends[index])) != NEVER and run.timing:
                    detail = f"{self._name(index)} wrote {len(order)} of its {want.nbytes} bytes"
                    found.append(Divergence(Kind.ADDRESS, end, index, detail))
                break
            made.append(got)
        if len(writes) > first:
            extra = writes.take(first, 1)
            detail = f"the {kind.unit.name.lower()} unit wrote byte {extra.addresses[0]} unasked"
            found.append(Divergence(Kind.ADDRESS, int(extra.cycles[0]), None, detail))
        return made, found

    def _wrong_write(
        self, index: int, place: int, written: Written, order: Array, got: Array, want: Array
    ) -> Divergence | None:
        post = isinstance(self.binary.instructions[index], Post)
        *_, destination = footprints.accesses(self.binary.instructions[index], self.target)
        addresses = destination.runs.addresses()[order]
        unequal = written.data != want.reshape(-1).view(np.uint8)[order]
        (bad,) = np.nonzero(unequal | written.unknown | (written.addresses != addresses))
        if not len(bad):
            return None
        at, element = bad[0], order[bad[0]] // want.itemsize
        what = self._element(place, want.shape, element) if post else f"byte {element}"
        wrong = np.zeros(want.shape, bool)
        wrong.flat[order[bad] // want.itemsize] = True
        if written.addresses[at] != addresses[at]:
            kind, how = Kind.ADDRESS, f"to address {written.addresses[at]}, not {addresses[at]}"
        elif written.unknown[at]:
            kind, how = Kind.UNKNOWN, f"as X, expected {want.flat[element]}"
        else:
            kind, how = Kind.VALUE, f"as {got.flat[element]}, expected {want.flat[element]}"
        detail = f"{self._name(index)} wrote {what} {how}; {wrong.sum():,} of its {want.size:,}"
        detail += f" {'elements' if post else 'bytes'} are wrong"
        return Divergence(kind, int(written.cycles[at]), index, detail, wrong if post else None)

    def _element(self, place: int, shape: tuple[int, ...], element: int) -> str:
        y, x, channel = map(int, np.unravel_index(element, shape))
        text = f"y={y} x={x} channel={channel} (array column {channel % self.target.cols})"
        if probe := self.binary.probes.get(place):
            return f"{text}, element {probed_element(probe, y, x, channel)} of {probe.tensor},"
        return text

    def _first(self, found: list[Divergence]) -> Divergence | None:
        if not found:
            return None
        first, *later = sorted(found, key=lambda divergence: divergence.cycle)
        if not later:
            return first
        instructions = self.binary.instructions
        layers = sorted({instructions[d.index].layer for d in later if d.index is not None})
        names = list(dict.fromkeys(layer_name(self.binary, layer) for layer in layers))
        shown = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
        note = f"later wrong writes, which may be consequences: {len(later):,}, in {shown}"
        return replace(first, detail=f"{first.detail}\n  {note}")

    def _endings(self, run: Run) -> Iterator[Divergence]:
        trace = run.trace
        last = int(max(trace.starts.max(initial=0), trace.ends.max(initial=0)))
        if trace.unknown:
            cycle, signal = trace.unknown
            index, state = explain_hang(run)
            yield Divergence(Kind.UNKNOWN, cycle, index, f"it first shows on {signal}{state}")
        if trace.surplus:
            cycle, unit = trace.surplus
            detail = f"the {unit.name.lower()} unit started or ended an instruction too many"
            yield Divergence(Kind.TIMING, cycle, None, detail)
        if run.counters is None:
            index, state = explain_hang(run)
            detail = f"nothing starts or ends after it, and no interrupt by cycle {run.waited:,}"
            yield Divergence(Kind.HANG, last, index, detail + state)
        elif run.fault:
            index, state = explain_hang(run)
            detail = f"the RTL stopped a legal program with {run.fault.name} ({run.fault.meaning})"
            if run.fault_index is not None and run.fault_index < len(trace.ends):
                index, detail = run.fault_index, f"{detail} at {self._name(run.fault_index)}"
            yield Divergence(Kind.FAULT, run.counters["cycles"], index, detail + state)
        elif run.timing is None:
            index, state = explain_hang(run)
            detail = f"the interrupt came before the program's end{state}"
            yield Divergence(Kind.TIMING, run.counters["cycles"], index, detail)

    def _timings(self, run: Run) -> Iterator[Divergence]:
        model = self.timing
        rtl = np.stack([run.trace.ends, run.trace.starts])
        due = np.stack([model.ends, model.starts])
        differs = (rtl != due) & (rtl != NEVER)
        if differs.any():
            when = np.where(differs, np.minimum(rtl, due), np.iinfo(np.int64).max)
            started, index = map(int, np.unravel_index(when.argmin(), when.shape))
            cycle, late = int(rtl[started, index]), int((rtl - due)[started, index])
            unit = self.binary.instructions[index].unit.name.lower()
            cause = "its issue or fetch" if started else f"the {unit} unit"
            if run.timing or cycle <= due[rtl == NEVER].min(initial=cycle):  # else a hang's doing
                yield Divergence(
                    Kind.TIMING,
                    cycle,
                    index,
                    f"{self._name(index)} {'started' if started else 'ended'} {_lateness(late)}; "
                    f"the cycle model says {cycle - late:,}. All before it was on time, so look "
                    f"at {cause}. If that is meant, use --check values",
                )
        if (timing := run.timing) is None:
            return
        if timing.cycles != model.cycles:
            detail = f"the interrupt came {_lateness(timing.cycles - model.cycles)}"
            yield Divergence(Kind.TIMING, timing.cycles, None, detail)
        counts = [(name, timing.events[name], count) for name, count in model.events.items()]
        counts += [
            (f"{cause} in layer {layer_name(self.binary, ours.layer)}", theirs.causes[cause], count)
            for ours, theirs in zip(model.layers, timing.layers, strict=True)
            for cause, count in ours.causes.items()
        ]
        for name, counted, count in counts:
            if counted != count:
                detail = f"{name} is {counted:,}, and the cycle model says {count:,}"
                yield Divergence(Kind.COUNTER, timing.cycles, None, detail)

    def _name(self, index: int) -> str:
        return describe(self.binary, index)


def write_order(instruction: Post | Store, target: Target) -> Array:
    """The places of the bytes that it writes, in the order in which the hardware writes them."""
    if isinstance(instruction, Store):
        return np.arange(instruction.planes * instruction.lines * instruction.length)
    pixel, tile = instruction.channels << instruction.element, target.cols << instruction.element
    places = np.arange(instruction.height * instruction.width * pixel).reshape(-1, pixel)
    return np.concatenate([places[:, k : k + tile].ravel() for k in range(0, pixel, tile)])


def _lateness(cycles: int) -> str:
    return f"{abs(cycles):,} cycle{'s' * (abs(cycles) > 1)} {'late' if cycles > 0 else 'early'}"
