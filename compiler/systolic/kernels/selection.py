"""A region's nests, each with the micro-kernel that runs it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from systolab.compiler.kit import Context, Function, InputError, Nest, Refusal
from systolab.compiler.systolic.kernels.operation import Operation


class Selected(NamedTuple):
    nest: Nest
    operation: Operation
    lower: Callable[[Any], None]


def select_kernels(function: Function, context: Context) -> Function | list[Refusal]:
    """Binds each nest to its micro-kernel, or sends the blocks that have none to the host."""
    body, refusals = [], []
    for nest in nests(function):
        choice = context.select_kernel(nest.block, function, nest.kernel)
        if isinstance(choice, Refusal):
            refusals.append(choice)
        else:
            body.append(replace(nest, kernel=choice.kernel.name))
    return refusals or replace(function, body=tuple(body))


def nests(function: Function) -> list[Nest]:
    found = [statement for statement in function.body if isinstance(statement, Nest)]
    if len(found) != len(function.body):
        raise InputError(f"{function.name} holds instructions, and this pass works on loops")
    return found


def select_all(function: Function, context: Context) -> list[Selected]:
    """What each nest's own micro-kernel makes of it, with its buffers where they are by now."""
    selected = []
    for nest in nests(function):
        choice = context.select_kernel(nest.block, function, nest.kernel)
        if isinstance(choice, Refusal):
            raise InputError(f"block {choice.subject} cannot be lowered: {choice.reason}")
        selected.append(Selected(nest, choice.match, choice.kernel.lower))
    return selected


def operations_of(function: Function, context: Context) -> list[Operation]:
    return [selected.operation for selected in select_all(function, context)]
