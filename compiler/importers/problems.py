"""Gathers all that is wrong with a model or its input, for one message."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from systolab.compiler.errors import InputError

_NAMES_SHOWN = 3
_PROBLEMS_SHOWN = 40


class Problems:
    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, problem: str, place: str | None = None) -> None:
        """Equal problems share one line, which names their places (layers, lines of a file)."""
        places = self._places.setdefault(problem, [])
        if place is not None:
            places.append(place)

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Records an `InputError` from the block, and carries on after it."""
        try:
            yield
        except InputError as error:
            self.add(str(error), place)

    def check(self) -> None:
        """Raises one `InputError` that lists every problem, if there is any."""
        lines = [
            f"{some_of(places)}: {problem}" if places else problem
            for problem, places in self._places.items()
        ]
        if len(lines) == 1:
            raise InputError(lines[0])
        if lines:
            shown = lines[:_PROBLEMS_SHOWN]
            if len(lines) > len(shown):
                shown.append(f"and {len(lines) - len(shown)} more")
            raise InputError("\n  - ".join([f"{len(lines)} problems:", *shown]))


def some_of(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
