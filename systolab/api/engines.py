"""Gives each backend its executor for one run. The array's RTL is in `rtl_engine`."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from systolab.api.compiled import Compiled
from systolab.api.progress import Progress, Report
from systolab.compiler.backends.discovery import backend_named
from systolab.compiler.backends.profile import Profile
from systolab.compiler.firmware.timing import HostTime
from systolab.compiler.graph.state import carries
from systolab.compiler.pipeline.program import Executor, Outcome, Program, Step, Tensors
from systolab.sim import functional
from systolab.sim.runtime import Execution
from systolab.sim.systolic import runs_on_array


@dataclass
class BoundDevice(ABC):
    """An executor for the systolic backend, which keeps what the result should say of its run."""

    program: Program
    report: Report
    build_seconds: float | None = field(default=None, init=False)
    simulate_seconds: float = field(default=0, init=False)
    provenance: dict[str, Any] = field(default_factory=dict, init=False)

    def announce(self, launches: Sequence[Profile], samples: int) -> None:
        """Called with its steps' predictions before the golden model starts."""
        self.report(Progress("golden model"))

    def bind(
        self,
        compiled: Compiled,
        samples: Sequence[Tensors],
        engine: str,
        predicted: Mapping[int, Profile],
    ) -> Execution:
        """The run, not yet begun: the array's steps here, and others' on their executors."""
        steps = compiled.program.steps
        executors: dict[str, Executor] = {}
        on_rtl, resources = [], ExitStack()
        in_turn = carries(compiled.program.graph, samples)
        array = self.in_turn(len(samples), resources) if in_turn else self
        for name in sorted({step.backend for step in steps}):
            backend = backend_named(compiled.backends, name)
            executors[name] = array if runs_on_array(backend) else backend.executor(engine)
            if engine != "model" and (runs_on_array(backend) or engine in backend.executors):
                on_rtl.append(name)
        own = [it for index, it in predicted.items() if executors[steps[index].backend] is array]
        self.announce(own, len(samples))
        return Execution(compiled.program, samples, executors, on_rtl, resources=resources)

    def finish(self) -> None:  # noqa: B027
        """Called when the run has ended."""

    def host_time(self) -> HostTime | None:
        """If it measured that."""
        return None

    def notes(self) -> list[str]:
        return []

    @abstractmethod
    def __call__(self, step: Step, samples: Sequence[Tensors]) -> Iterable[Outcome]: ...

    @abstractmethod
    def in_turn(self, samples: int, resources: ExitStack) -> Executor:
        """An executor that will be given these samples one at a time, and prepares only once."""


@dataclass
class ModelDevice(BoundDevice):
    """The instruction-level model."""

    ACTIVITY = "instruction-level model"

    checked: set[int] = field(default_factory=set)
    """The `id` of each step whose code has passed its check, which takes longer than a sample."""

    def _execute(self, step: Step, samples: Sequence[Tensors]) -> Iterator[functional.Values]:
        checked = id(step) in self.checked
        computed = functional.execute(step.artefact, self.program.target, samples, checked=checked)
        self.checked.add(id(step))
        return computed

    def __call__(self, step: Step, samples: Sequence[Tensors]) -> Iterator[Outcome]:
        self.report(Progress(self.ACTIVITY))
        started = time.perf_counter()
        for done, values in enumerate(self._execute(step, samples), 1):
            self.simulate_seconds += time.perf_counter() - started
            self.report(Progress(self.ACTIVITY, done, len(samples)))
            yield values.outcome
            started = time.perf_counter()

    def in_turn(self, samples: int, resources: ExitStack) -> Executor:
        calls = Counter[int]()

        def execute(step: Step, given: Sequence[Tensors]) -> list[Outcome]:
            started = time.perf_counter()
            outcomes = [it.outcome for it in self._execute(step, given)]
            calls[id(step)] += len(given)
            self.simulate_seconds += time.perf_counter() - started
            self.report(Progress(self.ACTIVITY, calls[id(step)], samples))
            return outcomes

        return execute
