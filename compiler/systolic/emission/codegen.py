"""Encodes a lowered region as a `Binary`, and stores one in a .slab file."""

from dataclasses import fields
from operator import itemgetter

import msgspec
import numpy as np

from systolab.compiler.integers import align
from systolab.compiler.kit import (
    Constant,
    Context,
    DType,
    Function,
    Graph,
    InputError,
    LayerPlan,
    Stored,
    TensorType,
    view_of,
)
from systolab.compiler.systolic.binary import Binary, Binding, Probe
from systolab.compiler.systolic.emission.calls import PROBE_ARGS, calls_of, code_of
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES, INSTRUCTIONS, Producer
from systolab.compiler.target import KIB

ADDRESS_SPACE = 1 << 32
_PRODUCERS = {name for name, kind in INSTRUCTIONS.items() if issubclass(kind, Producer)}
_probe_args = itemgetter(*PROBE_ARGS)


def code_address(function: Function) -> int:
    """After the tensors and the constants. Raises InputError if the code would end out of reach."""
    constants = function.buffers[function.attrs["constants"]]
    assert constants.address is not None
    address = align(constants.address + constants.type.nbytes, 4 * KIB)
    size = address + len(function.body) * INSTRUCTION_BYTES
    if size > ADDRESS_SPACE:
        raise InputError(
            f"the network needs {size / (1 << 30):.1f} GiB of external memory, and the "
            "accelerator addresses 4 GiB"
        )
    return address


def generate(function: Function, context: Context) -> Binary:
    calls, constants = calls_of(function), function.buffers[function.attrs["constants"]]
    assert constants.constant is not None and constants.address is not None
    address = code_address(function)
    try:
        plans = msgspec.convert(function.attrs.get("plans", {}), dict[str, LayerPlan])
    except msgspec.ValidationError as error:
        raise InputError(f"the attribute plans of {function.name} is damaged: {error}") from None
    code = code_of(calls)
    posts = enumerate(call.args for call in calls if call.name in _PRODUCERS)
    probes = ((index, _probe_args(args)) for index, args in posts if PROBE_ARGS[0] in args)
    return Binary(
        code=code,
        code_address=address,
        constants=constants.constant,
        constants_address=constants.address,
        inputs=tuple(_binding(function, name) for name in function.inputs),
        outputs=tuple(_binding(function, name) for name in function.outputs),
        layers=tuple(function.attrs["layers"]),
        probes={at: Probe(str(of), int(i), int(y), int(x)) for at, (of, i, y, x) in probes},
        plans=plans,
    )


def _binding(function: Function, name: str) -> Binding:
    type_, view = function.buffers[name].type, view_of(function, name)
    address = function.buffers[view.base].address
    assert address is not None
    return Binding(name, type_, address + view.offset * type_.dtype.numpy.itemsize)


def save(binary: Binary) -> Stored:
    saved = {item.name: getattr(binary, item.name) for item in fields(Binary)}
    code = Constant.of(np.frombuffer(saved.pop("code"), np.uint8))
    arrays = {"code": code, "constants": saved.pop("constants")}
    return Stored(msgspec.to_builtins(saved, str_keys=True), arrays)


def load(stored: Stored, graph: Graph) -> Binary:
    """Raises ValueError unless the binary is whole, and one of that graph."""
    code, constants = stored.arrays["code"].array.tobytes(), stored.arrays["constants"]
    whole = {**stored.data, "code": code, "constants": constants}
    binary = msgspec.convert(whole, Binary, str_keys=True)
    for bindings, names in ((binary.inputs, graph.inputs), (binary.outputs, graph.outputs)):
        if [(it.name, it.type) for it in bindings] != [(it, graph.types[it]) for it in names]:
            raise ValueError("its inputs or outputs are not its graph's")
    tensors = binary.inputs + binary.outputs
    if not (
        all(0 <= it.address <= binary.constants_address - it.type.nbytes for it in tensors)
        and constants.type == TensorType((constants.type.size,), DType.U8)
        and 0 <= binary.constants_address <= binary.code_address - constants.type.size
        and binary.code_address % (4 * KIB) == 0
        and binary.memory_bytes <= ADDRESS_SPACE
    ):
        raise ValueError("its tensors, constants and code do not lie in order in memory")
    if not set(binary.layers) <= {node.layer.name for node in graph.nodes} or any(
        instruction.layer >= len(binary.layers) for instruction in binary.instructions
    ):
        raise ValueError("an instruction belongs to no layer of its graph")
    _check_probes(binary, graph)
    return binary


def _check_probes(binary: Binary, graph: Graph) -> None:
    """No probe reaches past its tensor; a compiler's temporary is held to the memory's size."""
    posts = dict(enumerate(it for it in binary.instructions if isinstance(it, Producer)))
    for index, probe in binary.probes.items():
        (height, width, channels), type_ = posts[index].shape, graph.types.get(probe.tensor)
        rows, columns = (height - 1) * probe.stride_y, (width - 1) * probe.stride_x
        end = probe.offset + rows + columns + channels
        size = type_.size if type_ else binary.memory_bytes + (1 << 24)
        if min(probe.offset, rows, columns) < 0 or end > size:
            raise ValueError(f"a probe lies outside {probe.tensor}")
