"""Where a buffer's elements lie."""

from collections.abc import Sequence

from systolab.compiler.loops.ir import Routine, View


def row_major(shape: Sequence[int], element: int = 1) -> tuple[int, ...]:
    """The strides of a dense array whose elements are `element` apart."""
    strides = []
    for extent in reversed(shape):
        strides.append(element)
        element *= extent
    return tuple(strides[::-1])


def view_of(function: Routine[object], name: str) -> View:
    """Where a buffer's elements lie; one that is no view is its own base."""
    buffer = function.buffers[name]
    return buffer.view or View(name, 0, row_major(buffer.type.shape))


def base_of(function: Routine[object], name: str) -> str:
    """The buffer that owns the storage."""
    view = function.buffers[name].view
    return view.base if view else name
