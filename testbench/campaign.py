"""Many random programs on one simulator, with no reset between them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from systolab.compiler.discovery import load_backends
from systolab.compiler.errors import CheckError
from systolab.compiler.pipeline import compile_graph
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.target import Target
from systolab.sim.comparison import Comparison
from systolab.sim.functional import Values
from systolab.sim.golden import evaluate
from systolab.testbench.driver import Driver
from systolab.testbench.networks import random_network
from systolab.testbench.scoreboard import Scoreboard
from systolab.testbench.shrinking import Case
from systolab.testbench.simulators import Build, finish, simulate
from systolab.testbench.streams import random_stream


@dataclass
class Campaign:
    """What was compared. A failure names its seed, which replays it."""

    programs: int = 0
    instructions: int = 0
    values: int = 0
    cycles: int = 0
    failures: list[str] = field(default_factory=list)


def run_campaign(
    target: Target, seeds: Iterable[int], simulator: str = "verilator", rtl: Path | None = None
) -> Campaign:
    """Even seeds are raw instruction streams; odd ones are compiled networks of 1 to 4 layers."""
    campaign = Campaign()
    with simulate(Build.of(simulator, target, rtl)) as running:
        driver = finish(Driver.attach(running, target))

        def run(case: Case) -> Values:
            scoreboard = Scoreboard(case.binary, target)
            values = finish(scoreboard.check(driver, case.inputs))
            campaign.instructions += len(case.binary.instructions)
            campaign.values += sum(data.size for data in (*values.posts, *values.stores))
            campaign.cycles += scoreboard.timing.cycles
            return values

        for seed in seeds:
            before = campaign.instructions
            try:
                if seed % 2:
                    _run_network(target, seed, run)
                else:
                    run(Case(*random_stream(target, seed)))
            except CheckError as error:
                campaign.failures.append(f"seed {seed}: {error}")
                finish(driver.reset())
            campaign.programs += campaign.instructions > before
    return campaign


def _run_network(target: Target, seed: int, run: Callable[[Case], Values]) -> None:
    """Runs each start of the device on golden inputs, and holds it to the golden model too."""
    graph, inputs = random_network(target, seed, layers=1 + seed // 2 % 4)
    program = compile_graph(graph, target, load_backends())
    golden, comparison = evaluate(graph, inputs), Comparison(program, [inputs])
    for step in program.steps:
        if isinstance(step.artefact, Binary):
            values = run(Case(step.artefact, golden))
            comparison.check(step, 0, values.outputs, values)
    if comparison.failures:
        raise CheckError("\n".join(comparison.failures))
