"""What every importer returns, the limits that all of them keep, and how they report problems."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from systolab.compiler.errors import InputError
from systolab.compiler.graph.ir import Graph
from systolab.compiler.target import Target
from systolab.compiler.tensor import Array
from systolab.compiler.tosa.environment import Environment

MAX_FILE_BYTES = 1 << 30
MAX_OPERATORS = 50_000
MAX_TENSOR_BYTES = 1 << 31
MAX_RANK = 8
MAX_NESTING = 64
MAX_FILTERS = 1 << 23  # each has a scale, which even an estimate must work out

_NAMES_SHOWN = 3
_PROBLEMS_SHOWN = 40

Sample = Mapping[str, Array]
"""A value for each of a graph's inputs, by name."""


@dataclass(frozen=True)
class Model:
    """A network as it was imported, before any pass."""

    graph: Graph
    name: str
    notes: tuple[str, ...] = ()
    """What the importer assumed or changed, for the user."""
    estimate_only: str | None = None
    """Why its values cannot be computed and what to do about it, if only its shapes are real."""
    environment: Environment | None = None
    """The TOSA environment that the file itself names."""
    peers: Mapping[str, Callable[[Target], Mapping[str, int]]] = field(default_factory=dict)
    """For each other tool, its own count of each layer's cycles on an array like the target's."""
    samples: tuple[Sample, ...] = ()
    """Real input that comes with the model; the first is used when the user gives none."""
    float_outputs: Callable[[Sample], Sequence[Array]] | None = None
    """Runs the float model that this one was quantised from, if it was."""
    digest: str = ""
    """SHA-256 of the file, or of the name and seed of a built-in model. `load_model` sets it."""

    def error_against_float(
        self, samples: Sequence[Sample], outputs: Sequence[Sequence[Array]]
    ) -> list[str]:
        """A note for each output on what quantising cost. `outputs` has each sample's, in order."""
        if self.float_outputs is None:
            return []
        notes = []
        wanted = [self.float_outputs(sample) for sample in samples]
        for index in range(len(self.graph.outputs)):
            got = np.stack([sample[index] for sample in outputs]).astype(np.float64)
            want = np.stack([sample[index] for sample in wanted]).reshape(got.shape)
            error, span = got - want, max(float(np.ptp(want)), 1e-30)
            notes.append(
                f"Against float, output_{index} is off by at most {np.abs(error).max():.3g} "
                f"({np.abs(error).max() / span:.1%} of its range), and by "
                f"{np.sqrt(np.mean(error**2)):.3g} in root mean square"
            )
        return notes


def check_operator_count(count: int) -> None:
    if count > MAX_OPERATORS:
        raise InputError(f"it has {count:,} operators, and the limit is {MAX_OPERATORS:,}")


def check_filter_count(count: int) -> None:
    if count > MAX_FILTERS:
        raise InputError(f"it has too many filters, and the limit is {MAX_FILTERS:,}")


def check_shape(shape: Sequence[int], item_bytes: int = 1) -> None:
    """Refuses a tensor that is empty or past the limits, before anything allocates it."""
    if len(shape) > MAX_RANK:
        raise InputError(f"a tensor has {len(shape)} axes, and the limit is {MAX_RANK}")
    extents = [int(extent) for extent in shape]
    if min(extents, default=1) < 1:
        raise InputError(f"a tensor has the shape {extents}, and every extent must be at least 1")
    if (size := math.prod(extents) * item_bytes) > MAX_TENSOR_BYTES:
        raise InputError(
            f"a tensor of shape {extents} takes {size:,} bytes, "
            f"and the limit is {MAX_TENSOR_BYTES:,}"
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"it is nested more than {MAX_NESTING} deep, which is the limit")


class Problems:
    """Collects all that is wrong with a model, so that the user hears of it in one message."""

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
        lines = [_describe(problem, places) for problem, places in self._places.items()]
        if len(lines) == 1:
            raise InputError(lines[0])
        if lines:
            shown = lines[:_PROBLEMS_SHOWN]
            if len(lines) > len(shown):
                shown.append(f"and {len(lines) - len(shown)} more")
            raise InputError("\n  - ".join([f"{len(lines)} problems:", *shown]))


def _describe(problem: str, places: Sequence[str]) -> str:
    if not places:
        return problem
    more = f" and {len(places) - _NAMES_SHOWN} more" if len(places) > _NAMES_SHOWN else ""
    return f"{', '.join(places[:_NAMES_SHOWN])}{more}: {problem}"
