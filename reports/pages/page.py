"""Renders a page: one HTML file that needs no other, no network and no script."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from systolab.compiler.formats.marks import MARK
from systolab.compiler.formats.output_folder import OutputFolder
from systolab.reports import advice, host, memory, wording
from systolab.reports.area.time_area import UNIT
from systolab.reports.energy import PARTS
from systolab.reports.figures.chart import CAUSE_COLOURS, Chart
from systolab.reports.figures.files import FIGURES, clear_figures
from systolab.sim.results.files import PLOT, REPORT
from systolab.sim.timing import CAUSES

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(MARK=MARK, CAUSES=CAUSES, PARTS=PARTS, CAUSE_COLOURS=CAUSE_COLOURS)
_TEMPLATES.globals.update(TIME_AREA=UNIT, OPERANDS=memory.OPERANDS)
_TEMPLATES.filters.update(
    accuracy=wording.accuracy,
    bandwidth=memory.bandwidth,
    beside_cycles=host.beside_cycles,
    which_host=host.which_host,
    change_name=advice.change_name,
    count=wording.count,
    dimension=wording.dimension,
    duration=wording.duration,
    figures=wording.figures,
    given_up=wording.given_up,
    import_verdict=wording.import_verdict,
    listing=wording.listing,
    measured_values=wording.measured_values,
    memory_name=memory.memory_name,
    no_gain=advice.no_gain,
    noise=wording.noise,
    other_baseline=advice.other_baseline,
    with_the_host=advice.with_the_host,
    setting=wording.setting,
    size=wording.size,
    traffic=memory.traffic,
    percent=lambda share: "–" if share is None else wording.percent(share),
    whole=lambda number: "–" if number is None else f"{number:,.0f}",
)


def write_page(
    folder: Path, template: str, charts: Sequence[Chart], save_figures: bool, **context: object
) -> Path:
    """Writes `report.html` and its first figure; with `save_figures`, all in every format."""
    page = _TEMPLATES.get_template(template).render(charts=charts, **context)
    out = OutputFolder(folder)
    out.clear(REPORT, PLOT)
    clear_figures(out)
    if charts:
        out.write(PLOT, charts[0].png())
    for chart in charts if save_figures else ():
        chart.save(folder / FIGURES)
    return out.write(REPORT, page)
