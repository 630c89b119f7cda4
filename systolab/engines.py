"""Binds the runtime's engines: the instruction-level model, and the RTL under a simulator."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from systolab.compiled import Compiled
from systolab.compiler.discovery import backend_named
from systolab.compiler.program import Tensors
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.target import Target
from systolab.sim import functional
from systolab.sim.runtime import Device, DeviceRun, Engine
from systolab.sim.timing import Timing

if TYPE_CHECKING:
    from systolab.testbench.verification import Simulation


@dataclass(frozen=True)
class Progress:
    """What a long call is doing. A `total` of 0 means that there is nothing to count."""

    activity: str
    done: int = 0
    total: int = 0
    expected_seconds: float | None = None  # for the whole run; given once, before it starts


Report = Callable[[Progress], None]


@dataclass
class ModelDevice:
    """The instruction-level model. It keeps the time that its steps took."""

    target: Target
    report: Report
    build_seconds: None = None
    simulate_seconds: float = 0
    provenance: dict[str, Any] = field(default_factory=dict)

    def announce(self, timings: Sequence[Timing], samples: int) -> None:
        self.report(Progress("golden model"))

    def __call__(self, binary: Binary, samples: Sequence[Tensors], timing: Timing) -> DeviceRun:
        return DeviceRun(self._values(binary, samples))

    def _values(self, binary: Binary, samples: Sequence[Tensors]) -> Iterator[functional.Values]:
        self.report(Progress("instruction-level model"))
        started = time.perf_counter()
        for done, values in enumerate(functional.execute(binary, self.target, samples), 1):
            self.simulate_seconds += time.perf_counter() - started
            self.report(Progress("instruction-level model", done, len(samples)))
            yield values
            started = time.perf_counter()


@dataclass
class RtlDevice:
    """The RTL. It keeps the time that its steps took, and reports them as one run."""

    target: Target
    report: Report
    simulation: "Simulation"
    build_seconds: float = 0
    simulate_seconds: float = 0
    provenance: dict[str, Any] = field(default_factory=dict)
    _done: int = 0
    _total: int = 0

    def announce(self, timings: Sequence[Timing], samples: int) -> None:
        from systolab.testbench.verification import expected_seconds

        cycles = sum(timing.cycles for timing in timings)
        self._total = cycles * samples
        seconds = expected_seconds(self.target, cycles, samples, self.simulation) if cycles else 0
        self.report(Progress("golden model", expected_seconds=seconds))

    def __call__(self, binary: Binary, samples: Sequence[Tensors], timing: Timing) -> DeviceRun:
        from systolab.testbench.verification import verify

        self.report(Progress(f"preparing {self.simulation.simulator}", self._done, self._total))
        found = verify(
            binary,
            self.target,
            samples,
            self.simulation,
            timing=timing,
            progress=lambda now: self.report(
                Progress(now.layer, min(self._done + now.cycles, self._total), self._total)
            ),
        )
        self._done += timing.cycles * len(samples)
        self.build_seconds += found.build_seconds
        self.simulate_seconds += found.simulate_seconds
        self.provenance = {"simulator": found.simulator, "rtl_sha256": found.rtl_hash}
        return DeviceRun(found.values, found.timing, found.failures)


def bind(compiled: Compiled, engine: str, device: Device, check_cycles: bool) -> Engine:
    """The device, and the executor of each other backend that the program uses."""
    steps = compiled.program.steps
    names = {step.backend for step in steps if not isinstance(step.artefact, Binary)}
    executors = {name: backend_named(compiled.backends, name).executor(engine) for name in names}
    return Engine(device, executors, check_cycles)
