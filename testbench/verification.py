"""Runs a program's samples on the RTL, and checks each run against the two models."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import loky
import numpy as np

from systolab.compiler.errors import CheckError
from systolab.compiler.pipeline.program import Tensors
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.target import Target
from systolab.rtl.sources import read_rtl
from systolab.sim.functional import Values
from systolab.sim.pool import in_background
from systolab.sim.timing import Timing
from systolab.testbench.diagnosis.diagnose import clear_diagnosis, diagnose
from systolab.testbench.diagnosis.reproducer import Reproducer
from systolab.testbench.diagnosis.rerun import Rerunner
from systolab.testbench.diagnosis.waves import waves_window
from systolab.testbench.driver.driver import Driver
from systolab.testbench.scoreboard.scoreboard import Scoreboard, Verdict
from systolab.testbench.simulators.builds import digest
from systolab.testbench.simulators.processes import SIMULATORS, Build, Simulator, finish, simulate
from systolab.testbench.tools import tool_version

# A second of simulation does this many cycles × (multipliers + OVERHEAD_CELLS), roughly.
CELL_CYCLES = {"icarus": 550_000, "verilator": 140_000_000}
OVERHEAD_CELLS = 80
SHARE_SECONDS = 5  # the least work that is worth a simulator of its own
PROGRESS_SECONDS = 0.2
MOST_LOOKS = 50  # at a run's clock, unless that leaves more than a second between two

Advance = Callable[[str, int], object]  # the layer under way, and the cycles of all samples so far


@dataclass(frozen=True)
class Simulation:
    simulator: str = "icarus"
    rtl: Path | None = None  # the user's own copy of rtl/, or a file list
    check_cycles: bool = True
    waves: str | None = None  # see waves.py; recorded for the first sample
    out: Path | None = None  # for waves.vcd, and a failure's reproducer
    diagnose: bool = True  # whether a failure is followed up with further runs
    check_values: bool = True

    def scoreboard(self, binary: Binary, target: Target) -> Scoreboard:
        return Scoreboard(
            binary, target, check_cycles=self.check_cycles, check_values=self.check_values
        )


@dataclass(frozen=True)
class Verification:
    values: list[Values]  # the RTL's, up to the first sample that did not finish
    timing: Timing | None  # the RTL's, of the first sample
    failures: tuple[str, ...]  # none, if the RTL equals both models
    build_seconds: float
    simulate_seconds: float
    simulator: str  # its version
    rtl_hash: str
    waves: Path | None = None


def expected_seconds(target: Target, cycles: int, samples: int, simulation: Simulation) -> float:
    """About how long the samples will take, once the simulator is built."""
    each = cycles / cycles_a_second(target, simulation)
    return each * max(map(len, _shares(samples, each)))


def verify(
    binary: Binary,
    target: Target,
    samples: Sequence[Tensors],
    simulation: Simulation | None = None,
    *,
    progress: Advance = lambda layer, cycles: None,
) -> Verification:
    """A failed check is in the result."""
    simulation = simulation or Simulation()
    scoreboard = simulation.scoreboard(binary, target)
    if simulation.out:
        clear_diagnosis(simulation.out, simulation.rtl)
    began = time.perf_counter()
    build = Build.of(simulation.simulator, target, simulation.rtl, binary.memory_bytes)
    built = time.perf_counter()
    runs = _Runs(scoreboard, samples, cycles_a_second(target, simulation))
    try:
        runs.run_all(build, progress)
        failures = []
    except CheckError as error:
        failures = [str(error)]
    simulated = time.perf_counter()

    rerunner = Rerunner(
        simulation.simulator,
        target,
        simulation.rtl,
        simulation.check_cycles,
        simulation.check_values,
    )
    failed = [sample for sample, verdict in sorted(runs.verdicts.items()) if verdict.divergences]
    if failed:
        failures += _explain(runs, failed, rerunner, simulation)
    waves = None
    if simulation.waves and simulation.out:
        window = waves_window(simulation.waves, binary, runs.timing or scoreboard.timing)
        if window:
            waves = rerunner.record(
                Reproducer(binary, samples[0]), window, simulation.out / "waves.vcd"
            )
    return Verification(
        values=runs.values(),
        timing=runs.timing,
        failures=tuple(failures),
        build_seconds=built - began,
        simulate_seconds=simulated - built,
        simulator=tool_version(SIMULATORS[simulation.simulator]),
        rtl_hash=digest(read_rtl(simulation.rtl).files),
        waves=waves,
    )


@dataclass
class _Runs:
    """Each simulator, on a thread of its own, takes consecutive samples with no reset."""

    scoreboard: Scoreboard
    samples: Sequence[Tensors]
    rate: float  # cycles a second
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    timing: Timing | None = None
    reached: dict[int, int] = field(default_factory=dict)  # each sample's cycle

    def run_all(self, build: Build, progress: Advance) -> None:
        shares = _shares(len(self.samples), self.scoreboard.timing.cycles / self.rate)
        with ExitStack() as stack:
            simulators = [stack.enter_context(simulate(build)) for _ in shares]
            pool = stack.enter_context(ThreadPoolExecutor(len(shares)))
            for simulator in simulators:  # first of all on the way out, which frees its thread
                stack.callback(simulator.stop)
            pending = {
                pool.submit(finish, self._run_share(simulator, share))
                for simulator, share in zip(simulators, shares, strict=True)
            }
            while pending:
                done, pending = wait(pending, PROGRESS_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                progress(*self._progress())

    def values(self) -> list[Values]:
        values: list[Values] = []
        while (verdict := self.verdicts.get(len(values))) and verdict.values:
            values.append(verdict.values)
        return values

    async def _run_share(self, simulator: Simulator, share: range) -> None:
        scoreboard = self.scoreboard
        driver = await Driver.attach(simulator, scoreboard.target)
        # The simulator rests at each look until this thread gets its turn, so a long run has few.
        least = scoreboard.timing.cycles // MOST_LOOKS
        stride = max(1, int(self.rate * PROGRESS_SECONDS), min(least, int(self.rate)))
        quiet = max(scoreboard.limits.quiet, min(least, stride))
        limits = replace(scoreboard.limits, stride=stride, quiet=quiet)
        for sample in share:
            inputs, note = self.samples[sample], partial(self.reached.__setitem__, sample)
            expected = in_background(partial(scoreboard.expect, inputs))
            run = await driver.run(scoreboard.binary, inputs, limits, note)
            note(scoreboard.timing.cycles)
            self.verdicts[sample] = scoreboard.compare_with(expected.result(), run)
            if sample == 0:
                self.timing = run.timing
            if run.timing is None:
                return

    def _progress(self) -> tuple[str, int]:
        timing = self.scoreboard.timing
        reached = [min(cycle, timing.cycles) for cycle in list(self.reached.values())]
        ends = np.cumsum([layer.cycles for layer in timing.layers])
        layer = timing.layers[np.searchsorted(ends, reached[-1] if reached else 0)].layer
        return self.scoreboard.binary.layer_name(layer), sum(reached)


def _explain(
    runs: _Runs, failed: list[int], rerunner: Rerunner, simulation: Simulation
) -> list[str]:
    divergences = runs.verdicts[failed[0]].divergences
    # A wrong write comes first, since it can be traced to a part; and else the earliest.
    divergences = tuple(sorted(divergences, key=lambda it: not it.of_data))
    first, *others = map(str, divergences)
    if len(runs.samples) > 1:
        first = f"sample {failed[0]} ({len(failed)} of {len(runs.samples)} fail): {first}"
    if simulation.diagnose:
        reproducer = Reproducer(runs.scoreboard.binary, runs.samples[failed[0]])
        with suppress(CheckError):  # RTL that is too broken for an experiment
            for finding in diagnose(rerunner, reproducer, divergences[0], simulation.out):
                first += f"\n  {finding}"
    return [first, *others]


def cycles_a_second(target: Target, simulation: Simulation) -> float:
    return CELL_CYCLES[simulation.simulator] / (target.multipliers + OVERHEAD_CELLS)


def _shares(samples: int, seconds_each: float) -> list[range]:
    count = max(1, min(loky.cpu_count(), samples, int(samples * seconds_each / SHARE_SECONDS)))
    return [range(samples * n // count, samples * (n + 1) // count) for n in range(count)]
