"""`systolab estimate`."""

from argparse import Namespace
from pathlib import Path

from systolab.api.estimating import estimate
from systolab.cli.console import progress_bar
from systolab.cli.options import advice_limit, compile_options, model_and_target
from systolab.cli.results import produce
from systolab.sim.results.result import Result


def main(options: Namespace) -> int:
    def work(_: Path) -> Result:
        with progress_bar() as progress:
            return estimate(
                *model_and_target(options),
                advice=advice_limit(options),
                rtl=options.rtl,
                progress=progress,
                **compile_options(options),
            )

    return produce(options, work)
