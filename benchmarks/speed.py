"""Simulated cycles a second over the whole process, against SCALE-Sim's in the same run."""

import statistics
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.measure import SYSTOLAB, markdown, measure, systolab

_REPEATS = 5


def speed(corpus: Path) -> str:
    resnet8 = _resnet8(corpus)
    for engine in ("icarus", "verilator"):  # so that the builds are cached
        systolab("run", "gemm:m=1,n=1,k=1", "--on", engine, "--no-report")
    with tempfile.TemporaryDirectory() as empty:
        cold = systolab("estimate", "zoo:resnet50", "--no-report", env={"XDG_CACHE_HOME": empty})
    runs = {
        "`estimate zoo:resnet50`, nothing cached": cold,
        **{
            f"`run {Path(model).name} --on {engine}`": systolab(
                "run", model, "--on", engine, "--no-report"
            )
            for model, engine in (
                ("zoo:resnet50", "model"),
                ("zoo:resnet50", "verilator"),
                (resnet8, "icarus"),
            )
        },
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


def startup(corpus: Path) -> str:
    resnet8 = _resnet8(corpus)
    commands = {
        "`--help`": lambda: measure([SYSTOLAB, "--help"]),
        "`estimate` ResNet-8 `--no-report`": lambda: systolab("estimate", resnet8, "--no-report")[
            0
        ],
        "`estimate` ResNet-8, with the report": lambda: systolab("estimate", resnet8)[0],
    }
    return markdown(
        f"Short commands, the median of {_REPEATS}",
        ("Command", "Seconds"),
        [
            (name, f"{statistics.median(run().seconds for _ in range(_REPEATS)):.2f}")
            for name, run in commands.items()
        ],
    )


def _resnet8(corpus: Path) -> str:
    file = corpus / "tflite" / "mlperf_resnet8_int8.tflite"
    return str(file) if file.exists() else "zoo:resnet8"
