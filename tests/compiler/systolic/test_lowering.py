"""The backend's programs, run on the instruction-level model, against the golden model."""

from collections import Counter

import numpy as np
import pytest

from systolab.compiler.errors import InputError
from systolab.compiler.importers.load import load_model
from systolab.compiler.importers.samples import load_samples
from systolab.compiler.pipeline.compile import Options, compile_graph
from systolab.compiler.systolic import isa
from systolab.compiler.systolic.backend import OPTIMISATIONS
from systolab.compiler.target import Target
from systolab.sim.functional import execute
from systolab.sim.golden import evaluate
from systolab.sim.systolic import modelled_backends
from systolab.testbench.stimulus.networks import KINDS, random_network

TINY = {"scratchpad_kib": 1, "weight_kib": 1, "accumulator_kib": 1, "parameter_kib": 1}
EVERYTHING = ("int4", "int16", "doubleround")
TARGETS = {
    "reference": Target(),
    "2x2 tiny": Target(rows=2, cols=2, bus_bytes=4, **TINY),
    "3x5 tiny": Target(rows=3, cols=5, **TINY),
    "7x3 tiny, all extensions": Target(rows=7, cols=3, bus_bytes=8, extensions=EVERYTHING, **TINY),
    "8x8, all extensions": Target(rows=8, cols=8, extensions=EVERYTHING),
    "16x16 tiny, no extension": Target(extensions=(), **TINY),
    "5x7, few lanes and banks": Target(
        rows=5, cols=7, post_lanes=3, scratchpad_banks=4, accumulator_banks=2, **TINY
    ),
    "32x32": Target(rows=32, cols=32),
}


def checked(graph, inputs, target, **options):
    """Compiles, and holds every value that the device writes to the golden model's."""
    program = compile_graph(graph, target, modelled_backends(), Options(**options))
    golden, compared = evaluate(graph, inputs), 0
    for step in program.steps:
        if step.backend == "systolic":
            (values,) = execute(step.artefact, target, [{it: golden[it] for it in step.inputs}])
            for name in step.outputs:
                np.testing.assert_array_equal(values.outputs[name].ravel(), golden[name].ravel())
            for name, inner in values.tensors.items():
                if name in golden:
                    want = golden[name].ravel()[: len(inner.values)]
                    np.testing.assert_array_equal(inner.values[inner.written], want[inner.written])
                    compared += inner.written.sum()
    assert compared
    return program


def checked_spec(spec, target, **options):
    model = load_model(spec)
    return checked(model.graph, load_samples(model, None).values[0], target, **options)


def instructions(program):
    return [it for s in program.steps if s.backend == "systolic" for it in s.artefact.instructions]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("first", [0, pytest.param(10, marks=pytest.mark.slow)])
def test_random_networks_are_exact_and_their_work_is_on_the_device(target, first):
    for seed in range(first, first + 10):
        program = checked(*random_network(target, seed, 1 + seed % 6), target)
        reasons = [it.reason for it in program.placements if it.reason]
        assert all("not worth a launch" in reason for reason in reasons), seed


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_layer(kind):
    target = TARGETS["3x5 tiny"]
    for seed in range(4):
        checked(*random_network(target, seed, 4, ("pointwise", kind)), target)


@pytest.mark.parametrize("name", sorted({*OPTIMISATIONS, "depthwise"} - {"layer_fusion"}))
def test_each_optimisation_changes_the_code_and_not_the_values(name):
    """These networks are too small to fuse; planning/test_chains.py has larger ones."""
    target, changed = Target(rows=4, cols=4), False
    for seed in range(4):
        kinds = ("stem",) if name == "packing" else ("depthwise", "pointwise", "add", "concat")
        network = random_network(target, seed, 5, kinds)
        without = checked(*network, target, disabled=[name])
        changed |= instructions(without) != instructions(checked(*network, target))
    assert changed


def test_resnet8_fuses_each_add_and_moves_only_its_input_and_output():
    program = checked_spec("zoo:resnet8", Target())
    code = instructions(program)
    assert Counter(type(it) for it in code)[isa.Mix] == 3
    assert not any(isinstance(it, isa.Pool) and it.taps_y == 1 for it in code)
    assert sum(it.length * it.lines * it.planes for it in code if isinstance(it, isa.Store)) == 10


def test_a_first_layer_takes_a_kernel_row_in_one_fold():
    program = checked_spec("conv2d:in=16x16x3,out=16,kernel=3x3,pad=same", Target())
    assert {(it.run, it.taps_x) for it in instructions(program) if isinstance(it, isa.Conv)} == {
        (9, 1)
    }


def test_a_concatenation_of_results_costs_no_copy():
    target = Target()
    graph, inputs = random_network(target, 2, 2, ("pointwise", "concat"))
    assert [node.op for node in graph.nodes].count("concat") == 1

    def copies(**options):
        code = instructions(checked(graph, inputs, target, **options))
        return sum(isinstance(it, isa.Pool) for it in code)

    assert copies() < copies(disabled=["concat_in_place"])


SPEC = "conv2d:in=9x9x20,out=24,kernel=3x3,pad=same"


def forced(loops, target=None):
    (layer,) = checked_spec(SPEC, target or Target()).schedule
    return checked_spec(SPEC, target or Target(), schedule={layer: loops}).schedule[layer]


@pytest.mark.parametrize(
    "loops",
    [
        [],
        [["k", 5], ["x", 4], ["y", 2], ["s", 2], ["c", 7], ["r", 1]],
        [["y", 6], ["k", 16], ["y", 4], ["k", 7], ["c", 16], ["c", 3]],
    ],
)
def test_a_forced_schedule_is_followed(loops):
    assert forced(loops) == loops


@pytest.mark.parametrize(
    ("loops", "cause"),
    [
        ([["c", 4], ["y", 2]], "loops over the reduction must be innermost"),
        ([["q", 2]], "no axis q"),
        ([["y", 0]], "no \\[axis, step above 0\\]"),
        ("y", "must be a list"),
        ([], "must fit the accumulators"),
    ],
)
def test_an_impossible_schedule_names_its_fault(loops, cause):
    with pytest.raises(InputError, match=cause):
        forced(loops, Target(accumulator_kib=4))


def test_a_program_past_the_instruction_limit_is_refused_before_it_is_emitted():
    graph = load_model("gemm:m=8192,n=8192,k=8192").graph
    with pytest.raises(InputError, match=r"limit of .* instructions"):
        compile_graph(graph, TARGETS["3x5 tiny"], modelled_backends())
