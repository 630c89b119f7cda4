"""When things happened in one launch, as the cycle model or the RTL tells it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolab.compiler.systolic.isa.registers import STATES

CAUSES = {
    "useful": "useful work",
    "idle_cells": "idle cells",
    "fill_drain": "fill and drain",
    "weight_load": "weight load",
    "memory": "waiting on memory",
    "post": "post-processing",
    "control": "control",
    "vector": "vector work",
}

EVENTS = {
    "macs": "multiply-accumulates of cells that held real operands",
    "post_values": "values through post-processing",
    "external_read_activation": "bytes loaded into the scratchpad",
    "external_read_weight": "bytes loaded into the weight buffer",
    "external_read_parameter": "bytes loaded into the parameter buffer",
    "external_read_instruction": "bytes of instructions fetched",
    "external_write_activation": "bytes stored",
    "scratchpad_read_input": "bytes of windows streamed, padding included",
    "scratchpad_read_residual": "bytes of residuals and of vector operands read",
    "scratchpad_write_output": "bytes written by post-processing and vector work",
    "weight_read": "bytes read from the weight buffer",
    "parameter_read": "bytes read from the parameter buffer",
    "accumulator_read": "sums read",
    "accumulator_write": "sums written",
    "vector_steps": "steps that lanes ran on a value, for vector work and residual adds",
    "weight_write": "bytes moved from the scratchpad to the weight buffer",
}

# With a DRAM, the events have these too. The bench counts them, not the accelerator.
DRAM_EVENTS = {
    "dram_accesses": "bursts, counted once for each row that they touch",
    "dram_activates": "DRAM accesses that had to open their row; the others are row hits",
    "dram_bytes": "bytes of the DRAM's whole columns that were read or written",
    "dram_turns": "changes between reading and writing",
    "dram_refreshes": "refreshes of all the DRAM's banks",
}

# Revision 1 had none of these. A stored file may lack them, and a table has their columns last.
ADDED_CAUSES, ADDED_EVENTS = ("vector",), ("vector_steps", "weight_write")
FIRST_CAUSES = tuple(it for it in CAUSES if it not in ADDED_CAUSES)
FIRST_EVENTS = tuple(it for it in EVENTS if it not in ADDED_EVENTS)


def completed(counts: Mapping[str, int], added: Sequence[str]) -> dict[str, int]:
    """Stored counts, with 0 for each added name that they lack. Empty ones stay empty."""
    return {**counts, **{name: 0 for name in added if counts and name not in counts}}


@dataclass(frozen=True)
class LayerTiming:
    """A cycle belongs to the oldest unfinished layer; an event to its instruction's layer."""

    layer: int  # the instructions' `layer` field
    causes: Mapping[str, int]  # cycles, by the keys of CAUSES
    events: Mapping[str, int] | None  # by the keys of EVENTS; the RTL counts only their totals

    @property
    def cycles(self) -> int:
        return sum(self.causes.values())


@dataclass(frozen=True)
class Timing:
    """Cycles count from the start command to the interrupt."""

    cycles: int
    starts: NDArray[np.int64]  # of each instruction, in program order
    ends: NDArray[np.int64]
    layers: tuple[LayerTiming, ...]  # in rising order; their cycles add up to `cycles`
    events: Mapping[str, int]  # totals, by the keys of EVENTS


def split_by_layer(
    layers: NDArray[np.int64],
    ends: NDArray[np.int64],
    cycles: int,
    counters_at: Callable[[NDArray[np.int64]], NDArray[np.int64]],
    multipliers: int,
) -> tuple[LayerTiming, ...]:
    """Shares a run's cycles out among its layers, by cause.

    `layers` and `ends` are each instruction's. A layer ends when all instructions of it and of
    lower layers have ended, and the last with the run. `counters_at(cycles)` gives the counters
    `cycles`, STATES and `macs` as they stand in each of those. Of the streaming cycles, those that
    the multiply-accumulates would fill are useful.
    """
    numbers, indices = np.unique(layers, return_inverse=True)
    bounds = np.zeros(len(numbers), np.int64)
    np.maximum.at(bounds, indices, ends)
    bounds[-1:] = cycles
    timings, before = [], dict.fromkeys(CAUSES, 0)
    counters = counters_at(np.maximum.accumulate(bounds)).tolist()
    for layer, (_, *states, macs) in zip(numbers.tolist(), counters, strict=True):
        so_far = dict(zip(STATES, states, strict=True), useful=macs // multipliers)
        so_far["idle_cells"] = so_far["streaming"] - so_far["useful"]
        timings.append(LayerTiming(layer, {c: so_far[c] - before[c] for c in CAUSES}, None))
        before = so_far
    return tuple(timings)
