"""Finds the sites where one small fault can be planted in the RTL, with pyverilog's lexer.

A site is an operator, a constant or a condition in logic. Port lists, widths, part selects, loop
headers, generated headers and what only a simulator or the linter sees have none.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyverilog.vparser.lexer import VerilogLexer

from systolab.rtl.sources import Sources

_PAIRS = (
    ("+", "-"),
    ("&", "|"),
    ("&&", "||"),
    ("==", "!="),
    ("<", "<="),
    (">", ">="),
    ("<<", ">>"),
)
OPERATORS = {**dict(_PAIRS), **{b: a for a, b in _PAIRS}, ">>>": ">>", "*": "+", "!": "", "~": ""}

_NOT_LOGIC = re.compile(
    r"//[^\n]*|/\*.*?\*/|`ifndef SYNTHESIS.*?`endif|`ifdef VERILATOR.*?`(?:else|endif)"
    r"|`(?:include|ifn?def|endif)[^\n]*"
    r"|\bmodule\b.*?\n\);|\bwire\b[^;=]*\bunused_\w+\s*=[^;]*;|\bfor \([^;]*;[^;]*;[^)]*\)"
    r"|\b(?:wire|reg|input|function|localparam)\s+(?:signed\s+)?\[[^\]]*\]|\[[^\]\[]*:[^\]\[]*\]"
    r"|`define[^\n]*:[^\n]*|\.WIDTH\((?:[^()]|\([^)]*\))*\)|@\*|\\(?=\n)",
    re.DOTALL,
)
_NUMBER = re.compile(r"(\d*'s?([bdh]))?([0-9a-f_]+)", re.IGNORECASE)
_BASES = {"b": 2, "d": 10, "h": 16}


@dataclass(frozen=True)
class Mutant:
    file: str  # as `read_rtl` names it
    line: int
    start: int  # of the replaced text, in the file
    end: int
    replacement: str
    before: str  # its whole lines, on one line
    after: str

    @property
    def location(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    def planted(self, sources: Sources) -> Sources:
        text = sources[self.file].decode("latin-1")
        mutated = text[: self.start] + self.replacement + text[self.end :]
        return {**sources, self.file: mutated.encode("latin-1")}


def draw(sources: Sources, seed: int) -> list[Mutant]:
    """Every mutant, in a random order. An edit elsewhere in the RTL leaves that order as it was."""

    def lot(mutant: Mutant) -> bytes:
        return hashlib.sha256(f"{seed} {mutant.file} {mutant.after}".encode()).digest()

    texts = {file: content.decode("latin-1") for file, content in sources.items()}
    written = {file: text for file, text in texts.items() if not text.startswith("// Made from")}
    return sorted((m for file, text in written.items() for m in _mutants(file, text)), key=lot)


def _mutants(file: str, text: str) -> Iterator[Mutant]:
    for start, end, replacement in _sites(text):
        head, tail = text[:start].rpartition("\n")[2], text[end:].partition("\n")[0]
        before, after = (
            " ".join((head + t + tail).split()) for t in (text[start:end], replacement)
        )
        yield Mutant(file, text.count("\n", 0, start) + 1, start, end, replacement, before, after)


def _sites(text: str) -> Iterator[tuple[int, int, str]]:
    tokens = _tokens(_NOT_LOGIC.sub(lambda found: " " * len(found[0]), text).replace("`", "_"))
    opened: list[int] = []  # the indices of the brackets that are open
    assigned = False  # in this statement, so that a further <= compares
    for index, token in enumerate(tokens):
        start, word = token.lexpos, token.value
        if word in ("(", "[", "{"):
            opened.append(index)
        elif word in (")", "]", "}"):
            first = opened.pop()
            if tokens[first - 1].value == "if":
                left = tokens[first].lexpos
                yield left, start + 1, f"(!{text[left : start + 1]})"
                yield left, start + 1, "(1'b0)"
        elif word == ";":
            assigned = False
        elif word in ("=", "<=") and not opened and not assigned:
            assigned = True
        elif word in OPERATORS:
            yield start, start + len(word), OPERATORS[word]
        elif token.type.startswith("INTNUMBER") and (number := _NUMBER.fullmatch(word)):
            value = int(number[3], _BASES[(number[2] or "d").lower()]) ^ 1
            size = (number[1] or "")[:-1]
            yield start, start + len(word), f"{size}d{value}" if size else str(value)


def _tokens(text: str) -> list[Any]:
    lexer = VerilogLexer(error_func=lambda *_: None)
    lexer.build()
    lexer.input(text)
    return list(iter(lexer.token, None))
