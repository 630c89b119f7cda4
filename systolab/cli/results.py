"""Saves a result, and shows it: the layers, the partition, the totals and the verdict."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from systolab.cli import console
from systolab.cli.options import out_folder
from systolab.compiler.formats.output_folder import OutputFolder
from systolab.reports import advice, host, memory
from systolab.reports.area.model import AreaModel, load_area_model
from systolab.reports.area.time_area import UNIT, estimate_time_area
from systolab.reports.energy import load_energy_table
from systolab.reports.figures.files import clear_figures
from systolab.reports.wording import (
    accuracy,
    dimension,
    duration,
    figures,
    import_verdict,
    listing,
    measured_values,
    noise,
    percent,
    size,
)
from systolab.sim.results.files import PLOT, RESULT_FILES, save_result
from systolab.sim.results.result import LayerResult, Result

RTL_FILES = ("failure", "waves.vcd")  # the bench is slow to import, so look for these first
MOST_ROWS = 200
MOST_PREDICTIONS = 10


def produce(options: Namespace, work: Callable[[Path], Result]) -> int:
    """Does the work, and gives the exit status. If it raises, no earlier verdict is left."""
    folder = out_folder(options)
    given = [Path(options.model), *(it for it in vars(options).values() if isinstance(it, Path))]
    out = OutputFolder(folder)
    out.check(*RESULT_FILES)
    out.remove(*(name for name in RESULT_FILES if not out.is_among(name, given)))  # inputs stay
    clear_figures(out)
    energy = load_energy_table(vars(options).get("energy"))
    area = load_area_model(vars(options).get("area_model"))
    result = work(folder)
    if result.engine == "model" and any((folder / name).exists() for name in RTL_FILES):
        from systolab.testbench.diagnosis.diagnose import clear_diagnosis

        clear_diagnosis(folder, None)
    provenance = {"command": options.command_line, "seed": options.seed, **result.provenance}
    result = replace(result, provenance=provenance)
    files = [("Result", save_result(result, folder))]
    if not options.no_report:
        from systolab.reports.pages.report import write_report

        files.append(("Report", write_report(result, folder, energy=energy, area=area)))
        files += [("Plot", folder / PLOT)] if (folder / PLOT).exists() else []
    show_layers(result)
    console.facts([*summary(result, area), *files])
    _show_verdict(result)
    return int(result.status == "fail")


def show_layers(result: Result) -> None:
    target = result.target
    dram = f" to {target.memory}" * bool(target.dram_timings)
    console.say(
        f"{result.model} on a {dimension(target)} array, {figures(target.sram_kib)} KiB on chip, "
        f"{target.bus_bytes}-byte bus, latency {target.mem_latency}{dram}",
        "bold",
    )
    console.notes(result.notes)
    console.say()
    columns: dict[str, Callable[[LayerResult], object]] = {
        "~Layer": lambda layer: layer.name,
        "Operator": lambda layer: layer.op,
        "Place": lambda layer: layer.placement,
        ">MACs": lambda layer: layer.macs or None,
    }
    if result.cycles.model is not None:
        columns[">Cycles"] = lambda layer: layer.cycles or None
        if result.cycles.rtl is not None:
            columns[">RTL"] = lambda layer: layer.rtl_cycles or None
        if any(layer.host_cycles for layer in result.layers):
            head = ">Host" if result.host.measured else ">Host, est."
            columns[head] = lambda layer: layer.host_cycles or None
        columns[">Busy"] = lambda layer: _busy(result, layer)
        for peer in sorted({peer for layer in result.layers for peer in layer.peers}):
            columns[f">{peer}"] = _peer_column(peer)
    if any(layer.snr_db is not None for layer in result.layers):
        columns[">SNR dB"] = lambda layer: None if layer.snr_db is None else f"{layer.snr_db:.1f}"
    if any(layer.error for layer in result.layers):
        columns[">Differ"] = lambda it: it.error and percent(it.error.differing / it.error.values)
        columns[">RMS error"] = lambda it: it.error and figures(it.error.rms)
        columns[">Largest"] = lambda it: it.error and figures(it.error.largest)
    shown = enumerate(result.layers[:MOST_ROWS], 1)
    rows = ([number, *(cell(layer) for cell in columns.values())] for number, layer in shown)
    console.table([">#", *columns], rows)
    if len(result.layers) > MOST_ROWS:
        console.say(f"... and {len(result.layers) - MOST_ROWS:,} more layers, in layers.csv")
    console.say()


def summary(result: Result, area: AreaModel | None = None) -> Iterator[tuple[str, str]]:
    places: dict[str, int] = defaultdict(int)
    reasons: dict[str, list[str]] = defaultdict(list)
    for number, layer in enumerate(result.layers, 1):
        places[layer.placement] += 1
        if layer.reason:
            reasons[layer.reason].append(f"{number} ({layer.op})")
    counts = ", ".join(f"{count:,} on {_place(place)}" for place, count in places.items())
    share = f"; {percent(result.macs.accelerator / result.macs.total)}" if result.macs.total else ""
    macs = f"{share} of {result.macs.total:,} MACs on the array" if share else ""
    yield "Layers", (counts or "none") + macs
    for reason, layers in reasons.items():
        more = f" and {len(layers) - 3:,} more" if len(layers) > 3 else ""
        yield "On the host", f"{', '.join(layers[:3])}{more}: {reason}"
    if result.cycles.model is not None:
        yield "Cycles", _cycles(result)
    if result.final_cycles:
        cost = estimate_time_area(result, area)
        others = f", without {listing(result.engines)}" if result.engines else ""
        yield (
            "Area",
            f"about {figures(cost.mm2)} mm²{others}; time × area {figures(cost.product)} {UNIT}",
        )
    if use := result.memory:
        held = f"; {size(use.needed_bytes)} needed" if use.needed_bytes else ""
        yield "Memory", memory.memory_name(result.target) + held
        yield "Traffic", memory.traffic(use)
        yield "Bandwidth", memory.bandwidth(use)
    large = "; a large share, which the cycles leave out" if host.is_large(result) else ""
    yield "Host", host.beside_cycles(result) + large
    if (total := result.cycles.total) is not None:
        time = duration(total / result.target.clock_mhz)
        yield "Total", f"{total:,} cycles, {time}; the host's part is {host.which_host(result)}"
    if prediction := _prediction(result):
        yield "Prediction", prediction
    if result.accuracy:
        yield "Accuracy", accuracy(result.accuracy)
    for it in result.noisiest:
        yield "Adds noise", f"{it.name}: {noise(it)}"
    if result.advice:
        gains = advice.headline_gains(advice.gains(result, area))
        caveats = advice.other_baseline(result), advice.with_the_host(result, gains)
        lines = [*map(str, gains), *caveats] if gains else [advice.no_gain(result)]
        for index, line in enumerate(filter(None, lines)):
            yield "" if index else "Would help", line


def _cycles(result: Result) -> str:
    cycles, clock = result.cycles, result.target.clock_mhz
    text = f"{cycles.model:,} in the model"
    if cycles.rtl is not None:
        text += f", {cycles.rtl:,} on the RTL"
    if micro := sum(layer.final_cycles for layer in result.layers) / clock:
        text += f"; {duration(micro)} at {clock:g} MHz"
    if result.utilisation:
        text += f", array {percent(result.utilisation)} busy"
    return text


def _prediction(result: Result) -> str | None:
    """Where a network's one output is a row of scores, the index of the largest in each row."""
    if not result.outputs or len(result.outputs) > 1 or len(result.layers) < 2:
        return None
    (scores,) = result.outputs
    if (
        scores.ndim == 0
        or scores.shape[-1] < 2
        or scores.size > scores.shape[-1] * (result.samples or 1)
    ):
        return None
    best = scores.argmax(axis=-1).ravel().tolist()
    listed = ", ".join(map(str, best[:MOST_PREDICTIONS])) + ", ..." * (len(best) > MOST_PREDICTIONS)
    return f"{listed} (the index of the largest of {scores.shape[-1]:,} outputs)"


