"""`systolab report`."""

from argparse import Namespace

from systolab.cli import console
from systolab.reports.energy import load_energy_table
from systolab.reports.report import redraw


def main(options: Namespace) -> int:
    page = redraw(options.folders, options.out, energy=load_energy_table(options.energy))
    figures = page.with_name("figures")
    console.facts([("Report", page), *([("Figures", figures)] if figures.is_dir() else [])])
    return 0
