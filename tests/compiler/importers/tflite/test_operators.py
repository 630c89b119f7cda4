"""Each operator, imported and run by the golden model, against tflite-micro."""

import numpy as np
import pytest

import systolab
from systolab.compiler.graph.batching import with_batch
from systolab.compiler.graph.macs import layer_macs, node_macs
from systolab.compiler.importers.tflite import import_tflite
from systolab.compiler.importers.tflite.reader import read_subgraph
from systolab.sim.golden import evaluate

from .cases import CASES, random_inputs
from .writer import write


def outputs(graph, inputs):
    values = evaluate(graph, inputs)
    return [values[name] for name in graph.outputs]


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.slow)], ids=["few", "many"]
)
@pytest.mark.parametrize("name", CASES)
def test_equals_tflite_micro(name, seeds, tflite_micro):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        data = write(CASES[name](rng))
        model = import_tflite(data, name)
        assert model.estimate_only is None
        inputs = random_inputs(rng, model.graph)
        wanted = tflite_micro(data, list(inputs.values()), read_subgraph(data).outputs)
        for got, want in zip(outputs(model.graph, inputs), wanted, strict=True):
            np.testing.assert_array_equal(got, want, f"seed {seed}", strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_batch_is_its_samples_one_after_another(name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        graph = import_tflite(write(CASES[name](rng)), name).graph
        batched = with_batch(graph, 3 * (*graph.types[graph.inputs[0]].shape, 1)[0])
        samples = [random_inputs(rng, graph) for _ in range(3)]
        joined = {x: np.concatenate([np.atleast_1d(s[x]) for s in samples]) for x in graph.inputs}
        apart = zip(*(outputs(graph, sample) for sample in samples), strict=True)
        for got, parts in zip(outputs(batched, joined), apart, strict=True):
            np.testing.assert_array_equal(got, np.concatenate(parts), f"seed {seed}", strict=True)
        assert sum(layer_macs(batched).values()) == 3 * sum(layer_macs(graph).values())


@pytest.mark.parametrize("name", ["transpose_conv", "matmul_by_constant", "constant_by_matmul"])
def test_products_with_constants_become_convolutions_with_the_models_own_macs(name):
    for seed in range(8):
        operator = CASES[name](np.random.default_rng(seed))
        graph = import_tflite(write(operator), name).graph
        (node,) = (node for node in graph.nodes if node_macs(node, graph))
        assert node.op == "conv2d" and node.inputs[1] in graph.constants
        if name == "transpose_conv":
            own = np.prod(operator.inputs[2].shape[:3]) * np.prod(operator.inputs[1].shape)
        else:
            depth = operator.inputs[0].shape[-1 - operator.options["AdjX"]]
            own = np.prod(operator.outputs[0].shape) * depth
        assert layer_macs(graph) == {node.layer.name: own}


@pytest.mark.parametrize(
    "seeds", [range(1), pytest.param(range(1, 12), marks=pytest.mark.slow)], ids=["one", "many"]
)
@pytest.mark.parametrize("name", CASES)
def test_compiles_exactly_with_every_mac_on_the_array(name, seeds):
    target = systolab.Target(4, 4, extensions=("doubleround", "int4", "int16"))
    for seed in seeds:
        model = import_tflite(write(CASES[name](np.random.default_rng(seed))), name)
        result = systolab.run(model, target, on="model")
        assert not result.failures, f"seed {seed}"
        assert result.macs.accelerator == result.macs.total, f"seed {seed}: {result.layers}"
