"""How time and memory grow with ten times the work, and what the largest topologies take."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.measure import SYSTOLAB, WORK, build, markdown, measure, systolab


def scaling(corpus: Path) -> str:
    on_model, on_rtl = ("run", "--on", "model"), ("run", "--on", "verilator")
    build("verilator")
    cases: dict[str, tuple[Sequence[str], Callable[[int], Sequence[object]], int]] = {
        "layers, `estimate`": (("estimate",), _layers, 50),
        "layers, `run --on model`": (on_model, _layers, 20),
        "pixels, `estimate`": (("estimate",), _pixels, 200_000),
        "pixels, `run --on model`": (on_model, _pixels, 20_000),
        "tokens, `estimate`": (("estimate",), _tokens, 128),
        "samples, `run --on model`": (on_model, _samples, 20),
        "samples, `run --on verilator`": (on_rtl, _samples, 4),
    }
    rows = []
    for name, (command, work, size) in cases.items():
        one, ten = (systolab(*command, *work(n), "--no-report")[0] for n in (size, 10 * size))
        rows.append(
            (
                f"{size:,} → {10 * size:,} {name}",
                f"{one.seconds:.1f} → {ten.seconds:.1f}",
                f"{ten.seconds / one.seconds:.1f}×",
                f"{one.peak_mb:.0f} → {ten.peak_mb:.0f}",
                f"{ten.peak_mb / one.peak_mb:.1f}×",
            )
        )
    return markdown("Ten times the work", ("Work", "Seconds", "Time", "Peak MB", "Memory"), rows)


def topologies(corpus: Path) -> str:
    rows = []
    for file in sorted(corpus.glob("scalesim/*.csv")):
        command = [SYSTOLAB, "estimate", file, "--no-report", "--out", WORK / "result"]
        run = measure(command, allowed=(0, 2))
        outcome = "refused" if run.status else "estimated"
        rows.append((file.name, outcome, f"{run.seconds:.1f}", round(run.peak_mb)))
    return markdown("SCALE-Sim's topologies", ("File", "Outcome", "Seconds", "Peak MB"), rows)


def _layers(count: int) -> Sequence[object]:
    """No two have the same shape, so that each needs a search of its own."""
    lines = [
        f"conv{n},{12 + n % 10},{12 + n // 10 % 10},3,3,32,{32 + n // 100},1" for n in range(count)
    ]
    file = WORK / "layers.csv"
    file.write_text("\n".join(["name,H,W,R,S,C,K,stride", *lines]))
    return [file]


def _pixels(count: int) -> Sequence[object]:
    return [f"conv2d:in={count // 200}x200x32,out=32,kernel=3x3"]


def _tokens(count: int) -> Sequence[object]:
    """Four encoder blocks of one head. Their MACs grow 28-fold from 128 tokens to 1,280."""
    file = WORK / "encoder.onnx"  # by another process, as each child's peak starts from ours
    measure([sys.executable, Path(__file__).with_name("encoder.py"), count, file])
    return [file]


def _samples(count: int) -> Sequence[object]:
    file = WORK / "samples.npy"
    np.save(file, np.random.default_rng(0).integers(-128, 128, (count, 1, 32, 32, 3), np.int8))
    return ["zoo:resnet8", "--input", file]
