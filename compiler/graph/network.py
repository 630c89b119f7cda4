"""The public way to make a graph from numpy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from systolab.compiler.errors import InputError
from systolab.compiler.graph import quantized
from systolab.compiler.graph.builder import GraphBuilder
from systolab.compiler.graph.ir import Graph
from systolab.compiler.graph.scaling import FixedPoint, Output, Quantized, narrow
from systolab.compiler.tensor import DType, TensorType

Pair = int | Sequence[int]
Pad = str | int | Sequence[int]


class Network:
    """An integer network, layer by layer. Each method returns the name of its result.

        net = Network()
        sums = net.conv2d(net.input((1, 8, 8, 3)), weights, pad="same")
        graph = net.finish(net.rescale(sums, 1 / 256, relu=True))

    Images are NHWC. `pad` is "valid", "same", a number, or (top, bottom, left, right).
    """

    def __init__(self, name: str = "network") -> None:
        self._builder = GraphBuilder(name)
        self._fresh_sums: str | None = None  # a rescale of these belongs to their layer

    def input(self, shape: Sequence[int], dtype: str = "i8", name: str = "input") -> str:
        if not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
            raise InputError("an input takes a shape of positive integers, such as x.shape")
        return self._builder.input(name, shape, _dtype(dtype))

    def constant(self, values: ArrayLike, dtype: str = "i8") -> str:
        """Integers of any numpy type, if they all fit `dtype`."""
        array, held = np.asarray(values), _dtype(dtype)
        low, high = held.limits
        if not array.size or array.dtype.kind not in "biu":
            raise InputError(f"a constant needs integers, not {array.dtype}{list(array.shape)}")
        if array.min() < low or array.max() > high:
            raise InputError(f"values from {array.min()} to {array.max()} do not fit {held}")
        return self._builder.constant(array.astype(held.numpy), dtype=held)

    def conv2d(
        self,
        x: str,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Pair = 1,
        pad: Pad = "valid",
        dilation: Pair = 1,
        groups: int = 1,
        zero_point: int = 0,
        name: str = "conv2d",
    ) -> str:
        """The exact sums of (x - zero_point) × weights [K, R, S, C / groups], plus the bias."""
        self._builder.layer(name, "conv2d")
        shape = _shape(weights, "[K, R, S, C]")
        window = self._window(x, shape[1:3], stride, pad, dilation)
        attrs = {"input_zp": zero_point, "groups": groups, "dilation": _pair(dilation), **window}
        return self._sums("conv2d", x, weights, bias, shape[0], attrs)

    def depthwise_conv2d(
        self,
        x: str,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Pair = 1,
        pad: Pad = "valid",
        dilation: Pair = 1,
        zero_point: int = 0,
        name: str = "depthwise_conv2d",
    ) -> str:
        """Like `conv2d`, with weights [R, S, C] that filter each channel alone."""
        self._builder.layer(name, "depthwise_conv2d")
        shape = _shape(weights, "[R, S, C]")
        window = self._window(x, shape[:2], stride, pad, dilation)
        attrs = {"input_zp": zero_point, "dilation": _pair(dilation), **window}
        return self._sums("depthwise_conv2d", x, np.expand_dims(weights, 3), bias, shape[2], attrs)

    def dense(
        self,
        x: str,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        zero_point: int = 0,
        name: str = "dense",
    ) -> str:
        """The exact sums (x - zero_point) @ weights + bias, for x [..., K] and weights [K, N]."""
        builder, type = self._builder, self.type(x)
        depth, units = _shape(weights, "[K, N]")
        if type.shape[-1:] != (depth,):
            raise InputError(f"{type} cannot be multiplied by weights [{depth}, {units}]")
        builder.layer(name, "fully_connected")
        rows = builder.add("reshape", x, shape=(type.size // depth, 1, 1, depth))
        filters = np.transpose(weights)[:, None, None]
        sums = self._sums("conv2d", rows, filters, bias, units, {"input_zp": zero_point})
        self._fresh_sums = builder.add("reshape", sums, shape=(*type.shape[:-1], units))
        return self._fresh_sums

    def rescale(
        self,
        x: str,
        scale: ArrayLike,
        *,
        zero_point: int = 0,
        relu: bool = False,
        rounding: str = "single",
        dtype: str = "i8",
    ) -> str:
        """round(x × scale) + zero_point, saturated. `scale` may have a value for each channel."""
        builder, shape, held = self._builder, self.type(x).shape, _dtype(dtype)
        last = builder.nodes[-1] if builder.nodes else None
        if last is None or not x == self._fresh_sums == last.output:
            builder.layer("rescale", "rescale")
        elif last.op == "reshape":  # a dense layer is rescaled before it takes its shape
            x = last.inputs[0]
        limits = (zero_point, held.limits[1]) if relu else None
        y = narrow(builder, x, FixedPoint.of(scale), Output(1, zero_point, held, limits, rounding))
        return quantized.reshape(builder, y, shape).name

    def add(
        self,
        a: str,
        b: str,
        *,
        scales: Sequence[float] = (1, 1),
        relu: bool = False,
        name: str = "add",
    ) -> str:
        """round(a × scales[0] + b × scales[1]), saturated."""
        dtype = self.type(a).dtype
        if self.type(b).dtype is not dtype or len(scales) != 2 or min(scales) <= 0:
            raise InputError("add needs operands of one type, and two scales above 0")
        self._builder.layer(name, "add")
        output = Output(1, 0, dtype, (0, dtype.limits[1]) if relu else None, "single")
        operands = Quantized(a, scales[0]), Quantized(b, scales[1])
        return quantized.add(self._builder, *operands, output).name

    def max_pool(self, x: str, kernel: Pair, stride: Pair | None = None, pad: Pad = "valid") -> str:
        """The stride is the kernel's size unless it is given."""
        window = self._window(x, _pair(kernel), stride or kernel, pad)
        return self.op("max_pool2d", x, kernel=_pair(kernel), **window)

    def average_pool(
        self, x: str, kernel: Pair, stride: Pair | None = None, pad: Pad = "valid"
    ) -> str:
        """Padding does not count, and ties go away from zero."""
        window = self._window(x, _pair(kernel), stride or kernel, pad)
        return self.op("avg_pool2d", x, kernel=_pair(kernel), **window)

    def op(self, op: str, /, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        """Any operator of the graph IR, as a layer: `op("reshape", x, shape=(1, 64))`."""
        self._builder.layer(name or op, op)
        dtype = _dtype(attrs.pop("dtype")) if "dtype" in attrs else None
        return self._builder.add(op, *inputs, dtype=dtype, **attrs)

    def type(self, x: str) -> TensorType:
        """A tensor's shape and element type."""
        return self._builder.type(x)

    def finish(self, *outputs: str) -> Graph:
        """The graph, which `run`, `estimate` and `compile` take as a model."""
        if not outputs:
            raise InputError("a network needs an output")
        return self._builder.finish(outputs, prune=True)

    def _sums(
        self,
        op: str,
        x: str,
        weights: ArrayLike,
        bias: ArrayLike | None,
        channels: int,
        attrs: dict[str, Any],
    ) -> str:
        bias = np.zeros(channels, int) if bias is None else bias
        sum_type = "i48" if self.type(x).dtype is DType.I16 else "i32"
        operands = self.constant(weights), self.constant(bias, sum_type)
        self._fresh_sums = self._builder.add(op, x, *operands, **attrs)
        return self._fresh_sums

    def _window(
        self, x: str, kernel: Sequence[int], stride: Pair, pad: Pad, dilation: Pair = 1
    ) -> dict[str, Any]:
        if len(shape := self.type(x).shape) != 4:
            raise InputError(f"a window needs an image [N, H, W, C], not {self.type(x)}")
        if isinstance(pad, str):
            if pad not in ("valid", "same"):
                raise InputError(f'pad is "valid", "same" or numbers, not {pad!r}')
            same = quantized.same_padding(shape[1:3], kernel, _pair(stride), _pair(dilation))
            pad = same if pad == "same" else 0
        return {"stride": _pair(stride), "pad": pad if isinstance(pad, Sequence) else (pad,) * 4}


def _dtype(name: str) -> DType:
    if name not in list(DType):
        raise InputError(f"{name!r} is no element type; they are {', '.join(DType)}")
    return DType(name)


def _pair(value: Pair) -> tuple[int, ...]:
    pair = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2 or min(pair) < 1:
        raise InputError(
            f"a kernel, stride or dilation is one or two positive numbers, not {value}"
        )
    return pair


def _shape(weights: ArrayLike, layout: str) -> tuple[int, ...]:
    if np.ndim(weights) != layout.count(",") + 1:
        raise InputError(f"the weights must be {layout}, not {list(np.shape(weights))}")
    return np.shape(weights)
