"""Works out the operators whose operands are all constants: shapes, and rearranged weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx

from systolab.compiler.errors import InputError
from systolab.compiler.importers.model import check_shape
from systolab.compiler.importers.onnx import shapes
from systolab.compiler.importers.onnx.qdq import check_scales, quantized_type
from systolab.compiler.importers.onnx.reader import Op
from systolab.compiler.tensor import Array

MAX_COMPUTED_ELEMENTS = 1 << 27  # in all; views of the file's own data are free


@dataclass(frozen=True)
class QuantizedArray:
    """A dequantised constant. Scales and zero points have its rank, and broadcast against it."""

    values: Array
    scales: Array
    zero_points: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def transpose(self, perms: Sequence[int]) -> "QuantizedArray":
        parts = self.values, self.scales, self.zero_points
        return QuantizedArray(*(part.transpose(perms) for part in parts))

    def real(self) -> Array:
        centred = self.values.astype(np.int64) - self.zero_points
        return np.asarray(centred.astype(np.float32) * self.scales)


Static = Array | QuantizedArray

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: (a / b).astype(a.dtype),
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype),
    "Min": lambda *operands: reduce(np.minimum, operands),
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Equal": np.equal,
    "Where": np.where,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
}
_OTHERS = (
    "Constant ConstantOfShape Expand Cast Concat Gather Slice Transpose QuantizeLinear "
    "DequantizeLinear"
)
KINDS = frozenset((*_ARITHMETIC, *shapes.RESHAPES, *_OTHERS.split()))


def real(value: Static) -> Array:
    return value.real() if isinstance(value, QuantizedArray) else value


class Folder:
    """Evaluates operators on constants, within one budget for the whole model."""

    def __init__(self, known: dict[str, Static]) -> None:
        self.known = known
        self._budget = MAX_COMPUTED_ELEMENTS

    def can_fold(self, op: Op) -> bool:
        return op.kind in KINDS and all(name in self.known for name in op.inputs if name)

    def fold(self, op: Op) -> None:
        self.known[op.outputs[0]] = self._quantized(op) or np.asarray(self._plain(op))

    def operand(self, op: Op, index: int) -> Array | None:
        """An optional operand that must be a constant."""
        if not (name := op.input(index)):
            return None
        if name not in self.known:
            raise InputError(f"its operand {index + 1} must be a constant")
        if isinstance(value := self.known[name], QuantizedArray):
            self._spend(value.shape)
        return real(value)

    def _spend(self, shape: Sequence[int]) -> None:
        self._budget -= math.prod(shape)
        if self._budget < 0:
            raise InputError(
                f"the model computes more than {MAX_COMPUTED_ELEMENTS:,} constant values, "
                "which is the limit"
            )

    def _quantized(self, op: Op) -> QuantizedArray | None:
        """The results that keep their integers."""
        x = self.known.get(op.input(0))
        if op.kind == "DequantizeLinear" and isinstance(x, np.ndarray):
            if x.dtype.kind not in "iu":
                raise InputError(f"its constant is {x.dtype.name}; quantise it to int8")
            return QuantizedArray(x, *self._parameters(op, x))
        if not isinstance(x, QuantizedArray):
            return None
        if op.kind == "Transpose":
            return x.transpose(shapes.permutation(op, len(x.shape)))
        if op.kind in shapes.RESHAPES and x.scales.size == x.zero_points.size == 1:
            shape = shapes.reshaped(op, x.shape, self.operand)
            ones = (1,) * len(shape)
            return QuantizedArray(
                x.values.reshape(shape), x.scales.reshape(ones), x.zero_points.reshape(ones)
            )
        return None

    def _parameters(self, op: Op, x: Array) -> tuple[Array, Array]:
        if op.attr("block_size", 0):
            raise InputError("it is quantised in blocks; use one scale for each filter")
        scales, zero_points = self.operand(op, 1), self.operand(op, 2)
        if scales is None:
            raise InputError("it has no scale")
        check_scales(scales)

        def along_axis(values: Array) -> Array:
            shape = [1] * x.ndim
            if values.size > 1:
                axis = shapes.axis(op.attr("axis", 1), x.ndim)
                shape[axis] = x.shape[axis]
            return values.reshape(shape)

        zero_points = np.zeros((), np.int64) if zero_points is None else zero_points
        return along_axis(scales.astype(np.float32)), along_axis(zero_points.astype(np.int64))

    def _plain(self, op: Op) -> Any:
        if op.kind == "Constant":
            (value,) = op.attrs.values()
            if (array := np.asarray(value)).dtype.kind in "OSU":
                raise InputError("it holds no numbers")
            return array if "value" in op.attrs or array.dtype != float else array.astype("f4")
        operands = [self.operand(op, at) for at in range(len(op.inputs))]
        given = [operand for operand in operands if operand is not None]
        x = given[0]
        if op.kind in shapes.RESHAPES:
            return x.reshape(shapes.reshaped(op, x.shape, self.operand))
        match op.kind:
            case "ConstantOfShape" | "Expand":
                check_shape([extent or 1 for extent in given[-1].tolist()])
                if op.kind == "ConstantOfShape":
                    x = np.reshape(op.attrs.get("value", np.float32(0)), ())
                return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(given[-1])))
            case "Transpose":
                return x.transpose(shapes.permutation(op, x.ndim))
            case "Slice":
                return x[shapes.slices(op, x.ndim, self.operand)]
            case "Gather":
                self._spend((given[1].size, x.size // max(x.shape[op.attr("axis", 0)], 1)))
                return x.take(given[1], op.attr("axis", 0))
            case "Concat":
                self._spend((sum(part.size for part in given),))
                return np.concatenate(given, op.attr("axis", 0))
            case "Cast":
                self._spend(x.shape)
                return x.astype(cast_type(op))
            case "QuantizeLinear":
                self._spend(x.shape)
                scales, zero_points = self._parameters(op, x)
                limits = np.iinfo(quantized_type(op, self.known))
                steps = np.rint(x / scales) + zero_points
                return np.clip(steps, limits.min, limits.max).astype(limits.dtype)
        self._spend(np.broadcast_shapes(*(operand.shape for operand in given)))
        return _ARITHMETIC[op.kind](*given)


def cast_type(op: Op) -> np.dtype[Any]:
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(op.attr("to", 0)))
    if dtype.kind not in "biuf":
        raise InputError(f"a cast to {dtype.name} is not supported")
    return dtype
