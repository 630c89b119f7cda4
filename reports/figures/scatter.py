"""Figures with one mark for each layer or design: the roofline, and the model against the RTL."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from systolab.reports.figures import chart
from systolab.reports.figures.chart import Chart

MOST_ROOFS = 6


@dataclass(frozen=True)
class Work:
    """Something that ran, as a roofline sees it."""

    name: str
    tag: str  # what is written beside its mark
    group: str  # what the legend calls its colour
    macs: int
    bus_bytes: int  # on the busier of the read and write channels
    cycles: int

    @property
    def place(self) -> tuple[float, float]:
        return self.macs / max(1, self.bus_bytes), self.macs / self.cycles


@dataclass(frozen=True)
class Pair:
    """Something that both the cycle model and the RTL timed."""

    name: str
    model: int
    rtl: int


def roofline_chart(works: Sequence[Work], roofs: Iterable[tuple[int, int]], caption: str) -> Chart:
    """A roof is (multipliers, bytes a cycle)."""
    roofs = sorted(set(roofs))
    roofs = roofs if len(roofs) <= MOST_ROOFS else [roofs[0], roofs[-1]]
    across, up = zip(*(work.place for work in works), strict=True)
    ridges = [peak / bus for peak, bus in roofs]
    left, right = min(*across, *ridges) / 2.5, max(*across, *ridges) * 2.5
    figure = chart.new_figure(3.1)
    axes = figure.subplots()
    axes.set(
        xscale="log",
        xlim=(left, right),
        xlabel="intensity (MACs per byte on the bus’s busier channel)",
    )
    axes.set(yscale="log", ylim=(min(up) / 2, roofs[-1][0] * 2.5), ylabel="speed (MACs per cycle)")
    for peak, bus in roofs:
        axes.plot([left, peak / bus, right], [left * bus, peak, peak], color=chart.GREY, lw=1)
    for peak in {peak for peak, _ in roofs}:
        axes.annotate(
            f"{peak:,} multipliers", (right, peak), **_offset(4), ha="right", color=chart.GREY
        )

    buses = " or ".join(map(str, sorted({bus for _, bus in roofs})))
    keys = [Line2D([], [], color=chart.GREY, label=f"roof, with a bus of {buses} bytes")]
    for index, group in enumerate(dict.fromkeys(work.group for work in works)):
        places = zip(*(work.place for work in works if work.group == group), strict=True)
        keys += axes.plot(*places, **mark(index), ls="", label=chart.label(group))
    by_cost = sorted(works, key=lambda work: -work.cycles)
    tag_marks(axes, [(work.tag, *work.place) for work in by_cost], [work.place for work in works])
    chart.plain_ticks(axes.xaxis)
    chart.plain_ticks(axes.yaxis)
    chart.legend_above(figure, keys, min(len(keys), 4))
    return Chart(
        "roofline",
        "Roofline",
        f"{caption} Under the slope, the bus limits the speed; under the flat part, the "
        "multipliers do. The further below the roof, the more is lost to something else.",
        figure,
        ["name", "group", "macs", "bus_bytes", "cycles", "macs_per_byte", "macs_per_cycle"],
        [
            [work.name, work.group, work.macs, work.bus_bytes, work.cycles, *work.place]
            for work in works
        ],
    )


def agreement_chart(pairs: Sequence[Pair], noun: str) -> Chart:
    figure = chart.new_figure(2.3)
    left, right = figure.subplots(1, 2)
    models, rtls = [pair.model for pair in pairs], [pair.rtl for pair in pairs]
    counts = [count for count in (*models, *rtls) if count]
    limits = (min(counts) / 1.6, max(counts) * 1.6)
    left.plot(limits, limits, color=chart.GREY, lw=0.8)
    left.plot(models, rtls, **mark(0), ls="")
    left.set(xscale="log", xlim=limits, xlabel="cycle model (cycles)")
    left.set(yscale="log", ylim=limits, ylabel="RTL (cycles)")
    gaps = [pair.rtl - pair.model for pair in pairs]
    reach = max(1, *map(abs, gaps)) * 1.25
    right.axhline(0, color=chart.GREY, lw=0.8)
    right.plot(models, gaps, **mark(1 if any(gaps) else 0), ls="")
    right.set(xscale="log", xlim=limits, xlabel="cycle model (cycles)")
    right.set(ylim=(-reach, reach), ylabel="RTL − model (cycles)")
    for axis in (left.xaxis, left.yaxis, right.xaxis, right.yaxis):
        chart.plain_ticks(axis, 3)
    differing = sum(map(bool, gaps))
    verdict = f"{differing} of {len(pairs)} differ." if differing else "All agree to the cycle."
    return Chart(
        "model_against_rtl",
        "Model against RTL",
        f"Each mark is a {noun}. {verdict}",
        figure,
        ["name", "model_cycles", "rtl_cycles", "difference"],
        [[pair.name, pair.model, pair.rtl, gap] for pair, gap in zip(pairs, gaps, strict=True)],
    )


def mark(index: int) -> dict[str, Any]:
    """The look of a series: its shape tells it apart too, for print in grey."""
    return {
        "color": chart.SERIES[index % len(chart.SERIES)],
        "marker": chart.MARKERS[index % len(chart.MARKERS)],
        "markersize": 5.5,
        "markeredgecolor": "white",
        "markeredgewidth": 0.5,
    }


def tag_marks(
    axes: Axes, tags: Iterable[tuple[str, float, float]], marks: Iterable[tuple[float, float]]
) -> None:
    """Writes each tag below its mark, the first ones first, wherever there is room for it."""
    to_axes = axes.transScale + axes.transLimits
    width, height = axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi
    taken = [(*to_axes.transform(place), 0.0) for place in marks]
    for text, x, y in tags:
        across, up = to_axes.transform((x, y))
        half_width, drop = 0.035 * len(text) / width, 0.12 / height
        if half_width < across < 1 - half_width and not any(
            abs(across - other_across) < half_width + other_half + 0.01
            and math.isclose(up - drop, other_up, abs_tol=drop * 0.9)
            for other_across, other_up, other_half in taken
        ):
            taken.append((across, up - drop, half_width))
            axes.annotate(text, (x, y), ha="center", va="top", fontsize=6.5, **_offset(-6))


def _offset(points_up: float) -> dict[str, Any]:
    return {"xytext": (0, points_up), "textcoords": "offset points"}
