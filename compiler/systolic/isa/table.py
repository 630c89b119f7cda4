"""A program as its few forms and a table of numbers, so that repeated work is priced once.

An instruction's *form* is what is left without its addresses, layer, waits and banks. The tiles of
a layer have a handful of forms, and so have all the layers of one shape.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from systolab.compiler.systolic.isa.encoding import (
    OPCODES,
    WORDS,
    as_words,
    bits_at,
    check_opcodes,
    decode,
    layout,
    own_fields,
)
from systolab.compiler.systolic.isa.fields import (
    INSTRUCTION_BYTES,
    OPCODE_BITS,
    Instruction,
    Load,
)

Integers = NDArray[np.int64]
T = TypeVar("T")

_SHARED = layout(Load)[: -len(own_fields(Load))]
_POSITIONS, _MASKS = np.array([(it.position, it.mask) for it in _SHARED], np.int64).T


def _form_mask(opcode: int) -> NDArray[np.uint64]:
    own = own_fields(OPCODES[opcode]) if opcode in OPCODES else ()
    kept = (it.mask << it.position for it in own if not it.is_address)
    return as_words((1 << OPCODE_BITS) - 1 + sum(kept))


_FORM_MASKS = np.array([_form_mask(opcode) for opcode in range(1 << OPCODE_BITS)])


class InstructionTable:
    """Each array has an entry, or a row, for each instruction. `form` is an index into `forms`."""

    def __init__(self, code: bytes) -> None:
        check_opcodes(code)
        self._code, words = code, np.frombuffer(code, "<u8").reshape(-1, WORDS)
        self.opcode: Integers = (words[:, 0] % (1 << OPCODE_BITS)).astype(np.int64)
        bare = (words & _FORM_MASKS[self.opcode]).view(f"V{INSTRUCTION_BYTES}").ravel().tolist()
        numbers = {it: number for number, it in enumerate(dict.fromkeys(bare))}
        self.forms = decode(b"".join(numbers))
        self.form: Integers = np.fromiter(map(numbers.__getitem__, bare), np.int64, len(bare))
        self.unit = self.each(lambda it: it.unit)
        shared = bits_at(code, np.arange(len(bare))[:, np.newaxis], _POSITIONS, _MASKS)
        self.layer: Integers = shared[:, 0]
        self.waits: Integers = shared[:, 1:5]  # by unit
        self.banks: Integers = shared[:, 5:]  # read, written, and of the accumulators

    def __len__(self) -> int:
        return len(self.form)

    def each(self, measure: Callable[[Instruction], Any]) -> Integers:
        """A number, or a row of them, that depends only on the form."""
        return np.array([measure(it) for it in self.forms], np.int64)[self.form]

    def spread(self, by_form: Sequence[T]) -> list[T]:
        return list(map(by_form.__getitem__, self.form.tolist()))

    def bits(self, places: Integers, positions: Integers | int, masks: Integers | int) -> Integers:
        return bits_at(self._code, places, positions, masks)

    def totals_by_layer(
        self, measure: Callable[[Instruction], Sequence[int]]
    ) -> dict[int, list[int]]:
        """The sums of a row of numbers that depends only on the form."""
        if not len(self):
            return {}
        pairs, counts = np.unique(self.layer * len(self.forms) + self.form, return_counts=True)
        layers, forms = np.divmod(pairs, len(self.forms))
        rows = np.array([measure(it) for it in self.forms], np.int64)[forms] * counts[:, np.newaxis]
        layers, firsts = np.unique(layers, return_index=True)
        return dict(zip(layers.tolist(), np.add.reduceat(rows, firsts).tolist(), strict=True))
