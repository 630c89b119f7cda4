"""The bench's files are whole whenever Python reads them."""

import pytest

from systolab.compiler.errors import ToolError
from systolab.compiler.target import Target
from systolab.testbench.driver.driver import Driver, Limits
from systolab.testbench.driver.hex_table import HexTable
from systolab.testbench.driver.trace import NEVER, read_trace
from systolab.testbench.simulators.port import Command, Reply
from systolab.testbench.simulators.processes import Build, finish, simulate
from systolab.testbench.stimulus.streams import random_stream


@pytest.mark.parametrize("simulator", ["icarus", pytest.param("verilator", marks=pytest.mark.slow)])
def test_the_trace_is_whole_after_every_wait(simulator, request):
    if simulator == "verilator":
        request.getfixturevalue("verilator")
    target = Target(rows=4, cols=4)
    binary, inputs = random_stream(target, 3, length=12)
    with simulate(Build.of(simulator, target)) as running:
        driver = finish(Driver.attach(running, target))
        finish(driver.run(binary, inputs, Limits(cycles=1)))
        reply = Reply.PENDING
        while reply is Reply.PENDING:
            reply, lines = finish(running.call(Command.WAIT, 1))
            trace = read_trace(running.folder, binary.instructions)
            assert len(trace.counters) >= lines
        running.close()
        closed = read_trace(running.folder, binary.instructions)
    assert reply is Reply.DONE and NEVER not in trace.ends
    assert (len(trace.posts), len(trace.stores)) == (len(closed.posts), len(closed.stores))


@pytest.mark.parametrize("text", ["01 02\n03 0", "01 023"])
def test_a_file_cut_short_is_named(text, tmp_path):
    (tmp_path / "events.txt").write_text(text)
    with pytest.raises(ToolError, match=r"events\.txt cut short"):
        HexTable(tmp_path / "events.txt", fields=2)
