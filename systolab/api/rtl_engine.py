"""The RTL as the runtime's device. It is imported late, since it brings the test bench."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from systolab.api.engines import BoundDevice
from systolab.api.progress import Progress
from systolab.compiler.backends.profile import Profile
from systolab.compiler.pipeline.program import Executor, Outcome, Step, Tensors
from systolab.rtl.declarations import rtl_revision
from systolab.sim.systolic import profile_of
from systolab.testbench import verification
from systolab.testbench.diagnosis.waves import check_waves, waves_bytes
from systolab.testbench.session import Session
from systolab.testbench.simulators.processes import SIMULATORS
from systolab.testbench.tools import find_tool


@dataclass
class RtlDevice(BoundDevice):
    """It reports all its launches as one run. Each but the first has its own folder."""

    simulation: verification.Simulation
    _launches: int = 0
    _in_turn: bool = False
    _done: int = 0
    _total: int = 0
    _waves: list[Path] = field(default_factory=list)

    def announce(self, launches: Sequence[Profile], samples: int) -> None:
        simulation, size = self.simulation, None
        if simulation.waves is not None:
            layers = [layer.name for launch in launches for layer in launch.layers]
            check_waves(simulation.waves, layers)
            size = waves_bytes(simulation.waves, launches, self.program.target)
        find_tool(SIMULATORS[simulation.simulator])
        cycles = sum(launch.cycles for launch in launches)
        self._total = cycles * samples
        work = (self._total, 1) if self._in_turn else (cycles, samples)
        seconds = verification.expected_seconds(self.program.target, *work, simulation)
        self.report(Progress("golden model", expected_seconds=seconds, waves_bytes=size))

    def notes(self) -> list[str]:
        if self.simulation.waves is not None and not self._waves:
            return [f"No waveform was written: the run has no cycles {self.simulation.waves}"]
        return [f"The waveform is in {file}" for file in self._waves]

    def __call__(self, step: Step, samples: Sequence[Tensors]) -> list[Outcome]:
        binary, target, simulation = step.artefact, self.program.target, self.simulation
        if self._launches and simulation.out:
            simulation = replace(simulation, out=simulation.out / f"start{self._launches}")
        self.report(Progress(f"building for {simulation.simulator}", self._done, self._total))
        advance = partial(self._advance, self._done)
        found = verification.verify(binary, target, samples, simulation, progress=advance)
        self._launches += 1
        self._waves += [found.waves] if found.waves else []
        self.build_seconds = (self.build_seconds or 0) + found.build_seconds
        self.simulate_seconds += found.simulate_seconds
        self.provenance = {"simulator": found.simulator, "rtl_sha256": found.rtl_hash}
        self.provenance["hardware_revision"] = rtl_revision(simulation.rtl)
        first, *others = [values.outcome for values in found.values] or [Outcome({})]
        profile = profile_of(binary, target, found.timing) if found.timing else None
        return [replace(first, profile=profile, failures=found.failures), *others]

    def in_turn(self, samples: int, resources: ExitStack) -> Executor:
        """A step's first sample runs as any other does. The rest share one simulator."""
        self._in_turn, calls = True, Counter[int]()
        session = cache(lambda: Session(self.program, self.simulation, resources))
        failed = False

        def execute(step: Step, given: Sequence[Tensors]) -> list[Outcome]:
            nonlocal failed
            (inputs,), sample = given, calls[id(step)]
            calls[id(step)] += 1
            if sample:
                outcome = self._later(session(), step, inputs, sample, first_failure=not failed)
            else:
                (outcome,) = self(step, given)
            failed |= bool(outcome.failures)
            return [outcome]

        return execute

    def _later(
        self, session: Session, step: Step, inputs: Tensors, sample: int, *, first_failure: bool
    ) -> Outcome:
        """A failure spreads through the state, so only the first is told and diagnosed."""
        began, where = time.perf_counter(), f"sample {sample}"
        verdict, failures = session.run(
            step.artefact, inputs, partial(self._advance, self._done, where)
        )
        self.simulate_seconds += time.perf_counter() - began
        if verdict.divergences and first_failure:
            rerun = verification.verify(
                step.artefact, self.program.target, [inputs], self.simulation
            )
            failures = list(rerun.failures) or failures
        outcome = verdict.values.outcome if verdict.values else Outcome({})
        told = failures if first_failure or not verdict.values else []
        return replace(outcome, failures=[f"{where}: {it}" for it in told])

    def _advance(self, before: int, layer: str, cycles: int) -> None:
        self._done = before + cycles
        self.report(Progress(layer, self._done, self._total))
