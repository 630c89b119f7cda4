"""`systolab inspect`."""

from argparse import Namespace

from systolab.api.estimating import inspect
from systolab.cli.options import compile_options, model_and_target
from systolab.cli.results import produce


def main(options: Namespace) -> int:
    return produce(
        options, lambda _: inspect(*model_and_target(options), **compile_options(options))
    )
