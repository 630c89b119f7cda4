"""Loads a model and compiles it."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, get_args

from systolab.api.compiled import Compiled, is_compiled, load_compiled
from systolab.compiler.backends.backend import Backend
from systolab.compiler.errors import InputError
from systolab.compiler.formats.input_files import decode_text, read_file
from systolab.compiler.formats.schedule import parse_schedule
from systolab.compiler.graph.ir import Graph
from systolab.compiler.importers.load import load_model, load_module
from systolab.compiler.importers.model import MAX_FILE_BYTES, Model
from systolab.compiler.importers.precision import AUTOMATIC, Activations, Precision
from systolab.compiler.importers.pytorch import is_module
from systolab.compiler.pipeline.compile import Options, compile_graph
from systolab.compiler.target import ISA_REVISION, Target
from systolab.compiler.target.file import ResolvedTarget
from systolab.compiler.tosa.passes import environment_notes
from systolab.rtl.declarations import declarations, for_rtl
from systolab.rtl.sources import read_rtl
from systolab.sim.cycles import describes
from systolab.sim.systolic import modelled_backends

File = str | os.PathLike[str]
Source = File | Graph | Model | Compiled
"""A file, `zoo:NAME`, a one-layer spec, or what `Network`, `load` or `compile` made."""
AnyTarget = Target | ResolvedTarget | None
"""None is the reference target, or a compiled program's own."""
Check = Literal["all", "values", "cycles"]
"""What must be exact on the RTL. The other is measured."""


class CompileOptions(TypedDict, total=False):
    backends: Sequence[str | Path | Backend]  # beside the systolic one: folders, or installed names
    disable: Collection[str]  # optimisations and micro-kernels, by name
    schedule: File | Mapping[str, Any] | None  # tiles to use, as `Compiled.save` wrote them
    dump_ir: File | None  # a folder for the IR after every pass


def load(
    source: Source | Callable[..., Any],
    *,
    batch: int | None = None,
    seed: int = 0,
    quantize: bool = False,
    calibrate: File | Iterable[Any] | None = None,
    backends: Sequence[str | Path | Backend] = (),
    shape: Mapping[str, int] | None = None,
    example_inputs: Any = None,
    activations: Activations = "auto",
    int16: Collection[str] = (),
    smoothing: float | None = None,
) -> Model | Compiled:
    """Imports a model, or reads a `.slab` or `.asm` file, whose steps may need `backends`.

    `seed` draws the weights of a model that has none. With `quantize`, or with samples to
    `calibrate` on, a float ONNX model is quantised so that it can run. `shape` fixes an ONNX
    model's open axes, by name.

    A `torch.nn.Module` is exported with `example_inputs`, its arguments, and always quantised.
    `activations`, the layers named in `int16`, and `smoothing` say how a float model is quantised.
    """
    precision = Precision(activations, tuple(several(int16)), smoothing)
    if is_module(source):
        if shape:
            raise InputError("a module takes its shapes from example_inputs")
        options: dict[str, Any] = {"batch": batch, "calibrate": calibrate, "precision": precision}
        return load_module(source, example_inputs, **options)
    if example_inputs is not None:
        raise InputError("example_inputs are for a torch.nn.Module")
    if not isinstance(source, str | os.PathLike | Graph | Model | Compiled):
        raise InputError(
            f"a model is a path, a spec, a graph or a module, not {type(source).__name__}"
        )
    if isinstance(source, str | os.PathLike) and not is_compiled(source):
        if calibrate is not None and not isinstance(calibrate, str | os.PathLike):
            calibrate = [calibrate]  # arrays, as `run` takes them
        return load_model(
            source,
            batch=batch,
            seed=seed,
            quantize=quantize,
            calibrate=calibrate,
            shape=shape,
            precision=precision,
        )
    if batch is not None or calibrate is not None or shape or precision != AUTOMATIC:
        raise InputError(
            "a batch size, shape or calibration applies only while a model is imported"
        )
    if isinstance(source, Graph):
        return Model(source, source.name)
    if isinstance(source, Model | Compiled):
        return source
    compiled = load_compiled(Path(source), modelled_backends(several(backends)))
    return replace(compiled, backend_specs=_specs(backends))


def compile(model: Source, target: AnyTarget = None, **options: Unpack[CompileOptions]) -> Compiled:
    """Compiles a model for a target. A compiled program is only checked against the target."""
    loaded = load(model, quantize=True, backends=options.get("backends", ()))
    if isinstance(loaded, Compiled):
        return _as_it_is(loaded, target, options)
    started = time.perf_counter()
    notes = target_notes(loaded, target)
    loaded, resolved, backends, settings = prepare(loaded, target, options)
    program = compile_graph(loaded.graph, resolved, backends, settings)
    program = replace(program, notes=(*notes, *program.notes))
    schedule = options.get("schedule")
    made_from = (Path(schedule),) if isinstance(schedule, str | os.PathLike) else ()
    seconds, specs = time.perf_counter() - started, _specs(options.get("backends", ()))
    return Compiled(loaded, program, backends, seconds, made_from=made_from, backend_specs=specs)


