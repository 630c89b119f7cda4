"""`systolab sweep`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from systolab.cli import console
from systolab.compiler.errors import InputError
from systolab.reports.sweep.findings import findings
from systolab.reports.sweep.points import TABLE, Sweep
from systolab.reports.wording import figures, percent
from systolab.sweeping import sweep

BEST = 10


def main(options: Namespace) -> int:
    folder = options.out or Path("build/sweep")
    with console.progress_bar() as progress:
        found = sweep(
            options.models,
            dim=options.dim,
            settings=options.set,
            disable=options.disable,
            target=options.target,
            backends=options.backend,
            batch=options.batch,
            seed=options.seed,
            confirm=options.confirm,
            on=options.on,
            inputs=options.input,
            calibrate=options.calibrate,
            rtl=options.rtl,
            check=options.check,
            max_area_mm2=options.max_area,
            energy=options.energy,
            area_model=options.area_model,
            jobs=options.jobs,
            scheduler=options.scheduler,
            out=folder,
            progress=progress,
            command=options.command_line,
        )
    if not found.failed and not any(point.cycles for point in found.points):
        reason = found.points[0].outcome.reason or "nothing runs on the accelerator"
        raise InputError(f"no point of the sweep has cycles: {reason}")
    files = [("Table", folder / TABLE)]
    if not options.no_report:
        from systolab.reports.sweep.report import write_sweep_report

        files.append(("Report", write_sweep_report(found, folder)))
    for model in found.models:
        _show_best(found, model)
    statuses = Counter(point.outcome.status for point in found.points)
    words = {"unchecked": "estimated", "pass": "confirmed on the RTL", "fail": "failed"}
    counts = ", ".join(f"{n:,} {words.get(status, status)}" for status, n in statuses.items())
    console.facts([("Points", counts), *files])
    for point in found.failed:
        text = f"FAIL: {point.model} at {point.name}: {point.outcome.reason}"
        console.say(text, "bold red", lines=True)
    return int(bool(found.failed))


def _show_best(found: Sweep, model: str) -> None:
    console.say(f"{model}: the fastest designs; area and energy are estimates", "bold")
    console.say()
    console.table(
        ("Design", ">Cycles", ">Busy", ">mm²", ">µJ", "RTL"),
        (
            (
                point.name,
                point.cycles,
                percent(point.utilisation or 0),
                figures(point.area_mm2),
                figures(point.energy_uj or 0),
                "confirmed" if point.confirmed else point.outcome.reason,
            )
            for point in found.ranked(model)[:BEST]
        ),
    )
    console.say()
    for sentence in findings(found, model):
        console.say(sentence)
    console.say()
