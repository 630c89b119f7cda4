"""Sweeps models over a space of targets."""

import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

from systolab.api.compiled import Compiled
from systolab.api.compiling import (
    Check,
    CompileOptions,
    File,
    check_for,
    load,
    optional_path,
    several,
)
from systolab.api.description import versions
from systolab.api.estimating import estimate
from systolab.api.progress import Progress, Report
from systolab.api.running import run
from systolab.compiler.backends.backend import Backend
from systolab.compiler.backends.discovery import installed_backends
from systolab.compiler.errors import InputError
from systolab.compiler.importers.model import Model
from systolab.compiler.importers.precision import Activations, Precision
from systolab.compiler.pipeline.compile import resolve_attributes
from systolab.compiler.pipeline.passes import Compilation
from systolab.compiler.target.file import ResolvedTarget
from systolab.reports.area.model import load_area_model
from systolab.reports.area.synthesis import synthesise
from systolab.reports.energy import load_energy_table
from systolab.reports.sweep.jobs import PointJob
from systolab.reports.sweep.points import Sweep
from systolab.reports.sweep.run import Evaluator, SweepOptions, run_sweep
from systolab.reports.sweep.space import DesignSpace
from systolab.reports.wording import setting
from systolab.rtl.sources import read_rtl, write_sources
from systolab.sim.results.result import Result
from systolab.sim.systolic import modelled_backends
from systolab.testbench.tools import find_tool, locate

Axis = str | int | float | Sequence[object]
"""One value, several joined by commas, or a sequence of them."""


def sweep(
    models: File | Sequence[File],
    *,
    dim: Axis | None = None,
    settings: Mapping[str, Axis] | Sequence[str] = (),
    disable: Sequence[str] = (),
    target_file: File | None = None,
    backends: Sequence[str | Path] = (),
    batch: int | None = None,
    shape: Mapping[str, int] | None = None,
    seed: int = 0,
    confirm: int = 0,
    on: Literal["icarus", "verilator"] | None = None,
    inputs: File | None = None,
    labels: File | None = None,
    calibrate: File | None = None,
    activations: Activations = "auto",
    int16: Collection[str] = (),
    smoothing: float | None = None,
    rtl: File | None = None,
    check: Check = "all",
    reference: bool | None = None,
    max_area_mm2: float | None = None,
    energy: File | None = None,
    area_model: File | None = None,
    synth: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: File = "build/sweep",
    progress: Report = lambda progress: None,
) -> Sweep:
    """Estimates every combination, and runs the best `confirm` of each model on the RTL.

    The table goes into `out`, with a journal from which an interrupted sweep goes on. The fields
    that are not given start from `target_file`. With `labels`, the designs that run get an
    accuracy. With `synth`, areas are those of Yosys for `rtl`, and not the area model's.
    """
    given = [models] if isinstance(models, str | os.PathLike) else models
    if not isinstance(given, Sequence) or not all(isinstance(m, str | os.PathLike) for m in given):
        raise InputError("a sweep's workers load the models, so give files or specs")
    if reference and not confirm:
        raise InputError("a sweep checks the import only where it runs a design: give --confirm N")
    if labels is not None and not (confirm and inputs):
        raise InputError(
            "labels are for the designs that a sweep runs: give --input and --confirm N"
        )
    if synth and area_model is not None:
        raise InputError("--synth takes the area model's place; give one of them")
    check_for(check, rtl)
    if isinstance(settings, Mapping):
        settings = [f"{key}={_axis(values)}" for key, values in settings.items()]
    dims = None if dim is None else _axis(dim)
    space = DesignSpace.parse(
        optional_path(target_file), dims, several(settings), several(disable), optional_path(rtl)
    )

    backends = several(backends)
    if any(isinstance(it, Backend) for it in backends):
        raise InputError("a sweep's workers load the backends, so give folders or installed names")
    installed = tuple(str(it) for it in backends if str(it) in installed_backends())
    files = {f"backend {n}": it for n, it in enumerate(backends) if str(it) not in installed}
    loaded = modelled_backends(backends)
    Compilation(loaded, frozenset(space.disable_names))  # refuses an unknown name
    resolve_attributes(loaded, next(it for it in space.designs if it.target).attributes)
    precision, data_files = Precision(activations, tuple(several(int16)), smoothing), {}
    for model in given:
        found = load(
            model, batch=batch, shape=shape, seed=seed, backends=loaded, **asdict(precision)
        )
        data_files[os.fspath(model)] = found.data_files if isinstance(found, Model) else ()

    axes = tuple(sorted((shape or {}).items()))
    evaluate = _Evaluate(batch, seed, on, check, reference, installed, axes, precision)
    named = {**files, "inputs": inputs, "labels": labels, "calibrate": calibrate}
    paths = {name: Path(file) for name, file in named.items() if file is not None}
    if synth:
        find_tool("yosys")
    options = SweepOptions(
        confirm,
        max_area_mm2,
        jobs,
        scheduler,
        load_energy_table(optional_path(energy)),
        load_area_model(optional_path(area_model)),
        {"seed": seed, **versions()},
    )
    # A copy holds all that a file list names, so it can travel, and no edit reaches it midway.
    with tempfile.TemporaryDirectory(prefix="systolab-") as folder:
        if rtl is not None:
            write_sources(read_rtl(Path(rtl)).files, Path(folder))
            paths["rtl"] = Path(folder, "rtl")
        return run_sweep(
            [os.fspath(model) for model in given],
            space,
            Evaluator(evaluate, repr(evaluate), paths, data_files),
            Path(out),
            replace(
                options, synthesise=partial(synthesise, rtl=paths.get("rtl")) if synth else None
            ),
            lambda stage, done, total: progress(Progress(stage, done, total)),
        )


