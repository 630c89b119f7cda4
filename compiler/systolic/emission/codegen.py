"""Encodes a lowered region as a `Binary`, and stores one in a .slab file."""

from dataclasses import asdict, astuple

import numpy as np

from systolab.compiler.kit import (
    KIB,
    Constant,
    Context,
    DType,
    Function,
    InputError,
    Stored,
    TensorType,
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
        plans={name: LayerPlan(**plan) for name, plan in function.attrs["plans"].items()},
    )


def _binding(function: Function, name: str) -> Binding:
    type_, view = function.buffers[name].type, view_of(function, name)
    address = function.buffers[view.base].address
    assert address is not None
    return Binding(name, type_, address + view.offset * type_.dtype.numpy.itemsize)


def save(binary: Binary) -> Stored:
    data = {
        "code_address": binary.code_address,
        "constants_address": binary.constants_address,
        "inputs": [astuple(binding) for binding in binary.inputs],
        "outputs": [astuple(binding) for binding in binary.outputs],
        "layers": binary.layers,
        "probes": [(index, *astuple(probe)) for index, probe in binary.probes.items()],
        "plans": {name: asdict(plan) for name, plan in binary.plans.items()},
    }
    code = Constant.of(np.frombuffer(binary.code, np.uint8))
    return Stored(data, {"code": code, "constants": binary.constants})


def load(stored: Stored) -> Binary:
    data = stored.data
    inputs, outputs = (
        tuple(
            Binding(name, TensorType(tuple(shape), DType(dtype)), address)
            for name, (shape, dtype), address in data[side]
        )
        for side in ("inputs", "outputs")
    )
    return Binary(
        code=stored.arrays["code"].array.tobytes(),
        code_address=data["code_address"],
        constants=stored.arrays["constants"],
        constants_address=data["constants_address"],
        inputs=inputs,
        outputs=outputs,
        layers=tuple(data["layers"]),
        probes={index: Probe(*probe) for index, *probe in data["probes"]},
        plans={name: LayerPlan(**plan) for name, plan in data["plans"].items()},
    )
