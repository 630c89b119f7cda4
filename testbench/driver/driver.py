"""Runs programs on the bench, through its port, and gathers all that can be seen of each run."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from systolab.compiler.errors import CheckError
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.systolic.isa.registers import COUNTERS, EXTENSIONS, SIZES, Fault
from systolab.compiler.target import ISA_REVISION, Target
from systolab.compiler.tensor import Array
from systolab.sim.timing import DRAM_EVENTS, EVENTS, Timing, split_by_layer
from systolab.testbench.driver.device import Device
from systolab.testbench.driver.memory import Memory, dram_settings, memory_image
from systolab.testbench.driver.trace import NEVER, SAMPLED_COUNTERS, Trace, read_trace
from systolab.testbench.simulators.port import Command, Port, Reply

NO_WAVES = range(1, 1)
RULE_WORDS = 20  # of a bus rule's text


@dataclass(frozen=True)
class Limits:
    """When to give up on the interrupt."""

    cycles: int = 1 << 40
    quiet: int = 100_000  # cycles in which no instruction starts or ends
    stride: int = 1000  # cycles between looks at the clock

    @staticmethod
    def around(timing: Timing, slack: int) -> "Limits":
        """Lets the run, and each pause in it, take `slack` times as long as the model says."""
        events = np.sort(np.concatenate([[0, timing.cycles], timing.starts, timing.ends]))
        return Limits(slack * timing.cycles + 1000, slack * int(np.diff(events).max()) + 1000)


@dataclass(frozen=True)
class Run:
    """One launch. Without the interrupt, it has no counters and no fault."""

    binary: Binary
    target: Target
    trace: Trace
    memory: Array  # at the end, up to the constants
    waited: int  # cycles
    counters: Mapping[str, int] | None = None
    fault: Fault = Fault.NONE
    fault_index: int | None = None
    _: KW_ONLY
    revision: int = ISA_REVISION  # the hardware's
    broken_rule: tuple[int, str] | None = None  # when the first bus rule was broken, and which

    @cached_property
    def timing(self) -> Timing | None:
        """None unless every instruction ran."""
        trace = self.trace
        if self.counters is None or self.fault or NEVER in trace.ends or NEVER in trace.starts:
            return None
        cycles, totals = self.counters["cycles"], [self.counters[it] for it in SAMPLED_COUNTERS]
        sampled = {**trace.counters, cycles: totals}
        layers = split_by_layer(
            self.binary.table.layer,
            trace.ends,
            cycles,
            lambda moments: np.array([sampled[it] for it in moments.tolist()], np.int64),
            self.target.multipliers,
        )
        events = {it: self.counters[it] for it in (*EVENTS, *DRAM_EVENTS) if it in self.counters}
        return Timing(cycles, trace.starts, trace.ends, layers, events)


class Driver:
    """Make one with `attach`. Runs follow one another with no reset."""

    def __init__(self, port: Port, target: Target) -> None:
        self.port = port
        self.target = target
        self.device = Device(self)
        self.base = 0

    @staticmethod
    async def attach(port: Port, target: Target | None = None) -> "Driver":
        """Resets the bench. A target must be the RTL's; without one, the RTL is asked."""
        driver = Driver(port, target or Target())
        await driver.reset()
        if target is None:
            built = await driver.device.parameters()
            sizes: dict[str, Any] = {name: built[name] for name in SIZES}
            if sizes["post_lanes"] == sizes["cols"]:
                del sizes["post_lanes"]
            extensions = tuple(name for name in EXTENSIONS if built[name])
            revision = min(await driver.device.revision(), ISA_REVISION)
            driver.target = Target(**sizes, extensions=extensions, isa_revision=revision)
        await driver.device.check_target(driver.target)
        return driver

    @property
    def memory(self) -> Memory:
        return Memory(self.port, self.target.bus_bytes)

    async def reset(self) -> None:
        _, self.base = await self.port.call(Command.RESET, self.target.mem_latency)
        for value, is_last in dram_settings(self.target):
            await self.port.call(Command.DRAM, value, int(is_last))

    async def read_dword(self, address: int) -> int:
        return await self._register(Command.READ, address, 0)

    async def write_dword(self, address: int, value: int) -> None:
        await self._register(Command.WRITE, address, value)

    async def run(
        self,
        binary: Binary,
        inputs: Mapping[str, Array],
        limits: Limits | None = None,
        progress: Callable[[int], object] = lambda cycles: None,
        waves: range = NO_WAVES,
    ) -> Run:
        """Loads memory, launches the program and awaits the interrupt. A hang is a `Run` too."""
        revision = await self.device.revision()
        await self.memory.write(0, memory_image(binary, inputs))
        await self.begin_trace(waves)
        await self.device.start(binary, self.base)
        interrupted, waited = await self.wait(limits or Limits(), progress)
        return await self.gather(binary, interrupted, waited, revision)

    async def begin_trace(self, waves: range) -> None:
        await self.port.call(Command.TRACE, waves.start, min(waves.stop - 1, 0xFFFF_FFFF))

    async def gather(
        self, binary: Binary, interrupted: bool, waited: int, revision: int, origin: int = 0
    ) -> Run:
        """What can be seen of a launch whose addresses count from `origin` in memory."""
        trace = read_trace(self.port.folder, binary.instructions, origin)
        memory = await self.memory.read(origin, binary.constants_address)
        run = Run(binary, self.target, trace, memory, waited, revision=revision)
        if (broken := await self.broken_rule()) or not interrupted:
            return replace(run, broken_rule=broken)
        fault, index = await self.device.fault()
        counters = await self.device.counters()
        if not self.target.perf_counters:
            for number, name in enumerate(COUNTERS[1:], 1):
                counters[name] = await self.count(Command.COUNTER, number)
        if self.target.dram_timings:
            for number, name in enumerate(DRAM_EVENTS):
                counters[name] = await self.count(Command.DRAM_COUNT, number)
        return replace(run, counters=counters, fault=fault, fault_index=index)

    async def wait(
        self,
        limits: Limits,
        progress: Callable[[int], object] = lambda cycles: None,
        *,
        command: Command = Command.WAIT,
    ) -> tuple[bool, int]:
        """Whether what the command awaits came, and about how many cycles passed."""
        stride = min(limits.stride, limits.quiet, limits.cycles)
        waited, last_event, events = 0, 0, None
        while True:
            reply, count = await self.port.call(command, stride)
            waited += stride
            if count != events:
                last_event, events = waited, count
            hung = waited >= limits.cycles or waited - last_event >= limits.quiet
            if reply is not Reply.PENDING or hung:
                return reply is Reply.DONE, waited
            progress(waited)

    async def broken_rule(self) -> tuple[int, str] | None:
        """The first bus rule that was broken since the reset, after its cycle."""
        if not (await self.port.call(Command.RULE, 1))[1]:
            return None
        cycle, *words = [(await self.port.call(Command.RULE, n))[1] for n in range(1 + RULE_WORDS)]
        return cycle, b"".join(it.to_bytes(4) for it in reversed(words)).lstrip(b"\0").decode()

    async def check_bus(self) -> None:
        """CheckError if a bus rule is broken, which between launches no run would tell."""
        if broken := await self.broken_rule():
            raise CheckError("broken bus rule in cycle {:,}: {}".format(*broken))

    async def count(self, command: Command, number: int) -> int:
        low, high = [await self._register(command, number, bit) for bit in (0, 32)]
        return high << 32 | low

    async def _register(self, command: Command, address: int, value: int) -> int:
        reply, value = await self.port.call(command, int(address), int(value))
        if reply is not Reply.DONE:
            await self.check_bus()
            outcome = "gave an X" if reply is Reply.UNKNOWN else "hangs: AXI4-Lite gives no answer"
            raise CheckError(f"a {command.name.lower()} of register {address:#x} {outcome}")
        return value
