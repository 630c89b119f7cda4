"""Simulated cycles a second over the whole process, against SCALE-Sim's in the same run."""

import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.measure import SYSTOLAB, WORK, Measurement, markdown, measure, run_on, systolab

_RUNS = 3
_REPEATS = 5  # of a short command

_Run = tuple[Measurement, dict[str, Any]]


def speed(corpus: Path) -> str:
    resnet8 = resnet8_of(corpus)
    runs = {
        "`estimate zoo:resnet50`, nothing cached": _median(_cold_estimate() for _ in range(_RUNS)),
        "`run zoo:resnet50 --on model`": _median_on("model", "zoo:resnet50"),
        "`run zoo:resnet50 --on verilator`": _median_on("verilator", "zoo:resnet50"),
        f"`run {Path(resnet8).name} --on icarus`": _median_on("icarus", resnet8),
    }
    peer = peers.scalesim(resnet8)
    figures = [
        ("SCALE-Sim on ResNet-8's layers", peer.cycles, peer.seconds, peer.peak_mb),
        *(
            (work, result["cycles"]["model"], run.seconds, run.peak_mb)
            for work, (run, result) in runs.items()
        ),
    ]
    base = peer.cycles / peer.seconds
    return markdown(
        "Speed, with --no-report",
        ("Work", "Cycles", "Seconds", "Cycles a second", "Against SCALE-Sim", "Peak MB"),
        [
            (work, n, f"{time:.1f}", round(n / time), f"{n / time / base:,.2f}×", round(peak))
            for work, n, time, peak in figures
        ],
    )


def _cold_estimate() -> _Run:
    with tempfile.TemporaryDirectory() as empty:
        return systolab("estimate", "zoo:resnet50", "--no-report", env={"XDG_CACHE_HOME": empty})


def _median_on(engine: str, model: str) -> _Run:
    return _median(run_on(engine, model) for _ in range(_RUNS))


def _median(runs: Iterable[_Run]) -> _Run:
    return sorted(runs, key=lambda it: it[0].seconds)[_RUNS // 2]


def startup(corpus: Path) -> str:
    resnet8 = resnet8_of(corpus)
    estimate = ("estimate", resnet8, "--out", WORK / "result")
    commands = {
        "`--help`": ("--help",),
        "`estimate` ResNet-8 `--no-report`": (*estimate, "--no-report"),
        "`estimate` ResNet-8, with the report": estimate,
    }
    medians = {
        name: statistics.median(measure([SYSTOLAB, *words]).seconds for _ in range(_REPEATS))
        for name, words in commands.items()
    }
    return markdown(
        f"Short commands, the median of {_REPEATS}",
        ("Command", "Seconds"),
        [(name, f"{seconds:.2f}") for name, seconds in medians.items()],
    )


def resnet8_of(corpus: Path) -> str:
    file = corpus / "tflite" / "mlperf_resnet8_int8.tflite"
    return str(file) if file.exists() else "zoo:resnet8"
