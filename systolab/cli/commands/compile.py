"""`systolab compile`."""

from argparse import Namespace

from systolab.api.compiled import SLAB, stale_listing
from systolab.api.compiling import compile, compile_for_rtl
from systolab.api.estimating import inspect
from systolab.cli import console
from systolab.cli.options import compile_options, model_and_target, out_folder
from systolab.cli.results import show_layers, summary


def main(options: Namespace) -> int:
    model, target = model_and_target(options, quantize=True)
    if options.rtl:
        compiled = compile_for_rtl(model, target, options.rtl, compile_options(options))
    else:
        compiled = compile(model, target, **compile_options(options))
    path = options.output or out_folder(options) / f"program{SLAB}"
    files = compiled.save(path, assembly=options.asm)
    result = inspect(compiled)
    show_layers(result)
    if (stale := stale_listing(path, compiled.stamp)) and stale not in compiled.made_from:
        console.notes([f"{stale} is stale: it was written for an earlier {path.name}"])
    console.facts(
        [*summary(result), *zip(("Program", "Schedule", "Assembly"), files, strict=False)]
    )
    return 0
