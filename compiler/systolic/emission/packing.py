"""Weights and per-channel parameters in the order in which the instructions read them."""

from functools import cached_property

import numpy as np

from systolab.compiler.kit import Array, Target
from systolab.compiler.systolic.kernels.operation import Operation

Part = tuple[tuple[int, int], ...]  # (start, stop) of each of the operation's `weight_axes`


def weight_lines(run: int, packed: bool, rows: int) -> int:
    """The lines of weights that one tap of `run` elements has."""
    if not packed:
        return run
    pairs, rest = divmod(run, 2 * rows)
    return pairs * rows + min(rest, rows)


class Packer:
    """Packs parts of one operation's constants."""

    def __init__(self, operation: Operation, target: Target) -> None:
        self._operation, self._target = operation, target

    @cached_property
    def _weights(self) -> Array:
        assert self._operation.weights is not None
        return self._operation.weights.array()

    def _by_column_tile(self, lines: Array) -> Array:
        """From [channel, line] to each column tile's lines in turn."""
        cols = self._target.cols
        tiles = [lines[start : start + cols].T.ravel() for start in range(0, len(lines), cols)]
        return np.concatenate(tiles).astype(np.uint8)

    def conv(self, part: Part, run: int) -> Array:
        weights = self._weights[tuple(slice(*span) for span in part)]
        groups, channels, taps_y, taps_x, depth = weights.shape
        if groups > 1:
            shape = groups, channels, taps_y, taps_x, groups, depth
            diagonal = np.full(shape, self._operation.weight_zp, np.int8)
            for group in range(groups):
                diagonal[group, ..., group, :] = weights[group]
            weights = diagonal
        taps = weights.reshape(groups * channels, -1, run)
        rows, packed = self._target.rows, self._operation.packed
        starts = range(0, run, rows * (1 + packed))
        order = np.concatenate([np.arange(start, min(start + rows, run))[::-1] for start in starts])
        lines = taps[..., order]
        if packed:
            high = np.pad(taps, ((0, 0), (0, 0), (0, rows)))[..., order + rows]
            lines = lines & 15 | high << 4
        return self._by_column_tile(lines.reshape(len(lines), -1))

    def depthwise(self, channels: tuple[int, int], taps_y: range, taps_x: range) -> Array:
        weights = self._weights[0, slice(*channels), ..., 0][:, taps_y][:, :, taps_x]
        unused = (0, 0), (0, 0), (0, self._target.depthwise_taps - len(taps_x))
        lines = np.pad(weights, unused, constant_values=self._operation.weight_zp)[..., ::-1]
        return self._by_column_tile(lines.reshape(len(lines), -1))

    @cached_property
    def _parameters(self) -> Array:
        """[channel, plane]"""
        operation, epilogue = self._operation, self._operation.epilogue
        extents = operation.extents
        count = extents[operation.group] * extents[operation.channel]
        fields: list[tuple[Array | int, int]] = []
        if operation.biased:
            fields.append((self._bias(), self._target.acc_bytes))
        if epilogue.per_channel:
            fields += [(epilogue.scale.multiplier, 4), (epilogue.scale.shift, 1)]
        planes = [
            np.broadcast_to(np.asarray(values, np.int64) >> 8 * byte & 255, count)
            for values, width in fields
            for byte in range(width)
        ]
        return np.stack(planes, axis=1)

    def _bias(self) -> Array:
        """The bias, less what the input's zero point adds to each sum."""
        operation = self._operation
        taps = int(np.prod([operation.extents[axis] for axis in operation.reduction_axes]))
        gain: Array | int = taps
        if operation.matrix:
            gain = 0
        elif operation.weights is not None and operation.input_zp:
            sums = self._weights.sum(axis=(2, 3, 4), dtype=np.int64).ravel()
            gain = sums - taps * operation.weight_zp
        return np.asarray(operation.epilogue.bias() - operation.input_zp * gain)

    def parameters(self, channels: tuple[int, int]) -> Array:
        return self._by_column_tile(self._parameters[slice(*channels)])
