"""Instructions to bytes and back, by the layout that `fields` defines."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolab.compiler.errors import InputError
from systolab.compiler.systolic.isa import vector  # noqa: F401 (it adds its instructions)
from systolab.compiler.systolic.isa.fields import (
    INSTRUCTION_BYTES,
    INSTRUCTIONS,
    OPCODE_BITS,
    Instruction,
)

WORDS = INSTRUCTION_BYTES // 8


@dataclass(frozen=True, slots=True)
class Field:
    """Where a field lies in an instruction. It holds `least` to `least + mask`."""

    name: str
    position: int
    bits: int
    mask: int
    least: int
    meaning: str
    legal: range | None = None  # if not all that it can hold
    names: tuple[IntEnum, ...] = ()
    revision: int = 1  # if later than its instruction's; before it, the field must be 0
    is_address: bool = False


def _place(kind: type[Instruction]) -> tuple[Field, ...]:
    placed, position = [], OPCODE_BITS
    for item in fields(kind):
        given, bits = dict(item.metadata), item.metadata["bits"]
        least = -(1 << bits - 1) if given.pop("signed", False) else 0
        placed.append(Field(item.name, position, mask=(1 << bits) - 1, least=least, **given))
        position += bits
    return tuple(placed)


OPCODES = {kind.opcode: kind for kind in INSTRUCTIONS.values()}
_LAYOUTS = {kind: _place(kind) for kind in INSTRUCTIONS.values()}
_NAMED = {kind: {it.name: it for it in fields} for kind, fields in _LAYOUTS.items()}


def layout(kind: type[Instruction]) -> tuple[Field, ...]:
    return _LAYOUTS[kind]


def field_named(kind: type[Instruction], name: str) -> Field:
    return _NAMED[kind][name]


def own_fields(kind: type[Instruction]) -> tuple[Field, ...]:
    """Those after the fields that all instructions share."""
    return layout(kind)[len(fields(Instruction)) :]


def as_words(bits: int) -> NDArray[np.uint64]:
    return np.frombuffer(bits.to_bytes(INSTRUCTION_BYTES, "little"), "<u8")


class Batch(NamedTuple):
    """Instructions of one kind that give the same fields. The others have their defaults."""

    kind: type[Instruction]
    names: tuple[str, ...]
    places: list[int]  # in the program
    rows: list[tuple[Any, ...]]  # each one's values


class _Packer:
    """Turns the values of some fields into words, for many instructions at once."""

    def __init__(self, opcode: int, names: tuple[str, ...]) -> None:
        kind = OPCODES[opcode]
        known, blank = dict(_NAMED[kind]), kind()
        self.fields = given = [known.pop(name) for name in names]
        rest = ((getattr(blank, name) & it.mask) << it.position for name, it in known.items())
        self._defaults = as_words(kind.opcode + sum(rest))
        self._least = np.array([it.least for it in given], np.int64)
        self._masks = np.array([it.mask for it in given], np.uint64)
        starts = [as_words(1 << it.position) for it in given]
        self._starts = np.array(starts, np.uint64).reshape(-1, WORDS)
        self._spills = [
            (column, it.position // 64 + 1, np.uint64(-it.position % 64))
            for column, it in enumerate(given)
            if it.position % 64 + it.bits > 64
        ]

    def words(self, rows: Sequence[tuple[Any, ...]]) -> NDArray[np.uint64] | None:
        """None unless every value fits its field."""
        try:
            flat = array("q", chain.from_iterable(rows))
        except (TypeError, OverflowError):
            return None
        values = np.asarray(flat, np.int64).reshape(len(rows), len(self.fields))
        if ((values - self._least).view(np.uint64) > self._masks).any():
            return None
        bits = values.view(np.uint64) & self._masks
        words: NDArray[np.uint64] = bits @ self._starts + self._defaults
        for column, word, shift in self._spills:
            words[:, word] += bits[:, column] >> shift
        return words


_packer = cache(_Packer)


def encode_batches(batches: Sequence[Batch]) -> bytes:
    code = np.empty((sum(len(it.places) for it in batches), WORDS), "<u8")
    for kind, names, places, rows in batches:
        if (words := _packer(kind.opcode, names).words(rows)) is None:
            raise _misfit(batches)
        code[places] = words
    return code.tobytes()


def _misfit(batches: Sequence[Batch]) -> InputError:
    place, _, value, field = min(
        (place, field.position, repr(value) if isinstance(value, str) else str(value), field)
        for kind, names, places, rows in batches
        for place, row in zip(places, rows, strict=True)
        for value, field in zip(row, _packer(kind.opcode, names).fields, strict=True)
        if not isinstance(value, int | np.integer)
        or not 0 <= int(value) - field.least <= field.mask
    )
    return InputError(
        f"instruction {place}: {field.name} is {value}, and must be from "
        f"{field.least} to {field.least + field.mask}"
    )


def encode(instructions: Iterable[Instruction]) -> bytes:
    every, places = list(instructions), dict[type[Instruction], list[int]]()
    for place, instruction in enumerate(every):
        places.setdefault(type(instruction), []).append(place)
    batches = []
    for kind, own in places.items():
        names = tuple(it.name for it in layout(kind))
        rows = map(attrgetter(*names), map(every.__getitem__, own))
        batches.append(Batch(kind, names, own, list(rows)))
    return encode_batches(batches)


def opcodes(code: bytes) -> list[int]:
    return [byte & (1 << OPCODE_BITS) - 1 for byte in code[::INSTRUCTION_BYTES]]


def check_opcodes(code: bytes) -> None:
    if len(code) % INSTRUCTION_BYTES:
        raise InputError(f"the code is {len(code)} bytes, not whole instructions")
    if unknown := set(every := opcodes(code)) - OPCODES.keys():
        index = min(map(every.index, unknown))
        raise InputError(f"instruction {index}: no opcode {every[index]}")


def bits_at(code: bytes, places: NDArray[Any], positions: Any, masks: Any) -> NDArray[np.int64]:
    """Of the instructions at these places, the bits under the masks from the positions on."""
    # A word at every byte: no field is longer than 56 bits.
    words = np.ndarray(len(code) + 1, "<i8", code + bytes(8), strides=(1,))
    found = words[places * INSTRUCTION_BYTES + positions // 8] >> positions % 8 & masks
    return np.asarray(found, np.int64)


@cache
def _columns(opcode: int) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    kind = OPCODES[opcode]
    numbers = [(it.position, it.mask, it.least) for it in layout(kind)]
    return tuple(it.name for it in layout(kind)), np.array(numbers, np.int64).T


def decode(code: bytes) -> list[Instruction]:
    check_opcodes(code)
    every, found = np.array(opcodes(code)), dict[int, Instruction]()
    for opcode in set(every.tolist()):
        kind, places = OPCODES[opcode], np.flatnonzero(every == opcode)
        names, (positions, masks, least) = _columns(opcode)
        rows = (bits_at(code, places[:, np.newaxis], positions, masks) - least & masks) + least
        for place, row in zip(places.tolist(), rows.tolist(), strict=True):
            found[place] = kind(**dict(zip(names, row, strict=True)))
    return [found[place] for place in range(len(found))]
