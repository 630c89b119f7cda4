"""Runs a command as a process of its own, and measures the whole of it."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

WORK = Path(__file__).resolve().parents[1] / "build" / "bench"
SYSTOLAB = Path(sys.executable).with_name("systolab")
RELEASE_1 = "47e9ee6"
_RSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


@dataclass(frozen=True)
class Measurement:
    status: int
    seconds: float
    peak_mb: float  # of the largest process that the command started
    output: str


def measure(
    command: Sequence[object], env: Mapping[str, str] | None = None, allowed: Sequence[int] = (0,)
) -> Measurement:
    """Ends the benchmark if the exit status is not one of `allowed`."""
    words = [str(word) for word in command]
    print("+", shlex.join(words), file=sys.stderr, flush=True)
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen(words, stdout=log, stderr=log, env={**os.environ, **(env or {})})
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if child.returncode not in allowed:
        sys.exit(f"{output}\nthat command exited with {child.returncode}")
    return Measurement(child.returncode, seconds, usage.ru_maxrss / _RSS_PER_MB, output)


def systolab(
    *arguments: object, env: Mapping[str, str] | None = None
) -> tuple[Measurement, dict[str, Any]]:
    """A command that must succeed, and the `result.json` that it wrote."""
    out = WORK / "result"
    measurement = measure([SYSTOLAB, *arguments, "--out", out], env)
    return measurement, json.loads((out / "result.json").read_text())


def run_on(engine: str, model: str) -> tuple[Measurement, dict[str, Any]]:
    """One run of a model with its simulator already built."""
    build(engine)
    return systolab("run", model, "--on", engine, "--no-report")


@cache
def build(engine: str) -> None:
    systolab("run", "gemm:m=1,n=1,k=1", "--on", engine, "--no-report")


def markdown(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A titled table, with every column but the first aligned right."""
    lines = [columns, ["---", *["--:"] * (len(columns) - 1)], *rows]
    table = "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)
    return f"## {title}\n\n{table}\n"


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else str(value)
