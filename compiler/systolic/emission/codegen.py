"""Encodes a lowered region as a `Binary`, and stores one in a .slab file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import msgspec
import numpy as np

from systolab.compiler.kit import (
    KIB,
    Constant,
    Context,
    Function,
    InputError,
    Stored,
    view_of,
)
from systolab.compiler.systolic.binary import Binary, Binding, LayerPlan, Probe
from systolab.compiler.systolic.emission.lowering import (
    CONSTANTS,
    PROBE_ARGS,
    calls_of,
    instruction_of,
)
from systolab.compiler.systolic.emission.memory import align
from systolab.compiler.systolic.encoding import encode
from systolab.compiler.systolic.isa import INSTRUCTION_BYTES

ADDRESS_SPACE = 1 << 32


def generate(function: Function, context: Context) -> Binary:
    calls, constants = calls_of(function), function.buffers[CONSTANTS]
    assert constants.constant is not None and constants.address is not None
    code_address = align(constants.address + constants.type.nbytes, 4 * KIB)
    size = code_address + len(calls) * INSTRUCTION_BYTES
    if size > ADDRESS_SPACE:
        raise InputError(
            f"the network needs {size / (1 << 30):.1f} GiB of external memory, and the "
            "accelerator addresses 4 GiB"
        )
    posts = (call.args for call in calls if call.name == "post")
    return Binary(
        code=encode(map(instruction_of, calls)),
        code_address=code_address,
        constants=constants.constant,
        constants_address=constants.address,
        inputs=tuple(_binding(function, name) for name in function.inputs),
        outputs=tuple(_binding(function, name) for name in function.outputs),
        layers=tuple(function.attrs["layers"]),
        probes={
            index: Probe(str(args[PROBE_ARGS[0]]), *(int(args[name]) for name in PROBE_ARGS[1:]))
            for index, args in enumerate(posts)
            if PROBE_ARGS[0] in args
        },
        plans=msgspec.convert(function.attrs["plans"], dict[str, LayerPlan]),
    )


def _binding(function: Function, name: str) -> Binding:
    type_, view = function.buffers[name].type, view_of(function, name)
    address = function.buffers[view.base].address
    assert address is not None
    return Binding(name, type_, address + view.offset * type_.dtype.numpy.itemsize)


@dataclass(frozen=True)
class _Saved:
    """A binary but for its two arrays, as JSON."""

    code_address: int
    constants_address: int
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    layers: tuple[str, ...]
    probes: list[tuple[int, str, int, int, int]]
    plans: Mapping[str, LayerPlan]


@dataclass(frozen=True)
class _Header:
    """All of a stored binary but its two arrays."""

    code_address: int
    constants_address: int
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    layers: tuple[str, ...]
    probes: dict[int, Probe]
    plans: dict[str, LayerPlan]


def save(binary: Binary) -> Stored:
    header = _Header(*(getattr(binary, item.name) for item in fields(_Header)))
    code = Constant.of(np.frombuffer(binary.code, np.uint8))
    data = msgspec.to_builtins(header, str_keys=True)
    return Stored(data, {"code": code, "constants": binary.constants})


def load(stored: Stored) -> Binary:
    header = msgspec.convert(stored.data, _Header, str_keys=True)
    code, constants = stored.arrays["code"], stored.arrays["constants"]
    binary = Binary(code=code.array.tobytes(), constants=constants, **vars(header))
    tensors_fit = all(
        min(it.type.shape, default=1) > 0
        and 0 <= it.address <= binary.constants_address - it.type.nbytes
        for it in binary.inputs + binary.outputs
    )
    if not (
        tensors_fit
        and constants.type == TensorType((constants.type.size,), DType.U8)
        and 0 <= binary.constants_address <= binary.code_address - constants.type.size
        and binary.code_address % (4 * KIB) == 0
        and binary.memory_bytes <= ADDRESS_SPACE
    ):
        raise ValueError("its tensors, constants and code do not lie in order in memory")
    if any(instruction.layer >= len(binary.layers) for instruction in binary.instructions):
        raise ValueError("an instruction belongs to no layer")
    return binary