@dataclass(frozen=True)
class _Evaluate:
    """One point's work, on whichever machine takes it."""

    batch: int | None
    seed: int
    on: Literal["icarus", "verilator"] | None
    check: Check
    reference: bool | None
    installed: tuple[str, ...]
    shape: tuple[tuple[str, int], ...]
    precision: Precision

    def __call__(self, job: PointJob) -> Result:
        assert job.target
        folders = [path for name, path in job.files.items() if name.startswith("backend")]
        backends: tuple[str | Path, ...] = (*self.installed, *folders)
        calibrate = job.files.get("calibrate")
        model = _load(self, job.model, _stamp(job.model), job.on_rtl, calibrate, backends)
        target = ResolvedTarget(job.target, job.attributes)
        options = CompileOptions(backends=backends, disable=job.disabled)
        if not job.on_rtl:
            return estimate(model, target, **options)
        return run(
            model,
            target,
            inputs=job.files.get("inputs"),
            labels=job.files.get("labels"),
            on=self.on or _fastest_simulator(),
            seed=self.seed,
            rtl=job.files.get("rtl"),
            check=self.check,
            reference=self.reference,
            **options,
        )


@lru_cache(maxsize=4)
def _load(
    how: _Evaluate,
    source: str,
    stamp: Any,
    quantize: bool,
    calibrate: Path | None,
    backends: tuple[str | Path, ...],
) -> Model:
    """Of a compiled program, the model that it was made from. `stamp` only keys the cache."""
    loaded = load(
        source,
        batch=how.batch,
        shape=dict(how.shape),
        seed=how.seed,
        quantize=quantize,
        calibrate=calibrate,
        backends=backends,
        **asdict(how.precision),
    )
    return loaded.model if isinstance(loaded, Compiled) else loaded


def _stamp(source: str) -> int | None:
    """Workers outlive a sweep, and a file may change between two."""
    try:
        return Path(source).stat().st_mtime_ns
    except OSError:
        return None


def _fastest_simulator() -> Literal["icarus", "verilator"]:
    return "verilator" if locate("verilator") else "icarus"


def _axis(values: Axis) -> str:
    return ",".join(map(setting, [values] if isinstance(values, str | int | float) else values))
