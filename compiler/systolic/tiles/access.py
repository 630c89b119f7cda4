"""Reads and writes as strided accesses to storage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from systolab.compiler.kit import (
    Affine,
    Array,
    Const,
    Constant,
    DType,
    Expr,
    InputError,
    Routine,
    span,
    view_of,
)
from systolab.compiler.systolic.tiles.ir import EXTERNAL

Ranges = Mapping[str, tuple[int, int]]  # axis -> (start, stop)
Box = tuple[tuple[int, int], ...]  # (start, stop) in each dimension of a buffer


class MismatchError(InputError):
    """Why a block is not what a kernel looks for; `Kernel.match` returns it as a `Refusal`."""


class OtherKindError(MismatchError):
    """The block is another kernel's business."""


@dataclass(frozen=True)
class Access:
    """`buffer[indices]`, without the axes of extent 1. Accesses of the same form are equal."""

    buffer: str = field(compare=False)
    base: str = field(compare=False)  # the buffer that owns the storage
    offset: int = field(compare=False)  # bytes into it
    address: int | None = field(compare=False)  # of the storage, once it has one
    constant: Constant | None = field(compare=False)  # the storage's values
    storage: int = field(compare=False)  # its bytes
    indices: tuple[Affine, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    on_chip: bool

    @staticmethod
    def of(
        function: Routine[object], buffer: str, indices: Sequence[Expr], extents: Mapping[str, int]
    ) -> "Access":
        type_, view = function.buffers[buffer].type, view_of(function, buffer)
        size, owner = type_.dtype.numpy.itemsize, function.buffers[view.base]
        return Access(
            buffer,
            view.base,
            view.offset * size,
            owner.address,
            owner.constant,
            owner.type.nbytes,
            tuple(_rising(index, extents) for index in indices) or (Affine(),),
            type_.shape or (1,),
            tuple(stride * size for stride in view.strides) or (size,),
            type_.dtype,
            owner.space != EXTERNAL,
        )

    @cached_property
    def element_bytes(self) -> int:
        return self.dtype.numpy.itemsize

    @cached_property
    def axes(self) -> frozenset[str]:
        return frozenset([axis for index in self.indices for axis, _ in index.terms])

    def leaves(self, dimension: int, extents: Mapping[str, int]) -> bool:
        """Whether the index of that dimension goes outside the buffer."""
        low, high = span(self.indices[dimension], extents)
        return low < 0 or high >= self.shape[dimension]

    def values(self) -> Array:
        """The whole buffer, which must be a constant."""
        assert self.constant
        flat = np.ascontiguousarray(self.constant.array).reshape(-1)
        return np.ndarray(self.shape, flat.dtype, flat, self.offset, self.strides)

    def is_padded(self, extents: Mapping[str, int]) -> bool:
        return any(self.leaves(dimension, extents) for dimension in range(len(self.indices)))

    def first(self, ranges: Ranges) -> list[int]:
        """The indices at the start of every range."""
        first = []
        for index in self.indices:
            place = index.offset
            for axis, step in index.terms:
                place += step * ranges[axis][0]
            first.append(place)
        return first

    def box(self, ranges: Ranges) -> Box:
        """The part of the buffer that the ranges touch; empty if they touch only padding."""
        box = []
        for dimension, index in enumerate(self.indices):
            low, high = index.offset, index.offset + 1
            for axis, step in index.terms:
                start, stop = ranges[axis]
                low += step * start
                high += step * (stop - 1)
            if low < 0:
                low = 0
            if high > self.shape[dimension]:
                high = self.shape[dimension]
            box.append((low, high if high > low else low))
        return tuple(box)

    def stride_of(self, axis: str, strides: Sequence[int]) -> int:
        """How far one step of an axis moves in a layout of the buffer with these strides."""
        total = 0
        for dimension, index in enumerate(self.indices):
            for name, step in index.terms:
                if name == axis:
                    total += step * strides[dimension]
        return total


def _rising(index: Expr, extents: Mapping[str, int]) -> Affine:
    if isinstance(index, Const):
        return Affine((), int(index.value))
    if not isinstance(index, Affine):
        raise MismatchError("it reads at places that are no linear function of its loops")
    terms = [term for term in index.terms if extents[term[0]] > 1]
    for _, step in terms:
        if step < 0:
            raise MismatchError("it reads backwards")
    return index if len(terms) == len(index.terms) else Affine(tuple(terms), index.offset)


class ConstantRead:
    """A read of a constant buffer, as an array over some of the block's axes."""

    def __init__(self, access: Access, axes: Sequence[str], extents: Mapping[str, int]) -> None:
        if access.constant is None:
            raise MismatchError("its weights, bias and scales must be constants")
        if not access.axes <= set(axes):
            raise MismatchError("its weights, bias or scales change from pixel to pixel")
        if access.is_padded(extents):
            raise MismatchError("its weights, bias or scales are padded")
        self._constant, self._access = access.constant, access
        self._axes, self._shape = axes, [extents[axis] for axis in axes]

    def array(self) -> Array:
        access = self._access
        start = access.offset + sum(
            index.offset * stride
            for index, stride in zip(access.indices, access.strides, strict=True)
        )
        flat = np.ascontiguousarray(self._constant.array).reshape(-1)
        strides = [access.stride_of(axis, access.strides) for axis in self._axes]
        return np.ndarray(self._shape, flat.dtype, flat, start, strides)
