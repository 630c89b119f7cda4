"""Writes a ResNet's PyTorch weights as a float ONNX model, with no need for PyTorch."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

SIDE = 224


def resnet(weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """The weights' names and shapes tell its depth, and whether its blocks are bottlenecks."""
    nodes = []

    def op(kind: str, name: str, *inputs: str, **attrs: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attrs))
        return name

    def conv(name: str, norm: str, x: str, stride: int = 1) -> str:
        pad = weights[f"{name}.weight"].shape[-1] // 2
        y = op("Conv", name, x, f"{name}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return op("BatchNormalization", norm, y, *(f"{norm}.{part}" for part in parts))

    def block(name: str, x: str, stride: int) -> str:
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        y = x
        for at in range(1, depth + 1):
            y = conv(f"{name}.conv{at}", f"{name}.bn{at}", y, stride if at == depth - 1 else 1)
            y = op("Relu", f"{name}.relu{at}", y) if at < depth else y
        if f"{name}.downsample.0.weight" in weights:
            x = conv(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        return op("Relu", f"{name}.relu", op("Add", f"{name}.add", y, x))

    x = op("Relu", "relu", conv("conv1", "bn1", "image", 2))
    x = op("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        count = len({name.split(".")[1] for name in weights if name.startswith(f"layer{stage}.")})
        for index in range(count):
            x = block(f"layer{stage}.{index}", x, 2 if stage > 1 and index == 0 else 1)
    x = op("Flatten", "flatten", op("GlobalAveragePool", "avgpool", x))
    x = op("Gemm", "fc", x, "fc.weight", "fc.bias", transB=1)

    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, len(weights["fc.bias"])])],
        [onnx.numpy_helper.from_array(weights[name], name) for name in weights if name in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
