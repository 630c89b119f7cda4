"""A directed test of your own. Run it with `systolab regress --tests examples/directed`."""

import cocotb
import numpy as np

from systolab.testbench.kit import Conv, Load, Post, Scoreboard, Space, attach, directed


@cocotb.test()
async def outer_product(dut):
    driver = await attach(dut)
    column, row = np.int8([1, -2, 3, -128]), np.int8([2, -128])
    program = [
        Load(space=Space.SCRATCHPAD, length=4),
        Load(space=Space.WEIGHTS, external=4, length=2),
        Conv(width=4, channels=2, limit_y=1, limit_x=4, step_x=1),
        Post(width=4, channels=2, element=2, output=64, output_x=8),
    ]
    binary, inputs = directed(program, driver.target, np.concatenate([column, row]))
    values = await Scoreboard(binary, driver.target).check(driver, inputs)
    np.testing.assert_array_equal(values.posts[0][0], np.outer(np.int32(column), row))
