"""Compiles and estimates a model on targets near its own, for a result's advice."""

import pickle
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cloudpickle
import loky

from systolab.api.compiled import Compiled
from systolab.api.description import describe
from systolab.api.progress import Progress, Report
from systolab.compiler.backends.backend import Backend
from systolab.compiler.errors import CheckError, InputError
from systolab.compiler.importers.model import Model
from systolab.compiler.pipeline.compile import Options, compile_graph
from systolab.compiler.target import Target
from systolab.reports.advice import changed
from systolab.reports.changes import Settings, first_changes, second_changes
from systolab.sim import runtime
from systolab.sim.pool import process_pool
from systolab.sim.results.cycles import with_cycles
from systolab.sim.results.result import Advice, Alternative, Result
from systolab.sim.systolic import modelled_backends

Specs = Sequence[str | Path]

ACTIVITY = "trying changes"
MOST_ESTIMATES, FEWEST_ESTIMATES = 14, 4
WORK = 150_000  # instructions in all estimates together, between those two limits
LAYER_WORK = 150  # planning a layer takes about as long as this many instructions do
SECOND_ROUND = 2  # estimates that are kept for it, if there are at least four times as many
WORTH_PROCESSES = 3.0  # seconds of work
MOST_SHARED_BYTES = 1 << 31  # of the model, in all workers together


def advised(
    result: Result, compiled: Compiled, limit: bool | int, *, own_schedule: bool, progress: Report
) -> Result:
    """With at most `limit` changes tried; True chooses it by the program's size.

    `own_schedule` says that the program is what the compiler gives today, left to itself.
    """
    if not any(result.causes.values()):
        return result
    limit = _affordable(result) if limit is True else limit
    program = compiled.program
    options = Options(program.attributes, program.disabled, {}, compiled.model.environment)
    bare = Model(program.graph, result.model, estimate_only="only its cycles are wanted")
    estimator = _Estimator(bare, program.target, compiled.backends, options, _left_to_host(result))
    started = time.perf_counter()
    baseline = _alternative({}, result) if own_schedule else estimator({})
    if baseline.cycles is None:
        return replace(result, advice=Advice(baseline, ()))
    seconds = (compiled.seconds or 0) + time.perf_counter() - started

    changes = first_changes(result)
    first = changes[: limit - SECOND_ROUND * (limit >= 4 * SECOND_ROUND)]
    tried: list[Alternative] = []
    with ExitStack() as resources:
        processes = len(first) if seconds * len(first) > WORTH_PROCESSES else 1
        runner = _Runner(estimator, compiled.backend_specs, processes, resources)

        def attempt(some: Sequence[Settings]) -> None:
            total = len(tried) + len(some)
            progress(Progress(ACTIVITY, len(tried), total))
            for alternative in runner.estimates(some):
                tried.append(alternative)
                progress(Progress(ACTIVITY, len(tried), total))

        attempt(first)
        second = second_changes(result.target, baseline, tried) + changes[len(first) :]
        attempt(second[: limit - len(first)])
    tried.sort(key=lambda it: (it.cycles is None, it.cycles))
    untried = tuple(second[limit - len(first) :])
    return replace(result, advice=Advice(baseline, tuple(tried), untried))


def _affordable(result: Result) -> int:
    """By size and not by the clock, so that the same command gives the same advice."""
    instructions = 0 if result.timeline is None else result.timeline.end.size
    estimates = WORK // (instructions + LAYER_WORK * len(result.layers))
    return max(FEWEST_ESTIMATES, min(MOST_ESTIMATES, estimates // 2 * 2))


@dataclass(frozen=True)
class _Estimator:
    model: Model
    target: Target
    backends: Sequence[Backend]
    options: Options
    left_to_host: tuple[int, int]

    def __call__(self, settings: Settings) -> Alternative:
        target = changed(self.target, settings)
        try:
            program = compile_graph(self.model.graph, target, self.backends, self.options)
            predicted = runtime.predict(program, self.backends)
        except (InputError, CheckError) as error:
            return Alternative(settings, None, reason=str(error))
        result = with_cycles(describe(self.model, program), predicted, {})
        if _left_to_host(result) > self.left_to_host:
            return Alternative(settings, None, reason="it leaves more work to the host")
        return _alternative(settings, result)


def _alternative(settings: Settings, result: Result) -> Alternative:
    layers = tuple(layer.cycles or 0 for layer in result.layers)
    return Alternative(settings, result.cycles.model, layers)


def _left_to_host(result: Result) -> tuple[int, int]:
    return result.host_macs, result.host.bytes or 0


class _Runner:
    """Estimates in several processes, if they can load the backends from `specs`."""

    def __init__(
        self, estimator: _Estimator, specs: Specs | None, processes: int, resources: ExitStack
    ) -> None:
        self._estimator = estimator
        self._pool: Executor | None = None
        if specs is None or (processes := min(processes, loky.cpu_count())) < 2:
            return
        try:
            data = cloudpickle.dumps(replace(estimator, backends=()))
        except (pickle.PicklingError, TypeError):  # a constant is made from an open file, say
            return
        if (processes := min(processes, MOST_SHARED_BYTES // len(data))) > 1:
            prepare = partial(_prepare, data, specs)
            self._pool = resources.enter_context(process_pool(processes, prepare))

    def estimates(self, changes: Sequence[Settings]) -> Iterator[Alternative]:
        left = list(changes)
        if self._pool:
            try:
                for alternative in self._pool.map(_estimate, changes):
                    left.pop(0)
                    yield alternative
            except BrokenExecutor:  # perhaps for lack of memory, which one process needs less of
                self._pool = None
        yield from map(self._estimator, left)


_PREPARED: list[_Estimator] = []  # in a worker


def _prepare(data: bytes, specs: Specs) -> None:
    _PREPARED.append(replace(pickle.loads(data), backends=modelled_backends(specs)))


def _estimate(settings: Settings) -> Alternative:
    return _PREPARED[0](settings)
