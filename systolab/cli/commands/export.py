"""`systolab export`."""

import shlex
from argparse import Namespace

from systolab.api.compiling import check_for, compile_for_rtl, rtl_notes
from systolab.api.estimating import estimate
from systolab.api.exporting import export_c
from systolab.api.running import samples_for
from systolab.cli import console
from systolab.cli.options import compile_options, model_and_target, out_folder
from systolab.cli.results import show_layers, summary
from systolab.compiler.errors import InputError
from systolab.reports.wording import listing
from systolab.testbench.export import export
from systolab.testbench.ip.block import PAGE


def main(options: Namespace) -> int:
    if options.name is not None and not options.c:
        raise InputError("--name names a C library, so it goes with --c")
    model, target = model_and_target(options, quantize=True)
    compiled = compile_for_rtl(model, target, options.rtl, compile_options(options))
    first, *others = samples_for(compiled.model, options.input, options.seed).values
    folder, result = out_folder(options), estimate(compiled)
    notes, files = rtl_notes(options.rtl, result.target), []
    if options.c:
        files = [("Header", export_c(compiled, out=folder, name=options.name, inputs=first))]
        if result.engines:
            notes += [f"The library runs the layers of {listing(result.engines)} on the host"]
    else:
        check = check_for(options.check, options.rtl)
        export(
            compiled.program,
            first,
            folder,
            options.rtl,
            check_cycles=check != "values",
            check_values=check != "cycles",
        )
        files = [("IP block", folder / PAGE)]
        for engine in result.engines:
            layers = listing(it.name for it in result.layers if it.placement == engine)
            notes += [f"The bench leaves out the layers that run on {engine}: {layers}"]
    if others:
        holder = "example" if options.c else "bench"
        notes += [f"The {holder} holds the first of the {len(others) + 1:,} samples"]
    show_layers(result)
    console.notes(notes)
    where = folder / "example" if options.c else folder
    console.facts([*summary(result), *files, ("Run it", f"make -C {shlex.quote(str(where))}")])
    return 0
