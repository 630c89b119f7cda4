"""`systolab estimate`."""

from argparse import Namespace

from systolab.cli.options import compile_options, model_and_target
from systolab.cli.results import produce
from systolab.running import estimate


def main(options: Namespace) -> int:
    return produce(
        options, lambda _: estimate(*model_and_target(options), **compile_options(options))
    )