def _show_verdict(result: Result) -> None:
    values, cycles = result.compared.values, result.cycles
    if values is None:
        return
    console.say()
    samples = f" of {result.samples:,} samples" if (result.samples or 0) > 1 else ""
    imported = ". ".join([*result.caveats, import_verdict(result)])
    if result.status == "fail":
        console.say(f"FAIL on {result.engine}: {_how_it_failed(result)}", "bold red")
        for failure in result.failures:
            console.say(failure, lines=True)
        console.say(imported)
    elif result.status == "unchecked":
        text = "UNCHECKED: nothing ran on a device; the host's outputs equal the golden model's"
        text = "UNCHECKED: no cycles were counted on RTL" if result.measures_values else text
        console.say(f"{text}. {imported}", "bold yellow")
    elif result.measures_values:
        timing = f"{cycles.rtl:,} cycles equal the cycle model's"
        text = f"{timing}. {measured_values(result.compared)}"
        console.say(f"PASS on {result.engine}, in cycles only: {text}. {imported}", "bold yellow")
    else:
        if cycles.rtl is None:
            timing = "; no RTL ran, so no cycles were compared"
        elif result.provenance.get("check") == "values":
            timing = "; cycles were not compared"
        else:
            timing = f", and {cycles.rtl:,} cycles equal the cycle model's"
        text = f"{values:,} values{samples} equal the golden model's{timing}"
        console.say(f"PASS on {result.engine}: {text}. {imported}", "bold green")


def _how_it_failed(result: Result) -> str:
    compared = result.compared
    if result.outputs is None:
        return "the run did not finish"
    if result.measures_values and not (result.reference and result.reference.differing):
        return "values may differ, but cycles, addresses and the bus may not"
    if compared.mismatches:
        return (
            f"{compared.mismatches:,} of {compared.values:,} values differ from the golden model's"
        )
    if result.reference and result.reference.differing:
        return "the imported model does not compute what its file does"
    return f"the device's {compared.values:,} values equal the golden model's, but"


def _peer_column(peer: str) -> Callable[[LayerResult], object]:
    return lambda layer: layer.peers.get(peer)


def _busy(result: Result, layer: LayerResult) -> str | None:
    share = layer.utilisation(result.target)
    return percent(share) if share else None


def _place(name: str) -> str:
    return f"the {name}" if name in ("accelerator", "host") else name
