"""Finds outputs whose one scale leaves a part of them next to no values.

A detector that joins boxes in pixels and scores below 1 before it quantises them is the usual case:
every engine computes what the file says, and every score is 0.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.graph.ir import Graph, Node
from systolab.compiler.graph.operators import FLOAT_FUNCTIONS
from systolab.compiler.tensor import Array, Constant, DType, TensorType
from systolab.sim.golden import evaluate

FEW, MANY = 3, 32  # distinct values
LONGEST_CHAIN = 64

_MOVES = {"reshape", "identity", "transpose", "slice", "reverse", "tile"}
_MAPS = {
    *("rescale", "table", "clamp", "cast", "quantize", "dequantize", "negate", "round"),
    *("add", "sub", "mul", "divide", "maximum", "minimum", *FLOAT_FUNCTIONS),
}
_PROBED = {*_MOVES, "mul", "maximum", "minimum", "reduce_max"}


def crushed_outputs(graph: Graph) -> Iterator[str]:
    """A warning for each output that joins parts, of which one cannot vary whatever the input."""
    for index, output in enumerate(graph.outputs):
        parts = list(_parts(graph, output))
        if len(parts) < 2:
            continue
        counts = [(_distinct(graph, source, chain), name) for source, chain, name in parts]
        count, name = min(counts)
        if count <= FEW and max(counts)[0] >= MANY:
            layer = graph.producer[name].layer.name if name in graph.producer else name
            yield (
                f"The output {output} (output_{index}) joins parts of very different ranges under "
                f"one scale, so the part from {layer} can take only {count} "
                f"value{'s' * (count > 1)}. If those are a detector's scores beside its boxes, "
                f"{'nearly ' * (count > 1)}every score is 0: export them as two outputs, or scale "
                "the boxes to between 0 and 1"
            )


def _parts(graph: Graph, output: str) -> Iterator[tuple[str, Sequence[Node], str]]:
    """Each part's source, the nodes that map it onto the output, and its name as it is joined."""
    waiting: list[tuple[str, tuple[Node, ...], str]] = [(output, (), output)]
    seen = set()
    while waiting:
        name, chain, joined = waiting.pop()
        if name in seen or name in graph.constants:
            continue
        seen.add(name)
        node = graph.producer.get(name)
        if node and node.op == "concat":
            waiting += [(it, chain, _before(graph, node, it)) for it in reversed(node.inputs)]
        elif node and node.op in _MOVES:
            waiting.append((node.inputs[0], chain, joined))
        elif node and len(chain) < LONGEST_CHAIN and (operand := _mapped(graph, node)):
            waiting.append((operand, (node, *chain), joined))
        else:
            yield name, chain, joined


def _before(graph: Graph, concat: Node, part: str) -> str:
    """The part before it is quantised, and before the layer that joins it changes its scale."""
    while (node := graph.producer.get(part)) and (
        node.layer == concat.layer or node.layer.op == "quantize"
    ):
        part = node.inputs[0]
    return part


def _mapped(graph: Graph, node: Node) -> str | None:
    """The one operand of a node that maps every element by the same function."""
    varying = [name for name in node.inputs if name not in graph.constants]
    if node.op not in _MAPS or len(varying) != 1 or graph.types[varying[0]].dtype is DType.BOOL:
        return None
    fixed = [graph.constants[name] for name in node.inputs if name in graph.constants]
    same = node.op == "table" or all(np.all(it.array == it.array.flat[0]) for it in fixed)
    return varying[0] if same else None


def _distinct(graph: Graph, source: str, chain: Sequence[Node]) -> int:
    """How many values the chain makes of the whole range of its source."""
    if (dtype := graph.types[source].dtype) is DType.BOOL:
        return MANY
    values = _range_of(dtype)
    with suppress(InputError):
        if head := _head(graph, source):
            reached = np.concatenate([evaluate(head, it)[source].ravel() for it in _probes(head)])
            if (reached := reached[reached == reached]).size:
                low, high = np.clip([reached.min(), reached.max()], values[0], values[-1])
                between = np.linspace(low, high, 4 * MANY)
                values = np.append(values.clip(low, high), between.astype(values.dtype))
        for node in chain:
            values = _apply(graph, node, values)
        return len(set(values[values == values].tolist()))
    return MANY


def _head(graph: Graph, source: str) -> Graph | None:
    """What makes a source that may not fill its type, as a softmax or a product of scores."""
    made, operands, waiting = set[str](), set[str](), [source]
    while waiting:
        if (name := waiting.pop()) in made or name in graph.constants:
            continue
        node = graph.producer.get(name)
        if node and (node.op in _PROBED or node.layer.op == "softmax" or _mapped(graph, node)):
            made.add(name)
            waiting += node.inputs
        else:
            operands.add(name)
    masked = any(graph.types[name].dtype is DType.BOOL for name in operands)
    if masked or not (operands and 0 < len(made) <= LONGEST_CHAIN):
        return None
    nodes = tuple(node for node in graph.nodes if node.output in made)
    read = {name for node in nodes for name in node.inputs}
    types = {name: graph.types[name] for name in read | made}
    constants = {name: graph.constants[name] for name in read & graph.constants.keys()}
    return Graph(graph.name, tuple(sorted(operands)), (source,), nodes, types, constants)


def _probes(head: Graph) -> Iterator[dict[str, Array]]:
    """Inputs that take it to its ends: least, middle and greatest values, a peak, and noise."""
    random = np.random.default_rng(0)
    each = []
    for name in head.inputs:
        shape, values = head.types[name].shape, _range_of(head.types[name].dtype)
        flat = [np.full(shape, values[at]) for at in (0, len(values) // 2, -1)]
        peak = flat[0].copy()
        peak.flat[:1] = values[-1]
        each.append([*flat, peak, np.asarray(random.choice(values, shape))])
    return (dict(zip(head.inputs, probe, strict=True)) for probe in zip(*each, strict=True))


def _range_of(dtype: DType) -> Array:
    """Every value of a narrow type; of a wider one, 32 to each power of two."""
    low, high = (-(2.0**31), 2.0**31) if dtype is DType.F32 else dtype.limits
    if dtype.bits <= 16:
        return np.arange(low, high + 1).astype(dtype.numpy)
    sizes = 2.0 ** np.arange(-24, min(dtype.bits - 1, 47), 1 / 32)
    values: Array = np.concatenate([-sizes[::-1], [0], sizes]).clip(low, high).astype(dtype.numpy)
    return values


def _apply(graph: Graph, node: Node, values: Array) -> Array:
    constants = {}
    for name in set(node.inputs) & graph.constants.keys():
        constant = graph.constants[name]
        first = Constant.of(constant.array.reshape(-1)[:1], constant.type.dtype)
        constants[name] = constant if node.op == "table" else first
    (operand,) = set(node.inputs) - constants.keys()
    types = {it: TensorType(values.shape, graph.types[it].dtype) for it in (operand, node.output)}
    types |= {name: constant.type for name, constant in constants.items()}
    alone = Graph(graph.name, (operand,), node.outputs, (node,), types, constants)
    return evaluate(alone, {operand: values})[node.output]
