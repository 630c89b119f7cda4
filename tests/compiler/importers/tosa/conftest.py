import flatbuffers
import pytest

GENERIC = """
"builtin.module"() ({
  "func.func"() <{function_type = (tensor<1x2x2x1xi8>) -> tensor<1x2x2x2xi8>, sym_name = "main"}> ({
  ^bb0(%x: tensor<1x2x2x1xi8>):
    %w = "tosa.const"() <{values = dense<"0x02FD"> : tensor<2x1x1x1xi8>}> : () -> tensor<2x1x1x1xi8>
    %b = "tosa.const"() <{values = dense<[10, -10]> : tensor<2xi32>}> : () -> tensor<2xi32>
    %z = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
    %y = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
    %m = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
    %s = "tosa.const"() <{values = dense<31> : tensor<1xi8>}> : () -> tensor<1xi8>
    %0 = "tosa.conv2d"(%x, %w, %b, %z, %z) <{acc_type = i32, dilation = array<i64: 1, 1>,
      pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}>
      : (tensor<1x2x2x1xi8>, tensor<2x1x1x1xi8>, tensor<2xi32>, tensor<1xi8>, tensor<1xi8>)
      -> tensor<1x2x2x2xi32>
    %1 = "tosa.rescale"(%0, %m, %s, %y, %z) <{input_unsigned = false, output_unsigned = false,
      per_channel = false, rounding_mode = #tosa.rounding_mode<DOUBLE_ROUND>, scale32 = true}>
      : (tensor<1x2x2x2xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>)
      -> tensor<1x2x2x2xi8>
    %2 = "tosa.clamp"(%1) <{max_val = 8 : i8, min_val = -9 : i8}>
      : (tensor<1x2x2x2xi8>) -> tensor<1x2x2x2xi8>
    "func.return"(%2) : (tensor<1x2x2x2xi8>) -> ()
  }) : () -> ()
}) : () -> ()
"""


@pytest.fixture
def convolution():
    """In the generic form: x·(2, -3) + (10, -10), halved, and clamped to -9 and 8."""
    return GENERIC


def _offset(builder, item):
    """Builds a list as a vector, and a dict as a table by field number; a tuple is of int32."""
    if isinstance(item, str | bytes):
        return builder.CreateString(item)
    if isinstance(item, tuple | list):
        scalars = isinstance(item, tuple)
        members = item if scalars else [_offset(builder, member) for member in item]
        builder.StartVector(4, len(members), 4)
        for member in reversed(members):
            (builder.PrependInt32 if scalars else builder.PrependUOffsetTRelative)(member)
        return builder.EndVector()
    offsets = {key: _offset(builder, v) for key, v in item.items() if not isinstance(v, int)}
    builder.StartObject(max(item, default=0) + 1)
    for key, value in item.items():
        if key in offsets:
            builder.PrependUOffsetTRelativeSlot(key, offsets[key], 0)
        else:
            builder.PrependInt32Slot(key, value, None)
    return builder.EndObject()


@pytest.fixture
def flatbuffer():
    """Writes a one-block file from operators (number, attribute, inputs, outputs) and tensors."""

    def write(operators, tensors, inputs=("x",), outputs=("y",), version=(1, 0, 0)):
        block = {
            0: "main",
            1: [{0: op, 2: table, 3: list(a), 4: list(b)} for op, table, a, b in operators],
            2: [dict(enumerate(tensor)) for tensor in tensors],
            3: list(inputs),
            4: list(outputs),
        }
        builder = flatbuffers.Builder()
        root = {0: dict(enumerate(version)), 1: [{0: "main", 1: [block]}]}
        builder.Finish(_offset(builder, root), b"TOSA")
        return bytes(builder.Output())

    return write
