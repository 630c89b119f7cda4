"""Follows up a first divergence: a reproducer that shows it, its cause, and a waveform."""

from collections.abc import Iterator
from pathlib import Path

from systolab.compiler.errors import InputError
from systolab.compiler.formats.output_folder import OutputFolder
from systolab.testbench.diagnosis.isolation import isolate
from systolab.testbench.diagnosis.reproducer import Reproducer, shrink
from systolab.testbench.diagnosis.rerun import Rerunner
from systolab.testbench.export import export_launches
from systolab.testbench.scoreboard.divergence import Divergence

FOLDER = "failure"
CYCLES_BEFORE, CYCLES_AFTER = 1000, 50  # of a waveform, around the divergence


def diagnose(
    rerunner: Rerunner, reproducer: Reproducer, first: Divergence, out: Path | None
) -> Iterator[str]:
    """Findings, a line each. Files go in `out`, if there is one."""
    alone = False
    if first.index is not None:
        layer = reproducer.binary.layer_name(reproducer.binary.instructions[first.index].layer)
        for attempt, smaller in enumerate(shrink(reproducer, rerunner.target, first.index)):
            found = rerunner.verdict(smaller).divergences
            if again := next((other for other in found if other.kind is first.kind), None):
                reproducer, first, count = smaller, again, len(smaller.binary.instructions)
                alone = not attempt
                company = ", and fails only with its neighbours" if attempt else ""
                yield f"its reproducer has {count} instructions of layer {layer}{company}"
                break
        else:
            yield "it does not show in that layer alone, so it depends on what ran before"
    if first.of_data:
        yield from isolate(rerunner, reproducer, first, alone=alone)
    if out is not None:
        binary, inputs, target = reproducer.binary, reproducer.inputs, rerunner.target
        try:
            checks = rerunner.check_cycles, rerunner.check_values
            export_launches([binary], inputs, target, out / FOLDER, rerunner.rtl, *checks)
        except InputError as error:  # the verdict matters more than its replay
            yield f"the reproducer is not saved: {error}"
            return
        window = range(max(0, first.cycle - CYCLES_BEFORE), first.cycle + CYCLES_AFTER)
        waves = rerunner.record(reproducer, window, out / FOLDER / "waves.vcd")
        yield f"{waves} has it in cycle {first.cycle:,}, and `make` in that folder replays it"


def clear_diagnosis(out: Path, rtl: Path | None) -> None:
    """Removes an earlier run's files, so that they are not taken for this one's."""
    mending = rtl and rtl.resolve().is_relative_to((out / FOLDER).resolve())  # that very copy
    OutputFolder(out).remove("waves.vcd", *([] if mending else [f"{FOLDER}/**/*"]))
