"""`python -m benchmarks.topology MODEL FILE` writes a model's layers as a SCALE-Sim topology.

It is a process of its own because a child's peak memory starts from its parent's.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from systolab.compiler.graph.ir import Graph
from systolab.compiler.importers.load import load_model


def rows(graph: Graph) -> Iterator[str]:
    """Inputs are given padded, to the size at which SCALE-Sim's output size is the model's."""
    yield "Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,"
    for index, node in enumerate(graph.nodes):
        if node.op not in ("conv2d", "depthwise_conv2d"):
            continue
        weights = graph.types[node.inputs[1]].shape
        if node.op == "conv2d":
            name, (filters, tall, wide, channels) = f"conv{index}", weights
        else:
            name, (tall, wide, channels, filters) = f"DP{index}", weights
        batch, height, width, _ = graph.types[node.output].shape
        stride = max(node.attrs["stride"])
        height, width = (batch * height - 1) * stride + tall, (width - 1) * stride + wide
        yield f"{name},{height},{width},{tall},{wide},{channels},{filters},{stride},"


if __name__ == "__main__":
    model, file = sys.argv[1:]
    Path(file).write_text("\n".join(rows(load_model(model).graph)) + "\n")
