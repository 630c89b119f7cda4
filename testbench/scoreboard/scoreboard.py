"""Compares a run of the RTL with the instruction-level and cycle models."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from systolab.compiler.errors import CheckError
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.target import Target
from systolab.compiler.tensor import Array
from systolab.sim.cycles import count_cycles, describes
from systolab.sim.functional import Values, check
from systolab.sim.functional.machine import Machine
from systolab.sim.timing import Timing
from systolab.testbench.driver.driver import Driver, Limits, Run
from systolab.testbench.scoreboard.divergence import Divergence
from systolab.testbench.scoreboard.termination import check_termination
from systolab.testbench.scoreboard.timings import compare_timing
from systolab.testbench.scoreboard.writes import compare_writes


@dataclass(frozen=True)
class Verdict:
    """`divergences` has the first in what was written, in timing, and in how the run ended."""

    divergences: tuple[Divergence, ...]
    values: Values | None  # the RTL's, if it wrote all that it should


class Scoreboard:
    """Checks a program against the models: each byte written, start, end and counter.

    On hardware that is older than the cycle model, it checks only the bytes. Without
    `check_values` a byte may have any value but X, and must still go to its address.
    """

    def __init__(
        self,
        binary: Binary,
        target: Target,
        *,
        check_cycles: bool = True,
        timing: Timing | None = None,
        check_values: bool = True,
    ) -> None:
        check(binary, target)
        self.binary = binary
        self.target = target
        self.check_cycles = check_cycles
        self.check_values = check_values
        self.timing = timing or count_cycles(binary.table, target, code_address=binary.code_address)

    @cached_property
    def limits(self) -> Limits:
        return Limits.around(self.timing, slack=2 if self.check_cycles else 16)

    async def check(self, driver: Driver, inputs: Mapping[str, Array]) -> Values:
        """Runs the program, and gives what the RTL computed; CheckError if that is wrong."""
        verdict = self.compare(inputs, await driver.run(self.binary, inputs, self.limits))
        if verdict.divergences or verdict.values is None:
            raise CheckError("\n".join(map(str, verdict.divergences)))
        return verdict.values

    def expect(self, inputs: Mapping[str, Array]) -> Values:
        return Machine(self.binary, self.target, inputs).run()

    def compare(self, inputs: Mapping[str, Array], run: Run) -> Verdict:
        return self.compare_with(self.expect(inputs), run)

    def compare_with(self, expected: Values, run: Run) -> Verdict:
        values, wrong_write = compare_writes(run, expected, self.check_values)
        timed = self.check_cycles and describes(run.revision)
        wrong_time = compare_timing(run, self.timing) if timed else None
        found = filter(None, [wrong_write, check_termination(run), wrong_time])
        return Verdict(tuple(sorted(found, key=lambda divergence: divergence.cycle)), values)
