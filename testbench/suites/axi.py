"""The whole block against cocotbext-axi, with random stalls on every channel of both interfaces.

Values must be exact, and so must every byte that no store names. Cycles are not checked: the cycle
model describes our own memory's timing.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from random import Random
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, First, RisingEdge, Timer
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam, AxiSlave

from systolab.compiler.systolic.binary import Binary
from systolab.compiler.systolic.isa import Load, Store
from systolab.compiler.systolic.isa.encoding import encode
from systolab.compiler.systolic.isa.registers import Fault
from systolab.sim.cycles import count_cycles
from systolab.sim.functional.machine import Machine
from systolab.testbench.axi.monitor import AxiMonitor
from systolab.testbench.driver.device import Device
from systolab.testbench.driver.memory import after_stores, memory_image
from systolab.testbench.stimulus.streams import random_stream
from systolab.testbench.suites.setting import current

PERIOD_NS = 2
SLACK = 60  # how many times the model's cycles a stalled run may take
REGISTER_CYCLES = 20_000  # for all the register accesses of one run


class AxiBench:
    """The top module with its clock, a host, and monitors on both interfaces."""

    def __init__(self, dut: Any, memory: type, **options: Any) -> None:
        self.dut, self.setting, self.random = dut, current(), Random(cocotb.RANDOM_SEED)
        self.base = self.random.randrange(1 << 19) << 12
        dut.rst_i.value = 1
        Clock(dut.clk_i, PERIOD_NS, "ns").start(start_high=False)
        clocking = dut.clk_i, dut.rst_i
        self.memory = memory(AxiBus.from_prefix(dut, "m_axi"), *clocking, **options)
        host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), *clocking)
        self.device = Device(host)
        self.monitors = [AxiMonitor(dut, prefix, *clocking) for prefix in ("m_axi", "s_axil")]
        for side in (self.memory, host):
            for half, names in ((side.write_if, ("aw", "w", "b")), (side.read_if, ("ar", "r"))):
                half.log.setLevel(logging.ERROR)
                for name in names:
                    getattr(half, f"{name}_channel").set_pause_generator(self.pauses())

    async def reset(self) -> None:
        self.dut.rst_i.value = 1
        await ClockCycles(self.dut.clk_i, 3)
        self.dut.rst_i.value = 0
        await RisingEdge(self.dut.clk_i)

    async def run(self, binary: Binary) -> tuple[Fault, int | None]:
        """Gives the fault. At the interrupt, no burst may be left in flight."""
        cycles = SLACK * count_cycles(binary.table, self.setting.target).cycles
        running = cocotb.start_soon(self._run(binary))
        await First(running, Timer((cycles + REGISTER_CYCLES) * PERIOD_NS, "ns"))
        assert running.done(), "the run hangs"
        return running.result()

    async def _run(self, binary: Binary) -> tuple[Fault, int | None]:
        await self.device.check_target(self.setting.target)
        await self.device.start(binary, self.base)
        while not self.dut.irq_o.value:
            await RisingEdge(self.dut.irq_o)
        assert self.monitors[0].idle, "the interrupt came with a burst in flight"
        assert self.dut.m_axi_arid.value == self.dut.m_axi_awid.value == 0
        return await self.device.fault()

    def pauses(self) -> Iterator[bool]:
        """Spells of no stalls, of scattered ones, and of a dead stop."""
        while True:
            share = self.random.choice([0, 0, 0.3, 0.6, 1])
            for _ in range(self.random.randint(1, 40)):
                yield self.random.random() < share


async def _check_stream(block: AxiBench, length: int, kinds: tuple[str, ...]) -> None:
    target = block.setting.target
    binary, inputs = random_stream(target, block.random.getrandbits(32), length, kinds)
    image = memory_image(binary, inputs)
    block.memory.write(block.base, image.tobytes())
    assert await block.run(binary) == (Fault.NONE, None)
    values = Machine(binary, target, inputs).run()
    want = after_stores(image, binary, values)
    got = np.frombuffer(block.memory.read(block.base, want.size), np.uint8)
    checked = np.ones(want.size, bool)
    if not block.setting.check_values:  # then only what no store names
        checked = want != after_stores(~image, binary, values)
    np.testing.assert_array_equal(got[checked], want[checked])


@cocotb.test()
async def stalls(dut: Any) -> None:
    block = AxiBench(dut, AxiRam, size=1 << 32)
    await block.reset()
    for kinds in (("load", "store"), ("conv", "depthwise", "pool", "store")) * block.setting.effort:
        await _check_stream(block, 25, kinds)
    assert all(all(monitor.transfers.values()) for monitor in block.monitors)
    assert any(block.monitors[0].stalls.values())


@cocotb.test()
async def reset_under_stalls(dut: Any) -> None:
    """A reset lowers a VALID that waits for its READY, and the next program is exact."""
    block = AxiBench(dut, AxiRam, size=1 << 32)
    await block.reset()
    binary, _ = random_stream(block.setting.target, 0, 1)
    binary = replace(binary, code=encode([Load(write_banks=1), Store(wait_load=1, read_banks=1)]))
    write, read = block.memory.write_if, block.memory.read_if
    for name, channel in (
        ("ar", read.ar_channel),
        ("aw", write.aw_channel),
        ("w", write.w_channel),
    ):
        block.memory.write(block.base + binary.code_address, binary.code)
        channel.set_pause_generator(repeat(True))
        await block.device.start(binary, block.base)
        for _ in range(REGISTER_CYCLES):
            if dut[f"m_axi_{name}valid"].value:
                break
            await RisingEdge(dut.clk_i)
        await ClockCycles(dut.clk_i, 2)
        assert dut[f"m_axi_{name}valid"].value, f"{name}valid waits for {name}ready"
        await block.reset()
        channel.set_pause_generator(block.pauses())
    await _check_stream(block, 4, ("load", "store"))


class _Image:
    """Memory that makes the slave answer SLVERR outside it."""

    def __init__(self) -> None:
        self.base, self.data = 0, bytearray()

    async def read(self, address: int, length: int) -> bytes:
        return bytes(self.data[self._span(address, length)])

    async def write(self, address: int, data: bytes) -> None:
        self.data[self._span(address, len(data))] = data

    def _span(self, address: int, length: int) -> slice:
        if not self.base <= address <= self.base + len(self.data) - length:
            raise IndexError(address)
        return slice(address - self.base, address - self.base + length)


@cocotb.test()
async def errors_under_stalls(dut: Any) -> None:
    """After an error response, every burst that began still runs to its end by the rules."""
    block = AxiBench(dut, AxiSlave, target=(image := _Image()))
    await block.reset()
    banks = {"read_banks": 0xFFFF, "write_banks": 0xFFFF}
    for kind in (Load, Store) * block.setting.effort:
        binary, inputs = random_stream(block.setting.target, block.random.getrandbits(32), 4)
        index, loads = len(binary.instructions), sum(type(i) is Load for i in binary.instructions)
        faulty = kind(external=1 << 30, length=200, lines=12, wait_load=loads + 1, **banks)
        binary = replace(binary, code=binary.code + encode([Load(length=200, **banks), faulty]))
        image.base, image.data = block.base, bytearray(memory_image(binary, inputs))
        assert await block.run(binary) == (Fault.BUS, index + 1)


@cocotb.test()
async def error_far_into_a_program(dut: Any) -> None:
    """The index keeps all its bits. Fetch's count is set ahead, in place of 16 million jobs."""
    block = AxiBench(dut, AxiSlave, target=(image := _Image()))
    await block.reset()
    far = (1 << 24) - 32
    for kind in (Load, Store):
        binary, inputs = random_stream(block.setting.target, 0, 1)
        banks = {"read_banks": 1, "write_banks": 1}
        code = encode([Load(**banks), kind(external=1 << 30, wait_load=1, **banks)])
        binary = replace(binary, code=code)
        image.base, image.data = block.base, bytearray(memory_image(binary, inputs))
        running = cocotb.start_soon(block.run(binary))
        await First(running, RisingEdge(dut.m_axi_arvalid))
        dut.fetch.taken_q.value = far
        assert await running == (Fault.BUS, far + 1)