def compile_for_rtl(
    model: Model | Compiled, target: AnyTarget, rtl: File | None, options: CompileOptions
) -> Compiled:
    """As `compile`, for the instructions, latencies and queue depths of this copy of rtl/."""
    if isinstance(model, Compiled):
        compiled = compile(model, target, **options)
        own = replace(compiled.program.target, pipeline=())  # it runs with any
        return compiled.on_target(asdict(for_rtl(own, optional_path(rtl))))
    return compile(model, resolved_for_rtl(target, rtl), **options)


def resolved_for_rtl(target: AnyTarget, rtl: File | None) -> ResolvedTarget:
    resolved = _resolved(target)
    own, notes = for_rtl(resolved.target, optional_path(rtl)), resolved.notes
    if own.isa_revision != resolved.target.isa_revision:
        notes += (
            f"Only instructions of revision {own.isa_revision} are used: {rtl} has no others",
        )
    return replace(resolved, target=own, notes=notes)


def is_older(rtl: File | None) -> bool:
    """Whether the cycle model does not describe this copy of rtl/."""
    return rtl is not None and not describes(declarations(read_rtl(Path(rtl))).revision)


def check_for(check: Check, rtl: File | None) -> Check:
    """What can be checked on this copy of rtl/, of that which was asked for."""
    if check not in get_args(Check):
        raise InputError(f"the check is all, values or cycles, not {check!r}")
    if not is_older(rtl):
        return check
    if check == "cycles":
        raise InputError(f"the cycles of {rtl} cannot be checked: it is older than the cycle model")
    return "values"


def rtl_notes(rtl: File | None, target: Target | None = None) -> list[str]:
    """What the user should know of how this copy of rtl/ was read, for this target if any."""
    if rtl is None:
        return []
    design = read_rtl(Path(rtl))
    notes = [f"In {rtl}, {note}" for note in design.notes]
    if is_older(rtl):
        notes.append(
            f"{rtl} has revision {declarations(design).revision}, and the cycle model describes "
            f"revision {ISA_REVISION}: values are checked, and the RTL's own cycles are the result"
        )
    elif target and target.pipeline:
        declared = ", ".join(f"SL_{it.upper().replace('=', ' ')}" for it in target.pipeline)
        notes.append(f"The cycle model follows what {rtl} declares: {declared}")
    return notes


def prepare(
    model: Model, target: AnyTarget, options: CompileOptions
) -> tuple[Model, Target, list[Backend], Options]:
    """The pipeline's arguments."""
    if unknown := options.keys() - CompileOptions.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")
    resolved, folder = _resolved(target), options.get("dump_ir")
    settings = Options(
        attributes=resolved.attributes,
        disabled=several(options.get("disable", ())),
        schedule=_schedule(options.get("schedule")),
        environment=model.environment,
    )
    if folder is not None:
        from systolab.compiler.formats.dumps import Dumper

        settings = replace(settings, dump=Dumper(Path(folder)))
    backends = modelled_backends(several(options.get("backends", ())))
    return model.packed_for(resolved.target), resolved.target, backends, settings


def target_notes(model: Model, target: AnyTarget) -> list[str]:
    """They are kept out of the model's own notes, as it may be compiled for another target."""
    resolved = _resolved(target)
    notes = list(resolved.notes)
    if model.origin and model.origin.format == "tosa":
        notes += environment_notes(model.graph, model.environment, resolved.target.environment)
    return notes


def several(given: Collection[Any]) -> list[Any]:
    """A lone name, path or backend stands for a list of one, and a name never for its letters."""
    return [given] if isinstance(given, str | os.PathLike | Backend) else list(given)


def optional_path(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def _specs(backends: Collection[Any]) -> tuple[str | Path, ...] | None:
    given = tuple(several(backends))
    return None if any(isinstance(it, Backend) for it in given) else given


def _as_it_is(compiled: Compiled, target: AnyTarget, options: CompileOptions) -> Compiled:
    if given := [name for name, value in options.items() if value and name != "backends"]:
        raise InputError(f"{compiled.model.name} is compiled already, so {given[0]} cannot apply")
    if target is None:
        return compiled
    resolved = _resolved(target)
    return compiled.on_target({**asdict(resolved.target), **resolved.attributes})


def _resolved(target: AnyTarget) -> ResolvedTarget:
    if not isinstance(target, AnyTarget):
        raise InputError(f"a target is made by Target() or resolve_target(), not {target!r}")
    return target if isinstance(target, ResolvedTarget) else ResolvedTarget(target or Target())


def _schedule(given: File | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if given is None or isinstance(given, Mapping):
        return given or {}
    try:
        return parse_schedule(decode_text(read_file(Path(given), MAX_FILE_BYTES)))
    except InputError as error:
        raise InputError(f"{given}: {error}") from None
