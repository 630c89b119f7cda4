"""From the tile IR to calls: each kernel emits its tiles."""

from itertools import islice

from systolab.compiler.integers import align
from systolab.compiler.kit import Buffer, Context, Function
from systolab.compiler.systolic.emission.chain import emit_chain
from systolab.compiler.systolic.emission.codegen import code_address
from systolab.compiler.systolic.emission.nest import NestEmitter
from systolab.compiler.systolic.emission.stream import Stream
from systolab.compiler.systolic.isa.averages import alignment
from systolab.compiler.systolic.kernels.workload import bind
from systolab.compiler.systolic.names import fresh_name
from systolab.compiler.systolic.tiles.ir import EXTERNAL, TileFunction
from systolab.compiler.systolic.tiles.view import placed_buffers


def lower_micro_kernels(function: TileFunction, context: Context) -> Function:
    """Each call is one instruction, named as in `isa`. A `post` also carries its probe."""
    ends = [
        buffer.address + buffer.type.nbytes
        for buffer in function.buffers.values()
        if buffer.space == EXTERNAL and buffer.address is not None
    ]
    start = align(max(ends, default=0), alignment(context.target))
    stream = Stream(context.target, start, context.module.graph.types)
    remaining = iter(function.body)
    for nest in remaining:
        nests = nest, *islice(remaining, nest.chain.length - 1 if nest.chain else 0)
        loads = [bind(function, it, context, placed=True) for it in nests]
        kernels = [[(it.task, it.lower) for it in workload.steps] for workload in loads]
        stream.for_lanes = loads[0].by_rows
        if nest.chain:
            emit_chain(stream, function, nests, kernels, overlap=context.enabled("prefetch"))
        else:
            NestEmitter(stream, function, nest, kernels[0]).emit()
    constants, buffers = stream.constants.constant(), placed_buffers(function)
    packed = fresh_name("systolic.constants", buffers)  # weights, parameters and tables
    buffers[packed] = Buffer(constants.type, constants, address=stream.constants.address)
    attrs = {**function.attrs, "layers": stream.layers, "constants": packed}
    edges = function.inputs, function.outputs
    lowered = Function(function.name, *edges, buffers, tuple(stream.calls), attrs)
    code_address(lowered)  # so that too large a network is named as that, and not by a field
    return lowered
