"""The search's estimate, and its ranking of finalists, against the cycle model."""

import numpy as np
import pytest

import systolab
from systolab.compiler.kit import Phase
from systolab.compiler.systolic.kernels.workload import workloads
from systolab.compiler.systolic.kit import systolic_backend
from systolab.compiler.systolic.planning.banks import free_banks
from systolab.compiler.systolic.planning.cost import estimate
from systolab.compiler.systolic.planning.search import search
from systolab.compiler.systolic.tiles.tilings import Tilings

TARGETS = [
    systolab.Target(),
    systolab.Target(rows=4, cols=4, bus_bytes=4),
    systolab.Target(rows=32, cols=32, mem_latency=100),
    systolab.Target(rows=12, cols=20, scratchpad_kib=80, weight_kib=24, bus_bytes=8),
    systolab.Target(rows=33, cols=9, accumulator_kib=20, bus_bytes=32, mem_latency=7),
]


def layers(count):
    random = np.random.default_rng(1)
    for index in range(count):
        side, depth, filters = (random.choice(it) for it in ([7, 14, 28], [3, 24, 64], [8, 40, 96]))
        conv = f"conv2d:in={side}x{side}x{depth},pad=same,stride={random.choice([1, 1, 2])}"
        spec = [
            f"{conv},out={filters},kernel=3x3",
            f"{conv},out={filters},kernel=1x1",
            f"{conv},out={depth},kernel=3x3,groups={depth}",
            f"gemm:m={random.choice([1, 50, 200])},n={2 * filters},k={8 * depth}",
        ][index % 4]
        yield spec, TARGETS[index % len(TARGETS)]


def planned(spec, target, schedule=None, disable=()):
    """The cycles of a layer, their estimate, and the finalists of its search."""
    seen = []

    def look(function, context):
        loads = workloads(function, context)
        [(load, room)] = zip(loads, free_banks(function, loads, target), strict=True)
        guess = estimate(load, Tilings.of(load.task, function.body[0].loops), target, len(room))
        seen.extend([guess.cycles[0], search(load, target, len(room))])
        return function

    backend = systolic_backend()
    backend.add_dialect_pass(Phase.TIR_PHASE_0, look)
    options = {"backends": [backend], "disable": ["packing", *disable], "schedule": schedule}
    result = systolab.estimate(spec, target, **options)
    return result.cycles.model, *seen


def search_of(spec, target):
    return planned(spec, target, disable=["search"])[2]


def schedule_of(spec, finalist):
    return {spec.partition(":")[0]: [[it.axis, it.step] for it in finalist.loops]}


@pytest.mark.slow
def test_the_estimate_is_close_to_the_cycle_model():
    errors = {}
    for spec, target in layers(60):
        favourite = search_of(spec, target)[0]
        cycles, guess, _ = planned(spec, target, schedule_of(spec, favourite))
        assert abs(guess - cycles) <= 0.2 * cycles + 2 * target.mem_latency, (spec, target)
        errors[spec, target] = abs(guess / cycles - 1)
    assert np.mean(list(errors.values())) <= 0.06


def test_no_finalist_is_faster_than_the_choice_and_a_neighbour_can_beat_them_all():
    overruled = climbed = 0
    for spec, target in layers(8):
        cycles, _, finalists = planned(spec, target)
        schedules = [schedule_of(spec, it) for it in finalists]
        each = [systolab.estimate(spec, target, schedule=it).cycles.model for it in schedules]
        assert cycles <= min(each), spec
        overruled += min(each) < each[0]
        climbed += cycles < min(each)
    assert overruled and climbed


def test_short_passes_are_priced_by_the_few_that_a_deep_array_has_in_flight():
    spec, target = (
        "conv2d:in=48x48x16,out=16,kernel=3x3,stride=2,groups=16",
        systolab.Target(64, 64, bus_bytes=128),
    )
    cycles, guess, _ = planned(spec, target, {"conv2d": [["y", 4], ["x", 4]]})
    assert guess == pytest.approx(cycles, rel=0.2)


@pytest.mark.parametrize(
    ("spec", "fields", "more"),
    [
        # A smaller weight buffer's depths stay among the candidates.
        ("gemm:m=256,n=256,k=256", {"rows": 64, "cols": 64}, {"weight_kib": 512}),
        ("gemm:m=1,n=10,k=200", {"bus_bytes": 32}, {"weight_kib": 48}),
        # The whole input would fit, but the array would wait for all of it.
        (
            "conv2d:in=56x56x64,out=24,kernel=3x3",
            {"rows": 64, "weight_kib": 4, "bus_bytes": 32},
            {"scratchpad_kib": 384},
        ),
    ],
)
def test_a_larger_buffer_does_not_mislead_the_search(spec, fields, more):
    small, large = (systolab.estimate(spec, systolab.Target(**fields | it)) for it in ({}, more))
    assert large.cycles.model <= small.cycles.model
