"""The errors that Systolab raises, and the refusal that it returns as a value."""

from dataclasses import dataclass, field
from typing import ClassVar


class SystolabError(Exception):
    """An error whose message is meant for the user; the command line exits with `exit_status`."""

    exit_status: ClassVar[int]


class CheckError(SystolabError):
    """A check failed: values, cycles, an X, a hang, or a TOSA rule."""

    exit_status = 1


class InputError(SystolabError):
    """A model, target, option or use of the API is wrong."""

    exit_status = 2


class ToolError(SystolabError):
    """An outside tool or an extra is missing, or crashed."""

    exit_status = 3


@dataclass(frozen=True)
class Refusal:
    """Why `subject` (a node, block or layer, by name) was left as it is, in the user's terms.

    A matcher sets `other_kind` for a block that it is not meant for; that reason is not shown.
    """

    subject: str
    reason: str
    other_kind: bool = field(default=False, kw_only=True)
