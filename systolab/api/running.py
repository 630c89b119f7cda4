"""Runs a model. That gives a `Result`, and writes no file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from systolab.api.accuracy import with_accuracy
from systolab.api.batches import Checked, CheckedRun
from systolab.api.compiled import Compiled
from systolab.api.compiling import (
    AnyTarget,
    Check,
    CompileOptions,
    File,
    Source,
    check_for,
    compile,
    compile_for_rtl,
    load,
    optional_path,
    rtl_notes,
)
from systolab.api.engines import BoundDevice, ModelDevice
from systolab.api.estimating import check_advice, timed_result, with_advice
from systolab.api.layer_selection import cut
from systolab.api.progress import Progress, Report
from systolab.compiler.backends.backend import ENGINES
from systolab.compiler.backends.discovery import backend_named
from systolab.compiler.errors import InputError
from systolab.compiler.graph.state import with_state
from systolab.compiler.importers.model import Model
from systolab.compiler.importers.samples import Samples, as_samples, load_samples
from systolab.compiler.pipeline.module import HOST
from systolab.compiler.tensor import Array
from systolab.reports.wording import listing
from systolab.sim import runtime
from systolab.sim.accuracy import read_labels
from systolab.sim.reference.check import check_import
from systolab.sim.results.result import Result, Seconds
from systolab.sim.systolic import runs_on_array, unprobed_layers

Inputs = File | ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike] | None


def run(
    model: Source,
    target: AnyTarget = None,
    *,
    inputs: Inputs = None,
    on: Literal["icarus", "verilator", "model"] = "icarus",
    seed: int = 0,
    layers: str | None = None,
    rtl: File | None = None,
    check: Check = "all",
    reference: bool | None = None,
    state: Mapping[str, ArrayLike] | None = None,
    reset_every: int | None = None,
    labels: File | ArrayLike | None = None,
    advice: bool | int = False,
    host: Literal["riscv"] | None = None,
    waves: str | None = None,
    out: File | None = None,
    progress: Report = lambda progress: None,
    **options: Unpack[CompileOptions],
) -> Result:
    """Compiles and runs a model, and compares values with the golden model's and RTL cycles with
    the cycle model's. A difference is a result whose status is "fail", not an exception.

    `inputs` is a file or arrays; an extra leading axis holds several samples. Without it, `seed`
    draws one. `out` is a folder for waveforms, and for the reproducer of a failure.

    `rtl` is a copy of rtl/, or a file list. With `check="values"` its cycles may differ, and are
    the result. With `check="cycles"` its values may, and each layer's `error` says by how much.

    Each layer of the golden model is compared with the framework's own runtime, if that is
    installed. `reference=True` demands this, and False skips it.

    `labels` is a file or an array with each sample's class, for the result's `accuracy`.

    A model's state carries from each sample to the next. A run starts from the initial state, or
    from `state`, such as an earlier result's, and is reset after each `reset_every` samples.

    `advice` is as for `estimate`; a run that fails gets none.

    With `host="riscv"`, the model runs from its C library on a RISC-V core beside the RTL, and the
    host's cycles are measured instead of estimated.
    """
    _check_host(host, on, waves)
    _check_engine(on, check, rtl, waves, out)
    check = check_for(check, rtl)
    check_advice(advice)
    loaded = load(model, seed=seed, quantize=True, backends=options.get("backends", ()))
    whole = loaded.model if isinstance(loaded, Compiled) else loaded
    given = samples_for(whole, inputs, seed)
    samples = replace(
        given, values=tuple(with_state(whole.graph, given.values, state, reset_every))
    )
    if layers is not None:
        if isinstance(loaded, Compiled):
            raise InputError("layers are chosen before compiling; give the model, not its program")
        progress(Progress("golden model"))
        loaded, samples = cut(loaded, samples, layers)
    classes = None
    if labels is not None:
        if inputs is None or layers is not None:
            raise InputError("labels go with inputs, and with the whole model")
        classes = read_labels(whole.graph, labels, len(samples.values))

    progress(Progress("compiling"))
    if on == "model":
        compiled = compile(loaded, target, **options)
    else:
        compiled = compile_for_rtl(loaded, target, rtl, options)
    program, read = compiled.program, rtl_notes(rtl, compiled.program.target)
    predicted = runtime.predict(program, compiled.backends)
    if whole.origin and reference is not False:
        progress(Progress("checking the import"))
    imported = check_import(whole, given.values, None if reference is None else bool(reference))

    work = CheckedRun(compiled, predicted, check, len(samples.values))
    device: BoundDevice = ModelDevice(program, progress)
    if on == "model":
        checked = work.on_model(samples.values, progress)
    else:
        from systolab.api.firmware_engine import FirmwareDevice
        from systolab.api.rtl_engine import RtlDevice
        from systolab.testbench.verification import Simulation

        simulation = Simulation(
            on,
            optional_path(rtl),
            check != "values",
            waves,
            optional_path(out),
            check_values=check != "cycles",
        )
        device = (FirmwareDevice if host else RtlDevice)(program, progress, simulation)
        checked = work.on(on, device, samples.values)
    failures = (*imported.failures, *checked.failures, *checked.wrong_values)

    result = timed_result(compiled, on, predicted, checked.measured, device.host_time())
    compared = checked.compared
    result = replace(
        result,
        layers=tuple(replace(it, error=checked.deviations.get(it.name)) for it in result.layers),
        notes=(*result.notes, *read, *samples.notes, *imported.notes),
        provenance={**result.provenance, "seed": seed, "check": check, **device.provenance},
        caveats=tuple(_caveats(compiled, on)),
    )
    if checked.outputs:
        result = with_accuracy(
            result, compiled.model, samples.values, checked.outputs, classes, progress
        )
    is_checked = result.cycles.rtl if check == "cycles" else compared.values
    if not failures:
        result = with_advice(result, loaded, compiled, advice, progress, options)
    return replace(
        result,
        status="fail" if failures else "pass" if is_checked else "unchecked",
        compared=compared,
        samples=len(samples.values),
        seconds=Seconds(compiled.seconds, device.build_seconds, checked.seconds),
        failures=failures,
        notes=(*result.notes, *device.notes()),
        outputs=_outputs(checked, samples),
        state=checked.state,
        reference=imported.reference,
        no_reference=imported.unchecked,
    )


def _caveats(compiled: Compiled, engine: str) -> Iterator[str]:
    """What a verdict on this engine would seem to cover, and does not."""
    steps = compiled.program.steps
    for name in dict.fromkeys(step.backend for step in steps if step.backend != HOST):
        backend = backend_named(compiled.backends, name)
        if engine != "model" and not runs_on_array(backend) and engine not in backend.executors:
            yield f"{name} has no executor for {engine}, so its layers ran on its model, not on RTL"
    if layers := list(dict.fromkeys(it for step in steps for it in unprobed_layers(step))):
        named = [*layers[:3], f"{len(layers) - 3:,} more layers"] if layers[4:] else layers
        yield (
            f"Inner tensors of {listing(named)} were not compared with the golden model: the "
            "program has no probes for them"
        )


def _check_host(host: str | None, on: str, waves: str | None) -> None:
    if host not in (None, "riscv"):
        raise InputError(f"there is no host {host!r}; there is riscv")
    if host and on == "model":
        raise InputError("the RISC-V host runs beside the RTL; use icarus or verilator")
    if host and waves is not None:
        raise InputError("waves are recorded without the RISC-V host; the launches are the same")


def _check_engine(
    on: str, check: str, rtl: File | None, waves: str | None, out: File | None
) -> None:
    if on not in ENGINES:
        raise InputError(f"there is no engine {on!r}; there are {', '.join(ENGINES)}")
    if on == "model" and check == "cycles":
        raise InputError(
            "the model engine runs no RTL whose cycles to check; use icarus or verilator"
        )
    if on == "model" and (rtl is not None or waves is not None):
        raise InputError("the model engine runs no RTL and has no waves; use icarus or verilator")
    if waves is not None and out is None:
        raise InputError("waves need a folder: give `out`")


def samples_for(model: Model, inputs: Inputs, seed: int) -> Samples:
    """Refuses a model of which only the shapes are real."""
    if model.estimate_only:
        raise InputError(f"{model.name}: {model.estimate_only}")
    if seed < 0:
        raise InputError(f"the seed must be at least 0, not {seed}")
    if inputs is None and not model.samples:
        note = f"No input was given, so it was drawn at random from the seed {seed}"
        return replace(load_samples(model, None, seed=seed), notes=(note,))
    if inputs is None or isinstance(inputs, str | os.PathLike):
        return load_samples(model, inputs, seed=seed)
    return as_samples(model.graph, inputs)


def _outputs(checked: Checked, samples: Samples) -> tuple[Array, ...] | None:
    if checked.outputs is None:
        return None
    if samples.stacked:
        return tuple(map(np.stack, zip(*checked.outputs, strict=True)))
    return tuple(checked.outputs[0])
