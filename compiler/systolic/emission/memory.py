"""The constants of a region, and the on-chip rings that they and the sums pass through."""

from collections import deque
from collections.abc import Callable, Hashable

import numpy as np

from systolab.compiler.integers import align
from systolab.compiler.kit import Array, Constant, DType, TensorType


class ConstantImage:
    """Packed weights, parameters and tables, each once. Nothing is packed until it is read."""

    def __init__(self, address: int, alignment: int) -> None:
        self.address = address
        self._alignment = alignment
        self._size = 0
        self._parts: dict[Hashable, tuple[int, int, Callable[[], Array]]] = {}

    def place(self, key: Hashable, size: int, pack: Callable[[], Array]) -> int:
        """The external address of the `size` bytes that `pack` makes."""
        fresh = self._size, size, pack
        if (part := self._parts.setdefault(key, fresh)) is fresh:
            self._size = align(self._size + size, self._alignment)
        return self.address + part[0]

    def constant(self) -> Constant:
        def join() -> Array:
            image = np.zeros(self._size, np.uint8)
            for start, size, pack in self._parts.values():
                image[start : start + size] = np.ascontiguousarray(pack()).ravel().view(np.uint8)
            return image

        return Constant(TensorType((self._size,), DType.U8), join)


class Ring:
    """A buffer that is filled round and round, and knows what it still holds."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._next = 0  # counts on past the buffer's end, a size each turn
        self._held: dict[Hashable, int] = {}  # addresses
        self._oldest = deque[tuple[int, Hashable]]()

    def __contains__(self, key: Hashable) -> bool:
        """Whether all that `key` was given is still there."""
        return key in self._held

    def take(self, size: int) -> int:
        """The address of the next `size` consecutive places."""
        address = self._next % self._size
        if address + size > self._size:
            self._next, address = align(self._next, self._size), 0
        self._next += size
        while self._oldest and self._oldest[0][0] < self._next - self._size:
            del self._held[self._oldest.popleft()[1]]
        return address

    def hold(self, key: Hashable, size: int) -> tuple[int, bool]:
        """The address for `key`, and whether it must be loaded there."""
        if (address := self._held.get(key)) is not None:
            return address, False
        address = self.take(size)
        if size <= self._size:
            self._held[key] = address
            self._oldest.append((self._next - size, key))
        return address, True


def by_column_tile(lines: Array, cols: int) -> Array:
    """From [channel, line] to each column tile's lines in turn."""
    tiles = [lines[start : start + cols].T.ravel() for start in range(0, len(lines), cols)]
    return np.concatenate(tiles).astype(np.uint8)
