"""Wraps each block in its loops: the user's, or the best that the search finds."""

from collections import Counter
from dataclasses import replace
from typing import Any

from systolab.compiler.kit import Context, Function, InputError, Loop
from systolab.compiler.systolic.kernels.selection import nests, select_all
from systolab.compiler.systolic.planning.banks import free_banks
from systolab.compiler.systolic.planning.search import best_loops, plain_loops


def tile(function: Function, context: Context) -> Function:
    """A schedule gives, by layer, a list of [axis, step], outermost first.

    A layer of several blocks has one entry for each, numbered from the second on: `name#2`.
    """
    selected = select_all(function, context)
    rooms = free_banks(function, [it.operation for it in selected], context.target)
    choose, body = best_loops if context.enabled("search") else plain_loops, []
    for name, (nest, operation, _), room in zip(
        schedule_names(function), selected, rooms, strict=True
    ):
        if name in context.schedule:
            loops = _read_loops(name, context.schedule[name])
        else:
            loops = choose(operation, context.target, len(room))
        body.append(replace(nest, loops=loops))
    return replace(function, body=tuple(body))


def _read_loops(layer: str, entry: Any) -> tuple[Loop, ...]:
    if not isinstance(entry, list | tuple):
        raise InputError(f"the schedule of {layer} must be a list of [axis, step]")
    loops = []
    for item in entry:
        match item:
            case [str(axis), int(step)] if step > 0 and not isinstance(step, bool):
                loops.append(Loop(axis, step))
            case _:
                raise InputError(
                    f"the schedule of {layer} has {item!r}, which is no [axis, step above 0]"
                )
    return tuple(loops)


def schedule_names(function: Function) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for nest in nests(function):
        layer = nest.block.layers[0].name
        seen[layer] += 1
        names.append(layer if seen[layer] == 1 else f"{layer}#{seen[layer]}")
    return names
