"""What each instruction adds to the counts of `timing.EVENTS`."""

import math

from systolab.compiler.integers import ceil_div
from systolab.compiler.systolic.isa import (
    INSTRUCTION_BYTES,
    Conv,
    Depthwise,
    Instruction,
    Load,
    Mode,
    Move,
    Post,
    Relative,
    Store,
    Table,
    Vector,
    Window,
)
from systolab.compiler.systolic.isa.table import InstructionTable
from systolab.compiler.systolic.isa.timing import (
    parameter_planes,
    passes_of,
    stream_of,
    strip_count,
    table_bytes,
    vector_lanes,
)
from systolab.compiler.target import Target
from systolab.sim.timing import EVENTS

LOADED = ("external_read_activation", "external_read_weight", "external_read_parameter")


def events_by_layer(table: InstructionTable, target: Target) -> dict[int, dict[str, int]]:
    totals = table.totals_by_layer(lambda form: _events(form, target))
    return {layer: dict(zip(EVENTS, counts, strict=True)) for layer, counts in totals.items()}


def _events(i: Instruction, target: Target) -> list[int]:
    events = dict.fromkeys(EVENTS, 0)
    events["external_read_instruction"] = INSTRUCTION_BYTES
    match i:
        case Load():
            events[LOADED[i.space]] += i.planes * i.lines * i.length
        case Store():
            events["external_write_activation"] += i.planes * i.lines * i.length
        case Window():
            _count_window(events, i, target)
        case Post():
            _count_post(events, i, target)
        case Table():
            events["parameter_read"] += table_bytes(i)
        case Vector():
            _count_vector(events, i, target)
        case Move():
            written = "weight_write" if i.to_weights else "scratchpad_write_output"
            for name in ("scratchpad_read_residual", written):
                events[name] += i.height * i.width * i.channels
    return list(events.values())


def _count_window(events: dict[str, int], window: Window, target: Target) -> None:
    w, stream = window, stream_of(window, target)
    pixels, taps = w.height * w.width, w.taps_y * w.taps_x
    if isinstance(w, Conv):
        passes = taps * ceil_div(w.run, target.rows)
        elements = pixels * taps * w.run * ceil_div(w.channels, target.cols)
    elif isinstance(w, Depthwise):
        passes, elements = 1, math.prod(w.streamed) * w.channels
    else:
        passes, elements = taps, pixels * taps * w.channels
    events["macs"] += stream.work.macs
    events["scratchpad_read_input"] += elements << w.element
    events["weight_read"] += stream.lines * w.channels
    events["accumulator_read"] += (passes - 1 + w.accumulate) * pixels * w.channels
    events["accumulator_write"] += passes * pixels * w.channels


def _count_post(events: dict[str, int], post: Post, target: Target) -> None:
    values = post.height * post.width * post.channels
    events["post_values"] += values
    events["accumulator_read"] += values + isinstance(post, Relative) * post.channels
    events["vector_steps"] += values * (passes_of(post) - 1)
    events["parameter_read"] += parameter_planes(post, target) * post.channels
    events["scratchpad_read_residual"] += values * post.add
    events["scratchpad_write_output"] += values << post.element


def _count_vector(events: dict[str, int], vector: Vector, target: Target) -> None:
    rows, channels = vector.rows, vector.channels
    words = strip_count(channels, vector_lanes(vector, target), target)
    events["vector_steps"] += rows * channels * passes_of(vector)
    events["parameter_read"] += parameter_planes(vector, target) * channels
    events["scratchpad_write_output"] += rows * vector.shape[2] << vector.element
    for it in vector.operands:
        elements = words if it.mode == Mode.ROWS else channels
        events["scratchpad_read_residual"] += rows * elements << it.element
