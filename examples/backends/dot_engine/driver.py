"""The cocotb driver: streams job.npz through the engine, and writes result.npz."""

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge

PATIENCE = 1000  # cycles in which nothing goes in or out, after which the engine has hung


@cocotb.test()
async def run_job(dut):
    job = np.load("job.npz")
    dut.rst_i.value, dut.valid_i.value = 1, 0
    Clock(dut.clk_i, 2).start()
    for _ in range(2):
        await FallingEdge(dut.clk_i)
    dut.rst_i.value = 0
    runs = [await run_sample(dut, rows, job["weights"], job["bias"]) for rows in job["samples"]]
    sums, cycles = zip(*runs, strict=True)
    np.savez("result.npz", sums=sums, cycles=cycles)


async def run_sample(dut, rows, weights, bias):
    """`weights` is [passes, depth, lanes]. Gives every sum, and the cycles that they took."""
    beats, sums, cycles, idle = each_beat(rows, weights, bias), [], 0, 0
    while len(sums) < len(rows) * bias.size:
        await FallingEdge(dut.clk_i)
        cycles, idle = cycles + 1, idle + 1
        beat = next(beats, None) if dut.ready_o.value else None
        dut.valid_i.value = beat is not None
        for port, value in (beat or {}).items():
            dut[port].value, idle = value, 0
        if dut.valid_o.value:
            sums.append(dut.sum_o.value.to_signed())
            idle = 0
        assert idle < PATIENCE, "the engine hangs"
    return sums, cycles


def each_beat(rows, weights, bias):
    for row in rows:
        for lines, start in zip(weights, bias, strict=True):
            for step, (value, line) in enumerate(zip(row, lines, strict=True)):
                yield {
                    "first_i": step == 0,
                    "last_i": step == len(row) - 1,
                    "x_i": int(value),
                    "weights_i": int.from_bytes(line.tobytes(), "little"),
                    "bias_i": int.from_bytes(start.tobytes(), "little"),
                }
