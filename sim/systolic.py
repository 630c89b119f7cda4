"""Hands the systolic backend its models, which the compiler cannot import, through its hooks."""

import copy
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from systolab.compiler.backends.backend import Backend
from systolab.compiler.backends.discovery import load_backends
from systolab.compiler.backends.profile import ArrayUse, LayerProfile, Profile, Timeline
from systolab.compiler.integers import ceil_div
from systolab.compiler.pipeline.module import SYSTOLIC
from systolab.compiler.pipeline.program import Step
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.systolic.isa import Conv, Depthwise, Instruction, Post, Producer, Vector
from systolab.compiler.systolic.isa.timing import pass_cycles
from systolab.compiler.target import Target
from systolab.sim.cycles import count_cycles
from systolab.sim.timing import LayerTiming, Timing


def modelled_backends(specs: Iterable[str | Path | Backend] = ()) -> list[Backend]:
    """The backends to compile and run with. A user's own object is left as it was."""
    return [_with_models(it) if runs_on_array(it) else it for it in load_backends(specs)]


def runs_on_array(backend: Backend) -> bool:
    """Whether it is the systolic backend or an extension, and has no executor of its own."""
    return backend.name == SYSTOLIC and not backend.executors


def _with_models(given: Backend) -> Backend:
    backend = copy.copy(given)
    if not backend.cycle_model:
        backend.set_cycle_model(_predict)
    if not backend.load_check:
        backend.set_load_check(_check)
    return backend


def _check(binary: Binary, target: Target) -> None:
    from systolab.sim.functional import check  # an estimate needs none of that model

    check(binary, target)


def footprint(artefacts: Iterable[object]) -> dict[str, int] | None:
    """The bytes of external memory that these launches need. They share the room for tensors."""
    if not (binaries := [it for it in artefacts if isinstance(it, Binary)]):
        return None
    return {
        "constants": sum(it.constants.type.nbytes for it in binaries),
        "code": sum(len(it.code) for it in binaries),
        "tensors": max(
            it.memory_bytes - it.constants.type.nbytes - len(it.code) for it in binaries
        ),
    }


def _predict(binary: Binary, target: Target) -> Profile:
    timing = count_cycles(binary.table, target, code_address=binary.code_address)
    return profile_of(binary, target, timing)


def profile_of(binary: Binary, target: Target, timing: Timing) -> Profile:
    """The cycle model's or the RTL's timing, by the names of the binary's layers."""
    uses, code = _array_uses(binary, target), binary.table
    parts, layers = {part.layer: part for part in timing.layers}, []
    for number, name in enumerate(binary.layers):
        part = parts.get(number, LayerTiming(number, {}, None))
        use, plan = uses.get(number), binary.plans.get(name)
        layers.append(LayerProfile(name, part.cycles, part.causes, part.events, use, plan))
    timeline = Timeline(code.layer, code.opcode, timing.starts, timing.ends)
    return Profile(int(timing.cycles), layers, timing.events, timeline)


def _array_uses(binary: Binary, target: Target) -> dict[int, ArrayUse]:
    totals = binary.table.totals_by_layer(lambda form: _array_use(form, target))
    return {layer: ArrayUse(bool(it[0]), *it[1:]) for layer, it in totals.items() if it[1]}


def _array_use(window: Instruction, target: Target) -> tuple[int, ...]:
    """The fields of an `ArrayUse`."""
    if not isinstance(window, Conv | Depthwise):
        return (0,) * len(fields(ArrayUse))
    tiles = ceil_div(window.channels, target.cols)
    taps, outputs = window.taps_y * window.taps_x, window.height * window.width
    if isinstance(window, Conv):
        folds = taps * ceil_div(window.run, target.rows)
        tile_cycles, depth = folds * outputs, taps * window.run
    else:
        folds, depth, tile_cycles = 1, taps, pass_cycles(window)
    filled = window.channels * depth * outputs
    idle_columns = (tiles * target.cols - window.channels) * target.rows * tile_cycles
    idle_rows = window.channels * target.rows * tile_cycles - filled
    slots = filled, idle_columns, idle_rows
    return isinstance(window, Depthwise), tiles * folds, tiles * tile_cycles, *slots


def unprobed_layers(step: Step) -> list[str]:
    """Those whose results the array neither shows by a probe nor leaves in memory."""
    if not isinstance(binary := step.artefact, Binary):
        return []
    producers = enumerate(it for it in binary.instructions if isinstance(it, Producer))
    hidden, shown, posts = set[int](), set[int](), set[int]()
    for place, it in producers:
        if place in binary.probes:
            shown.add(it.layer)
        elif isinstance(it, Post | Vector):  # a Move may only copy, and then has none
            (posts if isinstance(it, Post) else hidden).add(it.layer)
    stored = {node.layer.name for node in step.graph.nodes if node.output in step.outputs}
    names = (binary.layer_name(layer) for layer in sorted(posts | hidden - shown))
    return [name for name in names if name not in stored]
