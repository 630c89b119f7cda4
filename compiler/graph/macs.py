"""Counts a network's own multiply-accumulates, from shapes alone."""

import math

from systolab.compiler.graph.ir import Graph, Node


def node_macs(node: Node, graph: Graph) -> int:
    """Those of a convolution or matmul, taps on padding included; any other node has none."""
    shapes = [graph.types[name].shape for name in node.inputs]
    match node.op:
        case "conv2d" | "conv3d":
            each = math.prod(shapes[1][1:])
        case "depthwise_conv2d":
            each = math.prod(shapes[1][:2])
        case "matmul":
            each = shapes[0][2]
        case "transpose_conv2d":
            return math.prod(shapes[0][:3]) * math.prod(shapes[1])
        case _:
            return 0
    return each * graph.types[node.output].size


def layer_macs(graph: Graph) -> dict[str, int]:
    """Every layer's count, by name, in the graph's order."""
    macs: dict[str, int] = {}
    for node in graph.nodes:
        name, own = node.layer.name, node.layer.macs
        macs[name] = macs.get(name, 0) + node_macs(node, graph) if own is None else own
    return macs
