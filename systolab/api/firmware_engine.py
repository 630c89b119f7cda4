"""The RTL with a RISC-V core beside it, as the engine of a whole program. It is imported late."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from systolab.api.compiled import Compiled
from systolab.api.progress import Progress
from systolab.api.rtl_engine import RtlDevice
from systolab.compiler.backends.profile import Profile
from systolab.compiler.errors import InputError
from systolab.compiler.firmware.plan import plan_firmware
from systolab.compiler.firmware.timing import HostTime, estimate_host
from systolab.compiler.pipeline.module import HOST, SYSTOLIC
from systolab.compiler.pipeline.program import Tensors
from systolab.compiler.target import Target
from systolab.rtl.declarations import rtl_revision
from systolab.rtl.sources import read_rtl
from systolab.sim.runtime import Execution
from systolab.testbench.simulators.builds import digest
from systolab.testbench.simulators.processes import SIMULATORS
from systolab.testbench.soc import toolchain
from systolab.testbench.soc.execution import FirmwareExecution
from systolab.testbench.tools import tool_version
from systolab.testbench.verification import expected_seconds

INIT_CYCLES_A_BYTE = 5  # of programs and weights, which the library copies into its arena


@dataclass
class FirmwareDevice(RtlDevice):
    _execution: FirmwareExecution | None = field(default=None, init=False)

    def bind(
        self,
        compiled: Compiled,
        samples: Sequence[Tensors],
        engine: str,
        predicted: Mapping[int, Profile],
    ) -> Execution:
        program, simulation = self.program, self.simulation
        if others := {step.backend for step in program.steps} - {HOST, SYSTOLIC}:
            raise InputError(f"the RISC-V host has no driver for the backend {min(others)}")
        for package in (toolchain.CORE, toolchain.COMPILER):
            toolchain.package_folder(package)
        self.provenance = {
            "simulator": tool_version(SIMULATORS[simulation.simulator]),
            "rtl_sha256": digest(read_rtl(simulation.rtl).files),
            "hardware_revision": rtl_revision(simulation.rtl),
            **toolchain.versions(),
        }
        firmware = plan_firmware(program)
        each = estimate_host(firmware, Target()).cycles + sum(
            it.cycles for it in predicted.values()
        )
        total = each * len(samples)
        init = INIT_CYCLES_A_BYTE * sum(it.binary.memory_bytes for it in firmware.launches)
        seconds = expected_seconds(program.target, total + init, 1, simulation)
        self.report(Progress("golden model", expected_seconds=seconds))
        self._execution = FirmwareExecution(
            program,
            samples,
            {},
            firmware=firmware,
            simulation=simulation,
            progress=lambda activity, done: self.report(
                Progress(activity, min(done, total), total)
            ),
        )
        return self._execution

    def finish(self) -> None:
        assert self._execution
        self.build_seconds = self._execution.build_seconds
        self.simulate_seconds = self._execution.simulate_seconds

    def host_time(self) -> HostTime | None:
        return self._execution.host_time if self._execution else None

    def notes(self) -> list[str]:
        target = self.program.target
        if target.host_speed == 1 and not target.host_fpu:
            return []
        return ["host_speed and host_fpu scale the estimate; what is measured is the bench's core"]
