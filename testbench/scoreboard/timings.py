"""Checks each instruction's start and end, and every counter, against the cycle model."""

import numpy as np

from systolab.sim.functional.checks import describe
from systolab.sim.timing import Timing
from systolab.testbench.driver.driver import Run
from systolab.testbench.driver.trace import NEVER
from systolab.testbench.scoreboard.divergence import Divergence, DivergenceKind


def compare_timing(run: Run, model: Timing) -> Divergence | None:
    return _first_event(run, model) or _first_count(run, model)


def _first_event(run: Run, model: Timing) -> Divergence | None:
    rtl = np.stack([run.trace.ends, run.trace.starts])
    due = np.stack([model.ends, model.starts])
    when = np.ma.masked_where((rtl == due) | (rtl == NEVER), np.minimum(rtl, due))
    if not when.count() or (due[rtl == NEVER] < when.min()).any():  # the latter is a hang's doing
        return None
    started, index = map(int, np.unravel_index(when.argmin(), when.shape))
    cycle, model_cycle = int(rtl[started, index]), int(due[started, index])
    unit = f"the {run.binary.instructions[index].unit.name.lower()} unit"
    cause = f"when {unit} takes an instruction, and at issue and fetch"
    if not started:
        cause = f"{unit}; that assumes that dispatch gave it the right instruction"
    detail = (
        f"{describe(run.binary, index)} {'started' if started else 'ended'} "
        f"{_lateness(cycle - model_cycle)}; the cycle model says {model_cycle:,}\n"
        f"  all before it was on time, so look at {cause}\n"
        f"  if the change is meant, use --check values"
    )
    return Divergence(DivergenceKind.TIMING, cycle, index, detail)


def _first_count(run: Run, model: Timing) -> Divergence | None:
    if (rtl := run.timing) is None:
        return None
    if rtl.cycles != model.cycles:
        detail = f"the interrupt came {_lateness(rtl.cycles - model.cycles)}"
        return Divergence(DivergenceKind.TIMING, rtl.cycles, None, detail)
    counts = [(name, rtl.events[name], count) for name, count in model.events.items()]
    counts += [
        (f"{cause} in layer {run.binary.layer_name(layer.layer)}", measured.causes[cause], count)
        for layer, measured in zip(model.layers, rtl.layers, strict=True)
        for cause, count in layer.causes.items()
    ]
    for name, counted, count in counts:
        if counted != count:
            detail = f"{name} is {counted:,}, and the cycle model says {count:,}"
            return Divergence(DivergenceKind.COUNTER, rtl.cycles, None, detail)
    return None


def _lateness(cycles: int) -> str:
    return f"{abs(cycles):,} cycle{'s' * (abs(cycles) > 1)} {'late' if cycles > 0 else 'early'}"
