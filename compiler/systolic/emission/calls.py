"""Calls as instructions, and the pass that puts them in order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from operator import itemgetter

import numpy as np

from systolab.compiler.kit import Call, Context, Function, InputError
from systolab.compiler.systolic.emission.conflicts import bank_masks, touches_of
from systolab.compiler.systolic.emission.dependencies import find_dependencies
from systolab.compiler.systolic.emission.order import starting_order, thread_of
from systolab.compiler.systolic.emission.stream import LANES_ARG
from systolab.compiler.systolic.isa import INSTRUCTIONS, WAIT_FIELDS, Instruction
from systolab.compiler.systolic.isa.encoding import Batch, encode_batches
from systolab.compiler.systolic.isa.table import InstructionTable

PROBE_ARGS = ("probe_tensor", "probe_element", "probe_element_y", "probe_element_x")
_NOTES = {*PROBE_ARGS, LANES_ARG}  # the arguments that are no fields
_PLACED = (*WAIT_FIELDS, "read_banks", "write_banks", "acc_banks")


def order_instructions(function: Function, context: Context) -> Function:
    """Places the dependencies, and moves each instruction up to where it can start."""
    if not (calls := calls_of(function)):
        return function
    table, target = InstructionTable(code_of(calls)), context.target
    overlap, prefetch = context.enabled("overlap"), context.enabled("prefetch")
    threads, touches = table.unit, touches_of(table, target)
    if overlap:
        either = table.each(lambda it: (thread_of(it, False), thread_of(it, True)))
        threads = np.where([LANES_ARG in it.args for it in calls], either[:, 1], either[:, 0])
    needs = find_dependencies(touches, threads, table.layer, overlap=overlap, prefetch=prefetch)
    order, waits = starting_order(table, threads.tolist(), needs, target)
    masks = bank_masks(touches, len(calls), target)[order].tolist()
    had_some = not set[str]().union(*[it.args for it in calls]).isdisjoint(_PLACED)
    body = []
    for place, placed, banks in zip(order, waits, masks, strict=True):
        call, placed = calls[place], placed + banks
        args = dict(call.args)
        for name in _PLACED if had_some else ():
            args.pop(name, None)
        args.update(compress(zip(_PLACED, placed), placed))  # noqa: B905
        body.append(Call(call.name, args))
    return replace(function, body=tuple(body))


def calls_of(function: Function) -> Sequence[Call]:
    calls = [statement for statement in function.body if isinstance(statement, Call)]
    if len(calls) != len(function.body):
        raise InputError(f"{function.name} holds loops, and this pass works on instructions")
    return calls


def code_of(calls: Sequence[Call]) -> bytes:
    """Calls with the same name and the same arguments are encoded together."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for place, call in enumerate(calls):
        groups.setdefault((call.name, *call.args), []).append(place)
    batches = []
    for key, places in groups.items():
        kind, names = _fields(key)
        given = [calls[place].args for place in places]
        if len(names) > 1:
            rows = list(map(itemgetter(*names), given))
        else:
            rows = [tuple(args[it] for it in names) for args in given]
        batches.append(Batch(kind, names, places, rows))
    return encode_batches(batches)


@cache
def _fields(key: tuple[str, ...]) -> tuple[type[Instruction], tuple[str, ...]]:
    name, names = key[0], tuple(it for it in key[1:] if it not in _NOTES)
    return type(instruction_of(Call(name, dict.fromkeys(names, 0)))), names


def instruction_of(call: Call) -> Instruction:
    args = {name: value for name, value in call.args.items() if name not in _NOTES}
    try:
        return INSTRUCTIONS[call.name](**args)  # type: ignore[arg-type]  # only probes are text
    except (KeyError, TypeError) as error:
        raise InputError(f"the call {call.name} is no instruction: {error}") from None
