"""Runs many samples on the instruction-level model: in batches, and on all cores if that pays."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from systolab.api.compiled import Compiled
from systolab.api.compiling import Check
from systolab.api.engines import BoundDevice, ModelDevice
from systolab.api.progress import Progress, Report
from systolab.compiler.backends.profile import Profile
from systolab.compiler.errors import ToolError
from systolab.compiler.formats.slab import pack_program, unpack_program
from systolab.compiler.graph.state import fresh_starts
from systolab.compiler.importers.model import Model
from systolab.compiler.pipeline.module import HOST, SYSTOLIC
from systolab.compiler.pipeline.program import Tensors
from systolab.compiler.tensor import Array
from systolab.sim.comparison import Comparison, follow
from systolab.sim.results.result import Compared, Deviation
from systolab.sim.systolic import modelled_backends

BATCH_BYTES = 1 << 27  # of the golden model's tensors
BATCH_SECONDS = 1.0  # so that the cores end together, and the progress bar moves
WORTH_PROCESSES = 6.0  # seconds of work left

Profiles = Mapping[int, Profile]


@dataclass(frozen=True)
class Checked:
    """What became of some samples."""

    compared: Compared
    failures: tuple[str, ...]  # of the engine and of cycles
    wrong_values: tuple[str, ...]
    outputs: Sequence[Sequence[Array]] | None  # by sample; None if the run did not finish
    state: Tensors | None
    measured: Profiles
    seconds: float  # of simulation
    deviations: Mapping[str, Deviation] = field(default_factory=dict)  # by layer, if measured


@dataclass(frozen=True)
class CheckedRun:
    """What all the samples of a run share."""

    compiled: Compiled
    predicted: Profiles
    check: Check
    total: int
    checked_steps: set[int] = field(default_factory=set)  # as a `ModelDevice` has them

    def on(
        self, engine: str, device: BoundDevice, samples: Sequence[Tensors], first: int = 0
    ) -> Checked:
        compiled = self.compiled
        execution = device.bind(compiled, samples, engine, self.predicted)
        numbers = first if self.total > 1 else None
        comparison = Comparison(
            compiled.program,
            samples,
            compiled.backends,
            first=numbers,
            measures=self.check == "cycles",
            background=engine != "model",
        )
        report, predicted = device.report, {} if self.check == "values" else self.predicted

        def report_unless_refused(now: Progress) -> None:
            comparison.raise_golden_error(wait=False)
            report(now)

        device.report = report_unless_refused
        try:
            failures = follow(execution, comparison, predicted)
        except Exception:
            comparison.raise_golden_error(wait=True)  # which may be the cause, and names the layer
            raise
        device.finish()
        return Checked(
            comparison.compared,
            failures,
            tuple(comparison.failures),
            execution.outputs,
            execution.state,
            execution.measured,
            device.simulate_seconds,
            comparison.deviations,
        )

    def on_model(self, samples: Sequence[Tensors], report: Report) -> Checked:
        return _joined(self._batches(samples, report))

    def batch(self, samples: Sequence[Tensors], first: int, report: Report) -> Checked:
        def among_all(now: Progress) -> None:
            if now.total:
                report(replace(now, done=first + now.done, total=self.total))
            elif not first:
                report(now)

        device = ModelDevice(self.compiled.program, among_all, self.checked_steps)
        return self.on("model", device, samples, first)

    def _batches(self, samples: Sequence[Tensors], report: Report) -> Iterator[Checked]:
        """The first stream is timed alone. A user's backend stays in this process."""
        program, total = self.compiled.program, len(samples)
        graph, done = program.graph, 0
        each = sum(it.nbytes for name, it in graph.types.items() if name not in graph.constants)
        size, starts = BATCH_BYTES // max(each, 1), fresh_starts(graph, samples)
        if starts[1:] and all(step.backend in (HOST, SYSTOLIC) for step in program.steps):
            from loky import cpu_count

            began, done, starts = time.perf_counter(), starts[1], starts[1:]
            yield self.batch(samples[:done], 0, report)
            seconds = (time.perf_counter() - began) / done
            processes = min(cpu_count(), len(starts))
            if processes > 1 and seconds * (total - done) > WORTH_PROCESSES:
                size = min(size, round(BATCH_SECONDS / seconds), total // processes)
                yield from self._in_processes(samples, _cut(starts, total, size), processes, report)
                return
        for part in _cut(starts, total, size):
            yield self.batch(samples[part], part.start, report)

    def _in_processes(
        self, samples: Sequence[Tensors], parts: Sequence[slice], processes: int, report: Report
    ) -> Iterator[Checked]:
        from systolab.sim.pool import process_pool

        data = pack_program(self.compiled.program, self.compiled.backends)
        with process_pool(processes, partial(_prepare, data, self.total)) as pool:
            shares, firsts = (samples[it] for it in parts), (it.start for it in parts)
            try:
                for part, checked in zip(parts, pool.map(_work, shares, firsts), strict=True):
                    report(Progress(ModelDevice.ACTIVITY, part.stop, self.total))
                    yield replace(checked, seconds=checked.seconds / processes)
            except BrokenExecutor as error:
                raise ToolError("a worker process died, perhaps for lack of memory") from error


def _cut(starts: Sequence[int], total: int, size: int) -> list[slice]:
    """Batches of whole streams, each of about `size` samples or of one stream."""
    firsts = [starts[0]]
    for start in starts[1:]:
        if start - firsts[-1] >= size:
            firsts.append(start)
    return [slice(*ends) for ends in pairwise([*firsts, total])]


_PREPARED: list[CheckedRun] = []  # in a worker


def _prepare(data: bytes, total: int) -> None:
    """The parent has checked the code, when it ran the first sample."""
    backends = modelled_backends()
    program, _ = unpack_program(data, backends)
    compiled = Compiled(Model(program.graph, "worker"), program, backends)
    _PREPARED.append(CheckedRun(compiled, {}, "values", total, set(map(id, program.steps))))


def _work(samples: Sequence[Tensors], first: int) -> Checked:
    return _PREPARED[0].batch(samples, first, lambda progress: None)


def _joined(batches: Iterable[Checked]) -> Checked:
    """Only the first batch with wrong values tells of them. An unfinished one is the last."""
    outputs: list[Sequence[Array]] = []
    whole = Checked(Compared(0, 0), (), (), outputs, None, {}, 0)
    for it in batches:
        values = (whole.compared.values or 0) + (it.compared.values or 0)
        mismatches = (whole.compared.mismatches or 0) + (it.compared.mismatches or 0)
        outputs += it.outputs or ()
        whole = Checked(
            Compared(values, mismatches),
            tuple(dict.fromkeys((*whole.failures, *it.failures))),
            whole.wrong_values or it.wrong_values,
            None if it.outputs is None else outputs,
            it.state,
            {},
            whole.seconds + it.seconds,
        )
        if it.outputs is None:
            break
    return whole
