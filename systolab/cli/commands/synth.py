"""`systolab synth`."""

from argparse import Namespace
from pathlib import Path

from systolab.api.progress import Progress
from systolab.cli import console
from systolab.compiler.formats.output_folder import OutputFolder
from systolab.compiler.target.file import resolve_target
from systolab.reports.area.files import AREA, save_area
from systolab.reports.area.fpga import Fpga, implement
from systolab.reports.area.library import load_library
from systolab.reports.area.synthesis import Area, synthesise
from systolab.reports.timing.paths import PathReport, check_can_time, time_paths
from systolab.reports.wording import dimension, figures, percent
from systolab.rtl.declarations import for_rtl
from systolab.rtl.sources import read_rtl


def main(options: Namespace) -> int:
    resolved = resolve_target(options.target, options.dim, options.set)
    target, fpga, timing = for_rtl(resolved.target, options.rtl), None, None
    library = load_library(
        options.liberty,
        options.sram_um2_per_bit,
        single_port_um2_per_bit=options.single_port_um2_per_bit,
    )
    if options.timing:
        check_can_time(library)
    folder = options.out or Path(f"build/synth/{target.rows}x{target.cols}")
    OutputFolder(folder).clear(AREA)
    with console.progress_bar() as progress:
        progress(Progress("synthesising"))
        area = synthesise(target, rtl=options.rtl, library=library)
        if options.timing:
            progress(Progress("timing"))
            timing = time_paths(target, library, rtl=options.rtl)
        if options.fpga or options.route:
            progress(Progress("mapping to the FPGA"))
            fpga = implement(target, rtl=options.rtl, route=options.route)
    file = save_area(area, fpga, folder, timing=timing)
    console.say(f"A {dimension(target)} array in {area.library}", "bold")
    console.notes([*resolved.notes, *(read_rtl(options.rtl).notes)])
    _show_modules(area, timing)
    total = (
        f"{area.total_um2:,.0f} µm² ({figures(area.total_um2 / 1e6)} mm²): logic "
        f"{area.logic_um2:,.0f}, and SRAM {area.sram_um2:,.0f}"
    )
    sram = f"{area.sram_bits:,} bits, {area.single_port_bits:,} with one port; {area.sram}"
    more = [*(_path_facts(timing) if timing else ()), *(_fpga_facts(fpga) if fpga else ())]
    console.facts([("Area", total), ("SRAM", sram), *more, ("Result", file)])
    return 0


def _show_modules(area: Area, timing: PathReport | None) -> None:
    delays = {it.through[-1].module: f"{it.delay_ns:.2f}" for it in timing.paths} if timing else {}
    columns = ("Module", ">Instances", ">Logic µm²", ">SRAM µm²", ">With its parts")
    console.say()
    console.table(
        (*columns, ">Path ns") if timing else columns,
        (
            (
                module.name,
                module.instances,
                round(module.logic_um2),
                round(module.sram_um2) or None,
                percent(module.inclusive_um2 / area.total_um2),
                *([delays.get(module.name)] if timing else []),
            )
            for module in area.modules
        ),
    )
    console.say()


def _path_facts(timing: PathReport) -> list[tuple[str, str]]:
    path = timing.paths[0]
    through = ", ".join(f"{it.module} to {it.arrival_ns:.2f} ns" for it in path.through)
    assumed = "before layout, with an ideal clock and without the RAMs' own delays"
    return [
        ("Path", f"{path.delay_ns:.2f} ns ({1000 / path.delay_ns:,.0f} MHz), {assumed}"),
        ("From", path.start),
        ("Through", through),
        ("To", path.end),
    ]


def _fpga_facts(fpga: Fpga) -> list[tuple[str, str]]:
    used = ", ".join(f"{count:,} {name}" for name, count in fpga.resources.items())
    facts = [("FPGA", f"{used}; it {'fits' if fpga.fits else 'does not fit'} an {fpga.device}")]
    return facts + ([("Clock", f"{fpga.clock_mhz:.1f} MHz")] if fpga.clock_mhz else [])
