"""How a long call tells what it is doing."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    """What a long call is doing. A `total` of 0 means that there is nothing to count."""

    activity: str
    done: int = 0
    total: int = 0
    expected_seconds: float | None = None  # for the whole run; given once, before it starts
    waves_bytes: int | None = field(default=None, kw_only=True)  # expected; given with that


Report = Callable[[Progress], None]
