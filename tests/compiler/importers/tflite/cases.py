"""Seeded random models of one operator each, over the options that files really use."""

import math
from functools import partial

import numpy as np

from .writer import SAME, VALID, Operator, Tensor, integers

CASES = {}


def case(function=None, **variants):
    """Registers a case under its own name, or under each name given with its arguments."""
    if function is None:
        return partial(case, **variants)
    for name, arguments in (variants or {function.__name__: ()}).items():
        CASES[name] = lambda rng, arguments=arguments: function(rng, *arguments)
    return function


def between(rng, low, high, count=None):
    return rng.integers(low, high + 1, count).tolist()


def activation(rng, shape, type="INT8", scale=0.05):
    scale *= 2 ** rng.uniform(-1, 1)
    if type == "INT16":
        return Tensor(tuple(shape), type, scale / 256)
    return Tensor(tuple(shape), type, scale, between(rng, -128, 127) + 128 * (type == "UINT8"))


def like(x, shape=None):
    return Tensor(x.shape if shape is None else tuple(shape), x.type, x.scale, x.zero_point)


def filled(rng, tensor):
    tensor.data = rng.integers(-128, 128, tensor.shape).astype(np.int8)
    return tensor


def parameters(rng, x, shape, axis, type="INT8", per_channel=True, bias="INT32"):
    """Weights and a bias, and an output scale that leaves results spread over their range."""
    channels, limit = shape[axis], 7 if type == "INT4" else 127
    scales = (2 ** rng.uniform(-1, 1, channels if per_channel else 1) / limit).astype(np.float32)
    data = rng.integers(-limit, limit + 1, shape).astype(np.int8)
    if type == "INT4":
        nibbles = np.append(data, np.int8(0))[: (data.size + 1) // 2 * 2] & 15
        data = nibbles[::2] | nibbles[1::2] << 4
    biases = rng.integers(-30 * limit, 30 * limit, channels).astype((bias or "INT32").lower())
    return (
        Tensor(tuple(shape), type, scales, data=data, axis=axis),
        bias and Tensor((channels,), bias, scales * np.float32(x.scale), data=biases),
        0.05 * math.sqrt(math.prod(shape) / channels),
    )


def window(rng, dilated=True):
    """The image's size, the kernel, the result's size and the options."""
    kernel, stride = between(rng, 1, 4, 2), between(rng, 1, 3, 2)
    dilation = between(rng, 1, 1 + dilated, 2)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
    padding = between(rng, SAME, VALID)
    image = [between(rng, span if padding == VALID else 1, 12) for span in spans]
    result = [
        -(-(extent - (span - 1) * (padding == VALID)) // step)
        for extent, span, step in zip(image, spans, stride, strict=True)
    ]
    options = {"Padding": padding, "StrideH": stride[0], "StrideW": stride[1], **fused(rng)}
    if dilated:
        options |= {"DilationHFactor": dilation[0], "DilationWFactor": dilation[1]}
    return image, kernel, result, options


def fused(rng):
    return {"FusedActivationFunction": int(rng.choice([0, 0, 0, 1, 2, 3]))}


@case(
    conv=("INT8", "INT8", "INT32"),
    conv_int4=("INT8", "INT4", "INT32"),
    conv_16x8=("INT16", "INT8", "INT64"),
    conv_16x8_narrow_bias=("INT16", "INT8", "INT32"),
    conv_16x8_no_bias=("INT16", "INT8", None),
)
def conv(rng, type, weight_type, bias):
    image, kernel, result, options = window(rng)
    batch, groups, depth, filters = between(rng, 1, 2), *between(rng, 1, 3, 3)
    x = activation(rng, (batch, *image, groups * depth), type)
    shape = (groups * filters, *kernel, depth)
    *operands, scale = parameters(rng, x, shape, 0, weight_type, rng.random() < 0.7, bias)
    y = activation(rng, (batch, *result, shape[0]), type, scale)
    return Operator("CONV_2D", [x, *filter(None, operands)], [y], "Conv2D", options)


@case(
    depthwise=("INT8", "INT8", "INT32"),
    depthwise_int4=("INT8", "INT4", "INT32"),
    depthwise_16x8=("INT16", "INT8", "INT64"),
    depthwise_16x8_no_bias=("INT16", "INT8", None),
)
def depthwise(rng, type, weight_type, bias):
    image, kernel, result, options = window(rng)
    depth, multiplier = between(rng, 1, 4, 2)
    x = activation(rng, (1, *image, depth), type)
    shape = (1, *kernel, depth * multiplier)
    *operands, scale = parameters(rng, x, shape, 3, weight_type, True, bias)
    y = activation(rng, (1, *result, shape[3]), type, scale)
    options["DepthMultiplier"] = multiplier
    inputs = [x, *filter(None, operands)]
    return Operator("DEPTHWISE_CONV_2D", inputs, [y], "DepthwiseConv2D", options)


@case(
    transpose_conv=("INT8", "INT32"),
    transpose_conv_no_bias=("INT8", None),
    transpose_conv_16x8=("INT16", "INT64"),
    transpose_conv_16x8_no_bias=("INT16", None),
)
def transpose_conv(rng, type, bias):
    result, kernel, image, options = window(rng, dilated=False)
    batch, depth, filters = between(rng, 1, 3, 3)
    x = activation(rng, (batch, *image, depth), type)
    *operands, scale = parameters(rng, x, (filters, *kernel, depth), 0, bias=bias)
    y = activation(rng, (batch, *result, filters), type, scale / 2)
    inputs = [integers(y.shape), operands[0], x, *filter(None, operands[1:])]
    return Operator("TRANSPOSE_CONV", inputs, [y], "TransposeConv", options)


@case(
    dense=("INT8", "INT8", False, "INT32"),
    dense_no_bias=("INT8", "INT8", False, None),
    dense_per_channel=("INT8", "INT8", True, "INT32"),
    dense_int4=("INT8", "INT4", False, "INT32"),
    dense_16x8=("INT16", "INT8", False, "INT64"),
    dense_16x8_per_channel=("INT16", "INT8", True, "INT64"),
    dense_16x8_narrow_bias=("INT16", "INT8", False, "INT32"),
    dense_16x8_no_bias=("INT16", "INT8", False, None),
)
def dense(rng, type, *kind):
    keep, (depth, units) = between(rng, 0, 1), between(rng, 2, 20, 2)
    x = activation(rng, (2, 150, depth), type)
    *operands, scale = parameters(rng, x, (units, depth), 0, *kind)
    y = activation(rng, (2, 150, units) if keep else (300, units), type, scale)
    options = {"KeepNumDims": keep, **fused(rng)}
    return Operator("FULLY_CONNECTED", [x, *operands], [y], "FullyConnected", options)


@case(matmul=(None,), matmul_by_constant=(1,), constant_by_matmul=(0,))
def batch_matmul(rng, constant):
    (rows, depth, columns), turn = between(rng, 1, 9, 3), between(rng, 0, 1, 2)
    stacks = [[(), (1, 1), (2, 1), (3,), (2, 3)][i] for i in between(rng, 0, 4, 2)]
    operands = [
        activation(rng, (*stack, *matrix[:: 1 - 2 * turned]))
        for stack, matrix, turned in zip(
            stacks, [(rows, depth), (depth, columns)], turn, strict=True
        )
    ]
    if constant is not None:
        filled(rng, operands[constant])
    y = activation(rng, (*np.broadcast_shapes(*stacks), rows, columns), scale=depth / 3)
    return Operator(
        "BATCH_MATMUL", operands, [y], "BatchMatMul", {"AdjX": turn[0], "AdjY": turn[1]}
    )


@case(
    average_pool=("AVERAGE", "INT8"),
    average_pool_int16=("AVERAGE", "INT16"),
    max_pool=("MAX", "INT8"),
    max_pool_int16=("MAX", "INT16"),
)
def pool(rng, kind, type):
    image, kernel, result, options = window(rng, dilated=False)
    x = activation(rng, (2, *image, 5), type)
    options |= {"FilterHeight": kernel[0], "FilterWidth": kernel[1]}
    return Operator(f"{kind}_POOL_2D", [x], [like(x, (2, *result, 5))], "Pool2D", options)


@case(
    mean=("MEAN", "INT8"),
    mean_int16=("MEAN", "INT16"),
    sum=("SUM", "INT8"),
    reduce_max=("REDUCE_MAX", "INT8"),
    reduce_min=("REDUCE_MIN", "INT8"),
)
def reduction(rng, code, type):
    x = activation(rng, (*between(rng, 1, 7, 3), 40), type)
    axes, keep = [(1, 2), (2, 1), (1,), (-1,), (0, 2)][between(rng, 0, 4)], between(rng, 0, 1)
    shape = np.zeros(x.shape).sum(axes, keepdims=bool(keep)).shape
    y = like(x, shape) if "REDUCE" in code or rng.random() < 0.3 else activation(rng, shape, type)
    return Operator(code, [x, integers(axes)], [y], "Reducer", {"KeepDims": keep})


def broadcast_shapes(rng):
    whole = (2, 9, 11, 13)
    part = [whole, whole, (13,), (), (2, 1, 1, 13), (9, 11, 1)][between(rng, 0, 5)]
    return whole, [whole, part][:: rng.choice([1, -1])]


@case(
    **{
        f"{table.lower()}{suffix}": (table, type)
        for table in ("Add", "Sub", "Mul")
        for suffix, type in (("", "INT8"), ("_int16", "INT16"))
    }
)
def binary(rng, table, type):
    whole, shapes = broadcast_shapes(rng)
    operands = [activation(rng, shape, type) for shape in shapes]
    if type == "INT8" and rng.random() < 0.3:
        filled(rng, operands[1])
    y = activation(rng, whole, type, 0.3 if table == "Mul" else 0.1)
    return Operator(table.upper(), operands, [y], table, fused(rng))


@case(maximum=("MAXIMUM",), minimum=("MINIMUM",))
def extreme(rng, code):
    whole, shapes = broadcast_shapes(rng)
    y = activation(rng, whole)
    return Operator(code, [like(y, shape) for shape in shapes], [y])


@case
def prelu(rng):
    x, alpha = activation(rng, (1, 16, 16, 7)), activation(rng, (1, 1, 7), scale=0.005)
    return Operator("PRELU", [x, filled(rng, alpha)], [activation(rng, x.shape)])


@case(**{code.lower(): (code,) for code in ("RELU", "RELU6", "HARD_SWISH", "ELU", "LEAKY_RELU")})
def unary(rng, code):
    x = activation(rng, (1, 2000), scale=rng.choice([0.01, 0.05, 0.3]))
    y = like(x) if rng.random() < 0.3 else activation(rng, x.shape, scale=x.scale)
    if code == "LEAKY_RELU":
        return Operator(code, [x], [y], "LeakyRelu", {"Alpha": rng.uniform(0.01, 0.5)})
    return Operator(code, [x], [y])


@case(relu_int16=("RELU",), relu6_int16=("RELU6",))
def relu_int16(rng, code):
    return Operator(code, *([activation(rng, (1, 2000), "INT16")] for _ in range(2)))


@case(logistic=("LOGISTIC", 1 / 256, -128), tanh=("TANH", 1 / 128, 0))
def sigmoid(rng, code, scale, zero_point):
    x = activation(rng, (1, 2000), scale=rng.choice([0.003, 0.02, 0.05, 0.3]))
    return Operator(code, [x], [Tensor(x.shape, "INT8", scale, zero_point)])


@case(
    softmax=("INT8", "INT8", 2**-8, -128),
    softmax_to_int16=("INT8", "INT16", 2**-16, -32768),
    softmax_int16=("INT16", "INT16", 2**-15, 0),
)
def softmax(rng, type, *output):
    x = activation(rng, (3, 40, between(rng, 1, 30)), type, rng.choice([0.003, 0.02, 0.1, 0.5]))
    beta = rng.choice([1, 1, 0.5, 2.5])
    return Operator("SOFTMAX", [x], [Tensor(x.shape, *output)], "Softmax", {"Beta": beta})


@case(arg_max=("ARG_MAX", "ArgMax"), arg_min=("ARG_MIN", "ArgMin"))
def arg_extreme(rng, code, table):
    x, axis = activation(rng, (3, 40, 50)), between(rng, -3, 2)
    y = Tensor(np.zeros(x.shape).sum(axis).shape, "INT32")
    return Operator(code, [x, integers([axis])], [y], table, {"OutputType": 2})


@case(
    **{
        f"{source}_to_{result}".lower(): (source, result)
        for source, results in {
            "FLOAT32": ("INT8", "INT16"),
            "INT8": ("INT8", "UINT8", "INT16", "FLOAT32"),
            "UINT8": ("INT8", "FLOAT32"),
            "INT16": ("INT8", "INT16", "FLOAT32"),
        }.items()
        for result in results
    }
)
def convert(rng, *types):
    x, y = (
        Tensor((1, 3000), type) if type == "FLOAT32" else activation(rng, (1, 3000), type)
        for type in types
    )
    return Operator("DEQUANTIZE" if y.type == "FLOAT32" else "QUANTIZE", [x], [y])


@case
def cast(rng):
    source = rng.choice(["INT8", "INT16", "INT32", "FLOAT32"])
    result = rng.choice(["INT8", "INT16", "INT32", "FLOAT32"])
    return Operator("CAST", [Tensor((4, 50), str(source))], [Tensor((4, 50), str(result))])


def moved(rng, code, operands, numpy, table=None, **options):
    """An operator on a 4×5×6×8 tensor; `numpy` gives the shapes of its results."""
    x = activation(rng, (4, 5, 6, 8))
    results = numpy(np.zeros(x.shape))
    outputs = [like(x, y.shape) for y in (results if isinstance(results, list) else [results])]
    inputs = [x if operand is ... else integers(operand) for operand in operands]
    return Operator(code, inputs, outputs, table, options)


@case
def reshape(rng):
    return moved(rng, "RESHAPE", [..., (-1, 12)], lambda x: x.reshape(-1, 12))


@case
def expand_dims(rng):
    return moved(rng, "EXPAND_DIMS", [..., (1,)], lambda x: x[:, None])


@case
def squeeze(rng):
    x, options = activation(rng, (1, 5, 1, 3)), {"SqueezeDims": np.array([2], np.int32)}
    return Operator("SQUEEZE", [x], [like(x, (1, 5, 3))], "Squeeze", options)


@case
def transpose(rng):
    perms = rng.permutation(4)
    return moved(rng, "TRANSPOSE", [..., perms], lambda x: x.transpose(perms))


@case(pad=("PAD",), pad_v2=("PADV2",), mirror_pad=("MIRROR_PAD",))
def pad(rng, code):
    padding = rng.integers(0, 3, (4, 2))
    options = {"table": "MirrorPad", "Mode": between(rng, 0, 1)} if code == "MIRROR_PAD" else {}
    operator = moved(rng, code, [..., padding], lambda x: np.pad(x, padding), **options)
    if code == "PADV2":
        operator.inputs.append(filled(rng, like(operator.inputs[0], (1,))))
    return operator


@case(concatenation=("CONCATENATION", "Concatenation"), pack=("PACK", "Pack"))
def join(rng, code, table):
    x, axis = activation(rng, (2, 3, 4)), between(rng, -3, 2)
    parts = [x, filled(rng, like(x)), like(x)]
    whole = (np.stack if code == "PACK" else np.concatenate)([np.zeros(x.shape)] * 3, axis)
    options = {"Axis": axis} | ({"ValuesCount": 3} if code == "PACK" else {})
    return Operator(code, parts, [like(x, whole.shape)], table, options)


@case
def unpack(rng):
    axis = between(rng, -4, 3)
    options = {"Axis": axis, "Num": (4, 5, 6, 8)[axis]}
    return moved(rng, "UNPACK", [...], lambda x: [*np.moveaxis(x, axis, 0)], "Unpack", **options)


@case
def split(rng):
    axis = rng.choice([0, 2, -1])
    return moved(rng, "SPLIT", [axis, ...], lambda x: np.split(x, 2, axis), "Split", NumSplits=2)


@case
def split_v(rng):
    axis = between(rng, -4, 3)
    numpy = partial(np.split, indices_or_sections=[1, 3], axis=axis)
    rest = (4, 5, 6, 8)[axis] - 3
    return moved(rng, "SPLIT_V", [..., (1, 2, rest), axis], numpy, "SplitV", NumSplits=3)


@case(slice=())
def slice_(rng):
    start, size = between(rng, 0, 2, 4), rng.choice([-1, 1, 2], 4)
    box = tuple(slice(a, None if n < 0 else a + n) for a, n in zip(start, size, strict=True))
    return moved(rng, "SLICE", [..., start, size], lambda x: x[box])


@case
def strided_slice(rng):
    choices = [np.s_[:], np.s_[1:3], np.s_[::2], np.s_[::-1], np.s_[-1:0:-2], np.s_[-3:9], 1, -1]
    cuts = [choices[i] for i in (*between(rng, 0, 7, 3), between(rng, 0, 5))]
    spans = [slice(cut, cut + 1) if isinstance(cut, int) else cut for cut in cuts]
    operands = [[s.start or 0 for s in spans], [s.stop or 0 for s in spans]]
    masks = {
        "BeginMask": sum((s.start is None) << i for i, s in enumerate(spans)),
        "EndMask": sum((s.stop is None) << i for i, s in enumerate(spans)),
        "ShrinkAxisMask": sum(isinstance(cut, int) << i for i, cut in enumerate(cuts)),
    }
    operands = [..., *operands, [s.step or 1 for s in spans]]
    return moved(rng, "STRIDED_SLICE", operands, lambda x: x[*cuts], "StridedSlice", **masks)


@case
def gather(rng):
    indices, axis = rng.integers(0, 4, (2, 3)), between(rng, -4, 3)
    return moved(
        rng, "GATHER", [..., indices], lambda x: x.take(indices, axis), "Gather", Axis=axis
    )


@case(
    depth_to_space=("DEPTH_TO_SPACE", "DepthToSpace"),
    space_to_depth=("SPACE_TO_DEPTH", "SpaceToDepth"),
)
def shuffle(rng, code, table):
    block = between(rng, 2, 3)
    deep = activation(rng, (2, 3, 4, 2 * block * block))
    x, y = [deep, like(deep, (2, 3 * block, 4 * block, 2))][:: 1 if "DEPTH_TO" in code else -1]
    return Operator(code, [x], [y], table, {"BlockSize": block})


@case(
    resize_nearest=("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    resize_bilinear=("RESIZE_BILINEAR", "ResizeBilinear"),
)
def resize(rng, code, table):
    x = activation(rng, (2, *between(rng, 1, 9, 2), 3))
    size = between(rng, 1, 20, 2) if rng.random() < 0.6 else np.multiply(x.shape[1:3], (2, 3))
    options = [{}, {"AlignCorners": 1}, {"HalfPixelCenters": 1}][between(rng, 0, 2)]
    return Operator(code, [x, integers(size)], [like(x, (2, *size, 3))], table, options)


def random_inputs(rng, graph):
    def values(type):
        if type.dtype == "f32":
            return rng.normal(0, 4, type.shape).astype(np.float32)
        return rng.integers(*type.dtype.limits, type.shape, type.dtype.numpy, endpoint=True)

    return {name: values(graph.types[name]) for name in graph.inputs}
