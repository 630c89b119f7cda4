"""Packed convolutions: exact in every form, chosen where they pay, and named in schedules."""

from collections import Counter

import numpy as np
import pytest

import systolab
from systolab.compiler.pipeline.compile import compile_graph
from systolab.compiler.systolic.planning.packing import choice
from systolab.compiler.systolic.planning.packing.choice import Packing
from systolab.compiler.target import Target
from systolab.sim.functional import execute
from systolab.sim.golden import evaluate
from systolab.sim.systolic import modelled_backends
from systolab.testbench.stimulus.networks import random_network

TINY = {"scratchpad_kib": 1, "weight_kib": 1, "accumulator_kib": 1, "parameter_kib": 1}
EVERYTHING = ("int4", "int16", "doubleround")
TARGETS = {
    "reference": Target(),
    "revision 1": Target(rows=9, cols=12, isa_revision=1),
    "3x5 tiny": Target(rows=3, cols=5, **TINY),
    "7x3 tiny, all extensions": Target(rows=7, cols=3, bus_bytes=8, extensions=EVERYTHING, **TINY),
    "8x12, 4 lanes": Target(rows=8, cols=12, post_lanes=4),
    "13x11, all extensions": Target(rows=13, cols=11, extensions=EVERYTHING),
}
NEIGHBOURS = ("conv", "stem", "pointwise", "dense", "add", "table", "pad", "concat", "scalar")
FORMS = {
    "pixels": ("conv2d:in=12x13x3,out=4,kernel=3x3,pad=same", {"conv"}),
    "strips": ("conv2d:in=25x10x1,out=48,kernel=10x4,stride=2,pad=same", {"conv", "pool"}),
    "lanes": ("conv2d:in=40x40x3,out=48,kernel=3x3,pad=same", {"conv", "pool", "vector"}),
}


def check(graph, inputs, target):
    """Every tensor that the device writes must be the golden model's, and be seen whole."""
    program, golden = compile_graph(graph, target, modelled_backends()), evaluate(graph, inputs)
    for step in (it for it in program.steps if it.backend == "systolic"):
        (values,) = execute(step.artefact, target, [{it: golden[it] for it in step.inputs}])
        for name in step.outputs:
            np.testing.assert_array_equal(values.outputs[name].ravel(), golden[name].ravel())
        for name in values.tensors.keys() & golden.keys():
            inner = values.tensors[name]
            want = golden[name].ravel()[: len(inner.values)]
            np.testing.assert_array_equal(inner.values[inner.written], want[inner.written])
    return program


def form_of(program):
    steps = (it for it in program.steps if it.backend == "systolic")
    names = {type(it).__name__.lower() for step in steps for it in step.artefact.instructions}
    return names & {"conv", "pool", "vector"}


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(target, id=name, marks=[pytest.mark.slow] * (place % 2))
        for place, (name, target) in enumerate(TARGETS.items())
    ],
)
def test_any_packing_is_exact_whether_it_pays_or_not(target, monkeypatch):
    random, taken = np.random.default_rng(0), Counter()

    def propose(conv, context, thorough):
        pixels = int(random.integers(1, min(conv.width, 5) + 1)) if choice.can_widen(conv) else 1
        strips = choice.can_strip(conv) and random.random() < 0.8
        on_lanes = strips and choice.has_lanes(context) and random.random() < 0.5
        taken.update(pixels=pixels > 1, rest=conv.width % pixels > 0, strips=strips)
        return [Packing(pixels, strips, on_lanes)] * (pixels > 1 or strips)

    monkeypatch.setattr(choice, "proposals", propose)
    monkeypatch.setattr(choice, "fastest", lambda plain, others, _, is_lone: [plain, *others][-1])
    for seed in range(25):
        program = check(*random_network(target, seed, 1 + seed % 4, NEIGHBOURS), target)
        reasons = [it.reason for it in program.placements if it.reason]
        assert all("not worth a launch" in reason for reason in reasons), seed
    assert min(taken.values()) >= 4


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_chosen_where_it_pays(form):
    spec, instructions = FORMS[form]
    packed, plain = systolab.run(spec, on="model"), systolab.estimate(spec, disable=["packing"])
    assert packed.status == "pass", packed.failures
    assert packed.cycles.model < 0.9 * plain.cycles.model
    assert [(it.name, it.macs) for it in packed.layers] == [
        (it.name, it.macs) for it in plain.layers
    ]
    assert form_of(systolab.compile(systolab.load(spec)).program) == instructions


@pytest.mark.parametrize("form", FORMS)
def test_a_schedule_gives_the_form_that_it_was_written_for(form):
    model = systolab.load(FORMS[form][0])
    for disable in ([], ["packing"]):
        first = systolab.compile(model, disable=disable).program
        assert all(("#packed" in name) != bool(disable) for name in first.schedule)
        again = systolab.compile(model, schedule=first.schedule, disable=["search"]).program
        assert again.steps[0].artefact.code == first.steps[0].artefact.code


def test_a_schedule_of_one_packing_does_not_stop_another():
    model = systolab.load(FORMS["pixels"][0])
    schedule = systolab.compile(model).program.schedule
    schedule = {name: [["k", 4], ["s", 2]] for name in schedule}
    for target in (Target(rows=40, cols=4), Target(rows=4, cols=4)):
        assert systolab.compile(model, target, schedule=schedule).program.notes


@pytest.mark.parametrize("form", FORMS)
def test_probes_cover_the_output_of_a_packed_layer(form):
    model = systolab.load(FORMS[form][0])
    (step,) = systolab.compile(model).program.steps
    inputs = {it.name: np.zeros(it.type.shape, np.int8) for it in step.artefact.inputs}
    (values,) = execute(step.artefact, Target(), [inputs])
    (name,) = step.outputs
    assert values.tensors[name].written.sum() == values.outputs[name].size


def test_the_random_networks_of_the_regression_reach_every_packing(monkeypatch):
    seen, fastest = set(), choice.fastest

    def noted(*args, **options):
        best = fastest(*args, **options)
        for nest in best.body:
            seen.update(it for it in (".wide", ".strips") if it in nest.block.output)
            seen.add(nest.kernel)
        return best

    monkeypatch.setattr(choice, "fastest", noted)
    target, every = Target(), {".wide", ".strips", "vector"}
    for seed in range(40):
        if not seen >= every:
            compile_graph(random_network(target, seed, 1, ["stem"])[0], target, modelled_backends())
    assert seen >= every


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_each_form_on_the_rtl(form, icarus):
    result = systolab.run(FORMS[form][0], on="icarus")
    assert result.status == "pass", result.failures
    assert result.cycles.rtl == result.cycles.model
