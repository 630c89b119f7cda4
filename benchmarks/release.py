"""Today's times against release 1's, which is installed from its commit and run in turn with it."""

import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from benchmarks.measure import RELEASE_1, SYSTOLAB, WORK, Measurement, markdown, measure
from benchmarks.speed import resnet8_of

_ESTIMATE = ("estimate", "zoo:resnet50")
_FIRST_RUN = ("run", "zoo:digits", "--dim", "32", "--on", "verilator")


def release(corpus: Path) -> str:
    icarus = ("run", resnet8_of(corpus), "--on", "icarus")
    verilator = ("run", "zoo:resnet50", "--on", "verilator")
    bert = ("estimate", "zoo:bert_base")
    rows = [
        _row("`estimate zoo:resnet50`, nothing cached", _ESTIMATE, cold=True, repeats=9),
        _row("`estimate zoo:bert_base`, against the same", bert, _ESTIMATE, cold=True),
        _row("`run zoo:resnet50 --on verilator`, build cached", verilator),
        _row(
            "a first `run` at `--dim 32` on Verilator, nothing cached",
            _FIRST_RUN,
            cold=True,
            repeats=1,
        ),
        _row(f"`run {Path(icarus[1]).name} --on icarus`, build cached", icarus),
    ]
    columns = ("Work", "Release 1: seconds", "MB", "Today: seconds", "MB", "Times as fast")
    return markdown("Against release 1, with --no-report", columns, rows)


def _row(
    work: str,
    ours: Sequence[str],
    theirs: Sequence[str] = (),
    *,
    cold: bool = False,
    repeats: int = 3,
) -> list[object]:
    commands = (_release_1(), theirs or ours), (SYSTOLAB, ours)
    for program, words in () if cold else commands:
        _run(program, ("run", "gemm:m=1,n=1,k=1", *words[-2:]), cold)  # for the build
    runs = [[_run(program, words, cold) for program, words in commands] for _ in range(repeats)]
    old, new = (
        (statistics.median(it.seconds for it in each), max(it.peak_mb for it in each))
        for each in zip(*runs, strict=True)
    )
    cells = (cell for seconds, peak in (old, new) for cell in (f"{seconds:.1f}", round(peak)))
    return [work, *cells, f"{old[0] / new[0]:.2f}"]


def _run(program: Path, words: Sequence[str], cold: bool) -> Measurement:
    """Both releases find the same simulators."""
    env = {"PATH": os.pathsep.join([*os.get_exec_path(), str(SYSTOLAB.parent)])}
    with tempfile.TemporaryDirectory() as folder:
        env |= {"XDG_CACHE_HOME": folder, "CCACHE_DISABLE": "1"} if cold else {}
        return measure([program, *words, "--no-report", "--out", Path(folder, "out")], env)


@cache
def _release_1() -> Path:
    home = WORK / "release1"
    program = home / "venv" / "bin" / "systolab"
    if not program.exists():
        home.mkdir(parents=True, exist_ok=True)
        archive, root = home / "source.tar", Path(__file__).resolve().parents[1]
        measure(["git", "-C", root, "archive", "--prefix=source/", "-o", archive, RELEASE_1])
        measure(["tar", "-C", home, "-xf", archive])
        measure([sys.executable, "-m", "venv", home / "venv"])
        pip = [program.with_name("python"), "-m", "pip", "install", "--quiet"]
        measure([*pip, "--constraint", home / "source" / "requirements.lock", home / "source"])
    return program
