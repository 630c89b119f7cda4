"""Inspects and estimates a model. Each gives a `Result`, and writes no file."""

import time
from dataclasses import replace
from typing import Unpack

from systolab.api.compiled import Compiled
from systolab.api.compiling import (
    AnyTarget,
    CompileOptions,
    File,
    Source,
    compile,
    compile_for_rtl,
    is_older,
    load,
    prepare,
    rtl_notes,
    target_notes,
)
from systolab.api.description import describe, describe_compiled
from systolab.api.progress import Progress, Report
from systolab.compiler.errors import InputError
from systolab.compiler.firmware.plan import plan_firmware
from systolab.compiler.firmware.timing import HostTime, estimate_host
from systolab.compiler.importers.model import Model
from systolab.compiler.pipeline.compile import partition_graph
from systolab.reports.host import is_large, large_share
from systolab.sim import runtime
from systolab.sim.results.cycles import Profiles, gaps, with_cycles
from systolab.sim.results.host_time import with_host_time
from systolab.sim.results.result import Result, Seconds


def inspect(model: Source, target: AnyTarget = None, **options: Unpack[CompileOptions]) -> Result:
    """Imports and partitions only: each layer's size and place, and why the host has any."""
    loaded = load(model, backends=options.get("backends", ()))
    if isinstance(loaded, Compiled):
        return _noted(describe_compiled(compile(loaded, target, **options), None))
    notes = target_notes(loaded, target)
    loaded, resolved, backends, settings = prepare(loaded, target, options)
    program = partition_graph(loaded.graph, resolved, backends, settings)
    return _noted(describe(loaded, program), *notes)


def estimate(
    model: Source,
    target: AnyTarget = None,
    *,
    advice: bool | int = False,
    rtl: File | None = None,
    progress: Report = lambda progress: None,
    **options: Unpack[CompileOptions],
) -> Result:
    """Compiles, and counts cycles with the cycle model. It reads no weights and needs no input.

    With `advice`, changes of the target are estimated too: at most that many, or with True as many
    as the model's size allows. With `rtl`, the latencies are those that this copy declares.
    """
    check_advice(advice)
    loaded = load(model, backends=options.get("backends", ()))
    progress(Progress("compiling"))
    if rtl is None:
        compiled = compile(loaded, target, **options)
    elif is_older(rtl):
        raise InputError(f"the cycle model does not describe {rtl}, which is older; `run` it")
    else:
        compiled = compile_for_rtl(loaded, target, rtl, options)
    started = time.perf_counter()
    predicted = runtime.predict(compiled.program, compiled.backends)
    seconds = Seconds(compiled.seconds, None, time.perf_counter() - started)
    result = replace(timed_result(compiled, "model", predicted, {}), seconds=seconds)
    result = replace(result, notes=(*result.notes, *rtl_notes(rtl, result.target)))
    return with_advice(result, loaded, compiled, advice, progress, options)


def timed_result(
    compiled: Compiled,
    engine: str,
    predicted: Profiles,
    measured: Profiles,
    host: HostTime | None = None,
) -> Result:
    program = compiled.program
    result = with_cycles(describe_compiled(compiled, engine), predicted, measured)
    estimated = estimate_host(plan_firmware(program, other_backends=True), program.target)
    return _noted(with_host_time(result, estimated, host), *gaps(program, predicted, measured))


def with_advice(
    result: Result,
    source: Model | Compiled,
    compiled: Compiled,
    limit: bool | int,
    progress: Report,
    options: CompileOptions,
) -> Result:
    if not limit:
        return result
    from systolab.api.advising import advised

    own_schedule = isinstance(source, Model) and not options.get("schedule")
    return advised(result, compiled, limit, own_schedule=own_schedule, progress=progress)


def check_advice(limit: object) -> None:
    if not isinstance(limit, int) or limit < 0:
        raise InputError(f"advice is True, False or a number of changes to try, not {limit!r}")


def _noted(result: Result, *notes: str) -> Result:
    large = [large_share(result)] if is_large(result) else []
    return replace(result, notes=(*result.notes, *notes, *large))
