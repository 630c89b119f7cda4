"""Parses MLIR text by the grammar in `mlir.lark`, and explains where that fails."""

import itertools
import re
from functools import cache
from pathlib import Path

from lark import Lark, UnexpectedInput, UnexpectedToken

from systolab.compiler.errors import InputError
from systolab.compiler.importers.model import check_operator_count
from systolab.compiler.importers.tosa.syntax import Statement, statements

MAX_TOKENS = 2_000_000  # a constant of any size is one

_TOKEN = re.compile(r'dense<[^>]*+|"[^"\n]*+"?|[\w.%]++|\S')
_OPERATOR = re.compile(r'\s*(?:%[^=\n]*=)?\s*"?(\w+)\.([\w.]+)')
_SHOWN_AS = {"VALUE": "a %value", "NAME": "a name", "$END": "the end of the file"}


def parse(text: str) -> list[Statement]:
    check_operator_count(len(re.findall(r'=\s*+"?tosa\.', text)))
    if any(itertools.islice(_TOKEN.finditer(text), MAX_TOKENS, None)):
        raise InputError(f"it is too long: the limit is {MAX_TOKENS:,} words and signs")
    parser = _parser().parse_interactive(text)
    try:
        items = parser.resume_parse().children  # type: ignore[no-untyped-call]
    except UnexpectedInput as error:
        wanted = parser.accepts()  # type: ignore[no-untyped-call]
        raise InputError(_syntax_error(error, text, wanted)) from None
    return statements(items)


@cache
def _parser() -> Lark:
    return Lark(Path(__file__).with_name("mlir.lark").read_text(), parser="lalr")


def _syntax_error(error: UnexpectedInput, text: str, terminals: set[str]) -> str:
    at, line, column = error.pos_in_stream or 0, max(error.line, 1), max(error.column, 1)
    where = f"line {line}, column {column}"
    is_last = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    if is_last or (text.find("\n", at) < 0 and not text.rstrip().endswith(("}", ")"))):
        return f"{where}: the file ends too soon after this"
    operator = _OPERATOR.match(text, at - column + 1, at + 200)
    if operator and operator[1] not in ("tosa", "func", "builtin"):
        return f"{where}: {operator[1]}.{operator[2]} is not a TOSA operator"
    wanted = sorted(map(_shown, terminals))
    hint = f"; expected {' or '.join(wanted)}" if 0 < len(wanted) <= 4 else ""
    found = text[at : at + 24].partition("\n")[0]
    return f"{where}: cannot read {found!r}{hint}"


def _shown(terminal: str) -> str:
    if terminal in _SHOWN_AS:
        return _SHOWN_AS[terminal]
    pattern = _parser().get_terminal(terminal).pattern
    return repr(pattern.value) if pattern.type == "str" else terminal.lower().replace("_", " ")
