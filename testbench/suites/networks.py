"""Compiled layers and networks, held to the golden model as well as to the other two."""

from collections.abc import Mapping

import numpy as np

from systolab.compiler.graph.ir import Graph
from systolab.compiler.module import SYSTOLIC
from systolab.compiler.pipeline import compile_graph
from systolab.compiler.systolic.backend import systolic_backend
from systolab.compiler.systolic.binary import Binary
from systolab.compiler.target import Target
from systolab.compiler.tensor import Array
from systolab.sim.golden import evaluate
from systolab.testbench.networks import FILTERS, random_network
from systolab.testbench.suites.scene import Scene, scenario


def binaries_of(graph: Graph, target: Target) -> list[Binary]:
    steps = compile_graph(graph, target, [systolic_backend()]).steps
    return [step.artefact for step in steps if step.backend == SYSTOLIC]


async def check_graph(scene: Scene, graph: Graph, inputs: Mapping[str, Array], name: str) -> int:
    """Runs each of the device's steps on golden inputs; gives the number of values compared."""
    golden, compared = evaluate(graph, inputs), 0
    for binary in binaries_of(graph, scene.target):
        outputs = (await scene.check(binary, golden, name)).outputs
        for tensor, got in outputs.items():
            np.testing.assert_array_equal(got, golden[tensor], f"{name}: {tensor}")
            compared += got.size
    return compared


async def _check_random(scene: Scene, layers: int, *kinds: list[str]) -> int:
    seed = scene.random.getrandbits(32)
    name = f"random_network(target, {', '.join(map(repr, (seed, layers, *kinds)))})"
    return await check_graph(scene, *random_network(scene.target, seed, layers, *kinds), name)


@scenario
async def layers(scene: Scene) -> None:
    """Each kind of convolution and dense layer alone, in awkward shapes."""
    compared = [await _check_random(scene, 1, [kind]) for kind in FILTERS * scene.setting.effort]
    assert any(compared), "no layer ran on the device"


@scenario
async def networks(scene: Scene) -> None:
    """Several layers of all kinds, with branches."""
    compared = [await _check_random(scene, 4) for _ in range(2 * scene.setting.effort)]
    assert any(compared), "no network ran on the device"
