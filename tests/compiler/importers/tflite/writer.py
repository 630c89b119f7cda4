"""Writes small TFLite files for the tests."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite

SAME, VALID = 0, 1


@dataclass(eq=False)
class Tensor:
    shape: tuple
    type: str = "INT8"
    scale: object = None
    zero_point: int = 0
    data: np.ndarray | None = None
    axis: int = 0
    name: str = ""
    signature: tuple | None = None


@dataclass
class Operator:
    code: str
    inputs: list  # None for an operand that is left out
    outputs: list
    table: str | None = None  # Conv2D for Conv2DOptions
    options: dict = field(default_factory=dict)


def integers(values):
    values = np.array(values, np.int32)
    return Tensor(values.shape, "INT32", data=values)


def inputs_of(operators):
    """What is read but is neither a constant nor a result."""
    made = [tensor for operator in operators for tensor in operator.outputs]
    read = dict.fromkeys(tensor for operator in operators for tensor in operator.inputs)
    return [tensor for tensor in read if tensor and tensor.data is None and tensor not in made]


def write(*operators, inputs=None, outputs=None):
    """A model of these operators. Unless told, its outputs are the last one's."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        made = {
            name: builder.CreateString(value) if isinstance(value, str) else vector(value)
            for name, value in fields.items()
            if isinstance(value, str | list | np.ndarray)
        }
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in (fields | made).items():
            if value is not None:
                getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def vector(items):
        if isinstance(items, np.ndarray):
            builder.Prep(16, items.nbytes)
            return builder.CreateNumpyVector(items)
        builder.StartVector(4, len(items), 4)
        for offset in reversed(items):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def indices(some):
        return np.array([index.get(tensor, -1) for tensor in some], np.int32)

    def quantization(tensor):
        scales = np.atleast_1d(np.array(tensor.scale, np.float32))
        zero_points = np.full(scales.size, tensor.zero_point, np.int64)
        fields = {"Scale": scales, "ZeroPoint": zero_points, "QuantizedDimension": tensor.axis}
        return table("QuantizationParameters", **fields)

    def tensor_table(tensor):
        return table(
            "Tensor",
            Shape=np.array(tensor.shape, np.int32),
            ShapeSignature=tensor.signature and np.array(tensor.signature, np.int32),
            Type=getattr(tflite.TensorType, tensor.type),
            Buffer=index[tensor] + 1,
            Name=tensor.name or f"t{index[tensor]}",
            Quantization=None if tensor.scale is None else quantization(tensor),
        )

    def code_table(code):
        number = getattr(tflite.BuiltinOperator, code, tflite.BuiltinOperator.CUSTOM)
        return table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(number, 127),
            BuiltinCode=number,
            CustomCode=code if number == tflite.BuiltinOperator.CUSTOM else None,
        )

    def operator_table(operator):
        kind = operator.table and f"{operator.table}Options"
        return table(
            "Operator",
            OpcodeIndex=codes.index(operator.code),
            Inputs=indices(operator.inputs),
            Outputs=indices(operator.outputs),
            BuiltinOptionsType=kind and getattr(tflite.BuiltinOptions, kind),
            BuiltinOptions=kind and table(kind, **operator.options),
        )

    tensors = [*dict.fromkeys(t for op in operators for t in (*op.inputs, *op.outputs) if t)]
    index = {tensor: i for i, tensor in enumerate(tensors)}
    codes = [*dict.fromkeys(operator.code for operator in operators)]
    contents = [None, *(tensor.data for tensor in tensors)]
    subgraph = table(
        "SubGraph",
        Tensors=[tensor_table(tensor) for tensor in tensors],
        Operators=[operator_table(operator) for operator in operators],
        Inputs=indices(inputs or inputs_of(operators)),
        Outputs=indices(outputs or operators[-1].outputs),
    )
    model = table(
        "Model",
        Version=3,
        OperatorCodes=[code_table(code) for code in codes],
        Subgraphs=[subgraph],
        Buffers=[
            table("Buffer", Data=None if data is None else np.frombuffer(data.tobytes(), np.uint8))
            for data in contents
        ],
    )
    builder.Finish(model, b"TFL3")
    return bytes(builder.Output())
