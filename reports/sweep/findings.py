"""What a sweep shows, in sentences."""

import math
from collections import defaultdict
from itertools import pairwise

from systolab.reports.sweep.points import TARGET_FIELDS, Point, Sweep, fastest
from systolab.reports.wording import figures, listing, percent, setting
from systolab.sim.timing import CAUSES

NO_GAIN = 0.005  # a smaller share of the cycles is the noise of another memory plan


def values_along(sweep: Sweep, axis: str) -> list[str]:
    """An axis's values: numbers rising, arrays by their multipliers, and words as they came."""
    values = list(dict.fromkeys(point.value(axis) for point in sweep.points))
    try:
        return sorted(values, key=lambda value: math.prod(map(float, value.split("×"))))
    except ValueError:
        return values


def best_along(sweep: Sweep, model: str, axis: str) -> dict[str, Point]:
    """The fastest point at each of an axis's values, in their order."""
    groups = defaultdict(list)
    for point in sweep.comparable(model):
        groups[point.value(axis)].append(point)
    return {value: fastest(groups[value]) for value in values_along(sweep, axis) if groups[value]}


def what_moved(sweep: Sweep) -> str:
    """The fields that were not swept, and changed all the same."""
    swept = {*sweep.axes, *(("rows", "cols") if "dimension" in sweep.axes else ())}
    timed = [point for point in sweep.points if point.cycles]
    moved = []
    for name in TARGET_FIELDS:
        values = list(dict.fromkeys(setting(point.fields[name]) for point in timed))
        if name not in swept and len(values) > 1:
            moved.append(f"{name} ({listing(values, 'or')})")
    if moved:
        return f"To keep each design legal, these moved too: {listing(moved)}."
    return "All other fields stay fixed."


def findings(sweep: Sweep, model: str) -> list[str]:
    found = [_scaling(sweep, model)]
    found += [_buffer(sweep, model, axis) for axis in sweep.axes if axis.endswith("_kib")]
    timed = sum(point.model == model and point.cycles > 0 for point in sweep.points)
    if unfair := timed - len(sweep.comparable(model)):
        found.append(
            f"{unfair:,} of the designs leave more MACs to the host than the others, so they are "
            "in the table but not in the figures or the ranking."
        )
    return [sentence for sentence in found if sentence]


def _scaling(sweep: Sweep, model: str) -> str | None:
    """The step to a larger array that pays least, and where that array's cycles go."""
    by_size = defaultdict(list)
    for point in sweep.comparable(model):
        by_size[point.multipliers].append(point)
    if len(by_size) < 2:
        return None
    steps = pairwise(fastest(by_size[size]) for size in sorted(by_size))
    small, large = max(steps, key=lambda step: _slots(step[1]) / _slots(step[0]))
    growth, gain = large.multipliers / small.multipliers, small.cycles / large.cycles
    speed = f"{figures(gain)} times as fast" if gain >= 1.005 else "no faster"
    sentence = (
        f"{large.value('dimension')} has {figures(growth)} times the multipliers of "
        f"{small.value('dimension')}, and is {speed}"
    )
    causes = large.outcome.causes
    losses = sorted((cause for cause in causes if cause != "useful"), key=lambda c: -causes[c])
    if gain > 0.9 * growth or not losses:
        return f"{sentence}."
    shares = (f"{percent(causes[cause] / large.cycles)} to {CAUSES[cause]}" for cause in losses[:2])
    return f"{sentence}: of its cycles it loses {listing(shares)}."


def _slots(point: Point) -> int:
    return point.cycles * point.multipliers


def _buffer(sweep: Sweep, model: str, axis: str) -> str | None:
    """The size from which a buffer gains nothing, whatever the other axes are set to."""
    lines: dict[str, dict[int, int]] = defaultdict(dict)
    for point in sweep.comparable(model):
        others = repr({**point.settings, axis: None})
        lines[others][point.fields[axis]] = point.cycles
    sizes = sorted({size for line in lines.values() for size in line})
    for size, larger in pairwise(sizes):
        holding = [line for line in lines.values() if size in line and max(line) >= larger]
        if holding and all(
            cycles >= line[size] * (1 - NO_GAIN)
            for line in holding
            for other, cycles in line.items()
            if other > size
        ):
            return (
                f"{axis}={size} is enough: a larger buffer cannot help, and saves no design even "
                f"{NO_GAIN:.1%} of its cycles."
            )
    return None
