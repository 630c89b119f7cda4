"""A graph's inputs, outputs and batch size, which are the same from every kind of file."""

from collections.abc import Container, Sequence

from systolab.compiler.graph.batching import with_batch
from systolab.compiler.graph.builder import GraphBuilder
from systolab.compiler.graph.ir import Graph
from systolab.compiler.graph.scaling import change_sign
from systolab.compiler.importers.model import check_shape
from systolab.compiler.tensor import DType


def unsigned_input(builder: GraphBuilder, name: str, shape: Sequence[int]) -> str:
    """A uint8 input, as the i8 tensor that holds it."""
    unsigned = builder.input(name, shape, DType.U8)
    builder.layer(f"{name} to int8", "quantize")
    return change_sign(builder, unsigned)


def own_output(builder: GraphBuilder, x: str, name: str, earlier: Container[str]) -> str:
    """`x`, or a copy called `name`: each output is a tensor of its own, which some node makes."""
    if x in earlier or x in builder.constants or x in builder.inputs:
        builder.layer(name, "identity")
        return builder.add("identity", x, name=name)
    return x


def at_batch(graph: Graph, batch: int | None) -> Graph:
    """The graph at this batch size, or else its own, with every tensor within the limits."""
    if batch is not None:
        graph = with_batch(graph, batch)
    for type in graph.types.values():
        check_shape(type.shape, type.dtype.numpy.itemsize)
    return graph


def open_batch_note(size: int) -> str:
    return f"The file leaves the batch size open; it is {size} here, and --batch sets it"
