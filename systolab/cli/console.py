"""Text, tables and progress in the terminal. What comes from a user's file stays plain text."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    from systolab.api.progress import Progress, Report

LARGE_WAVES_BYTES = 100_000_000
LONG_SECONDS = 15  # a run that is expected to take longer says so first
NAME_WIDTH = 48
_WIDTH_IN_A_FILE = 1000


def printable(text: str, lines: bool = False) -> str:
    """The text with every control character spelled out, so that none reaches the terminal."""
    kept = "\n\t" if lines else ""
    return "".join(it if it.isprintable() or it in kept else ascii(it)[1:-1] for it in text)


def say(text: str = "", style: str = "", lines: bool = False) -> None:
    _console().print(Text(printable(text, lines), style), soft_wrap=True)


def facts(rows: Iterable[tuple[str, object]]) -> None:
    """Labelled lines, which no width breaks: a path among them can be copied."""
    for label, value in rows:
        say(f"{label:<12}{value}")


def notes(texts: Iterable[str]) -> None:
    for text in texts:
        say(f"Note: {text}", "yellow")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A title's first character may be `>`, to align right, or `~`, to shorten names to fit."""
    console = _console()
    lines = [[title.lstrip(">~") for title in columns]]
    lines += [[printable(_cell(value)) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)]
    for index, title in enumerate(columns):
        if title.startswith("~"):
            room = console.width - sum(widths) + widths[index]
            for line in lines:
                line[index] = _shortened(line[index], min(max(room, 9), NAME_WIDTH))
    headers = [
        Column(name, justify="right", no_wrap=True)
        if title[0] == ">"
        else Column(name, overflow="fold")
        for name, title in zip(lines[0], columns, strict=True)
    ]
    grid = Table(
        *headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for line in lines[1:]:
        grid.add_row(*map(Text, line))
    with console.capture() as drawn:
        console.print(grid)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


@contextmanager
def progress_bar() -> Iterator["Report"]:
    """A bar on standard error; where that is no terminal, a line for each tenth of a long run."""
    if not sys.stderr.isatty():
        yield _Log().report
        return
    from rich import progress as rich

    with rich.Progress(
        rich.SpinnerColumn(),
        rich.BarColumn(bar_width=24),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(),
        rich.TextColumn("{task.description:.40}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("loading", total=None)

        def report(now: "Progress") -> None:
            _announce(now)
            activity = printable(now.activity)
            bar.update(task, description=activity, completed=now.done, total=now.total or None)

        yield report


class _Log:
    def __init__(self) -> None:
        self._long, self._tenths = False, 0

    def report(self, now: "Progress") -> None:
        self._long |= _announce(now)
        if self._long and now.total and 10 * now.done // now.total > self._tenths:
            self._tenths = 10 * now.done // now.total
            print(f"{now.done / now.total:4.0%} {printable(now.activity)}", file=sys.stderr)


def _announce(now: "Progress") -> bool:
    """Says how long a run will take if that is long, and whether it did; and a waveform's size."""
    if (size := now.waves_bytes or 0) >= LARGE_WAVES_BYTES:
        about = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
        advice = "--waves also takes a layer, or cycles A:B"
        print(f"The waveform should take about {about}; {advice}.", file=sys.stderr)
    if now.expected_seconds is None or now.expected_seconds < LONG_SECONDS:
        return False
    advice = "; --on verilator, --layers or `estimate` is quicker" * (now.expected_seconds > 600)
    print(f"This run should take about {duration(now.expected_seconds)}{advice}.", file=sys.stderr)
    return True


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_FILE, highlight=False)


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else str(value)


def _shortened(name: str, width: int) -> str:
    """The end is kept, since frameworks begin their names with what many layers share."""
    return name if len(name) <= width else f"…{name[1 - width :]}"
