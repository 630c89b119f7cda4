"""Every pass of one compilation in its order: in each phase the built-in ones, then backends'."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from systolab.compiler.backends.backend import Backend, Pass, Phase, Strategy
from systolab.compiler.backends.context import Context
from systolab.compiler.backends.hook_errors import blame
from systolab.compiler.backends.host import host_backend
from systolab.compiler.errors import InputError, Refusal
from systolab.compiler.loops.builder import BlockBuilder
from systolab.compiler.loops.generate import generate_loops
from systolab.compiler.loops.ir import Function, Nest
from systolab.compiler.partitioning.matching import match_patterns
from systolab.compiler.partitioning.regions import merge_regions, outline_regions
from systolab.compiler.pipeline.folding import fold_constants
from systolab.compiler.pipeline.module import HOST, Lowered, Lowering, Module, Region
from systolab.compiler.tosa import environment
from systolab.compiler.tosa.passes import environment_for, validate_graph

MERGE = "merge"

_BEFORE_LOOPS = {  # what a phase's built-in passes leave for the backends'
    Phase.PRE_PARTITIONING: Lowering.GRAPH,
    Phase.POST_PARTITIONING_0: Lowering.MATCHED,
    Phase.POST_PARTITIONING_1: Lowering.OUTLINED,
}


class Stage(NamedTuple):
    """A pass, ready to run on a module. A backend's is named after it: systolic.tile."""

    name: str
    phase: Phase
    takes: Lowering
    run: Callable[[Module], Module]
    places: bool = True  # whether the layers' places can depend on it


def optimisations(backends: Sequence[Backend]) -> dict[str, str]:
    """The names that `--disable` takes, each with what it does."""
    known = {MERGE: "run neighbouring layers in one launch"}
    for backend in backends:
        known |= backend.optimisations
    return known


@dataclass
class Compilation:
    """What the passes share. A pass that refuses blocks only adds to `refused`."""

    given: Sequence[Backend]
    disabled: frozenset[str] = frozenset()
    schedule: Mapping[str, Any] = field(default_factory=dict)
    refused: dict[tuple[str, str], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ranked = [*sorted(self.given, key=lambda backend: -backend.priority), host_backend()]
        self.backends = {backend.name: backend for backend in ranked}
        if len(self.backends) < len(ranked):
            raise InputError(f"two backends share a name: {', '.join(b.name for b in ranked)}")
        self._matches: dict[Any, Any] = {}
        known = optimisations(ranked)
        if unknown := sorted(self.disabled - known.keys()):
            raise InputError(f"there is no {unknown[0]!r} to disable; there are {', '.join(known)}")

    def context(self, backend: str, module: Module) -> Context:
        context = Context(self.backends[backend], module, self.disabled, self.schedule)
        object.__setattr__(context, "_matches", self._matches)  # all passes share one
        return context

    def stages(self) -> Iterator[Stage]:
        built_in = (
            Stage("attach_target", Phase.PRE_PARTITIONING, Lowering.GRAPH, _attach_target),
            Stage("validate", Phase.PRE_PARTITIONING, Lowering.GRAPH, _validate),
            Stage("fold_constants", Phase.PRE_PARTITIONING, Lowering.GRAPH, _fold),
            Stage("match_patterns", Phase.POST_PARTITIONING_0, Lowering.GRAPH, self._match),
            Stage("merge_regions", Phase.POST_PARTITIONING_0, Lowering.MATCHED, self._merge),
            Stage("outline_regions", Phase.POST_PARTITIONING_1, Lowering.MATCHED, outline_regions),
            Stage("generate_loops", Phase.TIR_PHASE_0, Lowering.OUTLINED, self._generate),
        )
        for phase in Phase:
            yield from (stage for stage in built_in if stage.phase is phase)
            takes = _BEFORE_LOOPS.get(phase, Lowering.LOOPS)
            run = self._run_on_loops if phase.on_loops else self._run_on_graph
            for backend in self.backends.values():
                for entry in backend.passes.values():
                    if entry.phase is phase:
                        name, work = f"{backend.name}.{entry.name}", partial(run, backend, entry)
                        yield Stage(name, phase, takes, work, _can_move_layers(backend, entry))

    def _match(self, module: Module) -> Module:
        contexts = [self.context(name, module) for name in self.backends if name != HOST]
        return match_patterns(module, contexts, self.refused)

    def _merge(self, module: Module) -> Module:
        return merge_regions(module, self.backends, MERGE not in self.disabled)

    def _generate(self, module: Module) -> Module:
        regions = []
        for region in module.regions:
            assert region.graph
            context = self.context(region.backend, module)
            strategies = {
                op: [partial(_apply_strategy, strategy, context) for _, strategy in entries]
                for op, entries in self.backends[region.backend].strategies.items()
            }
            function = generate_loops(region.graph, strategies)
            if context.attributes:
                function = replace(function, attrs={"attributes": dict(context.attributes)})
            regions.append(replace(region, function=function))
        return replace(module, regions=tuple(regions))

    def _run_on_graph(self, backend: Backend, entry: Pass, module: Module) -> Module:
        with blame(backend.name, f"pass {entry.name}"):
            result = entry.run(module, self.context(backend.name, module))
        if not isinstance(result, Module):
            raise _wrong_result(backend, entry, result, "a Module")
        return result

    def _run_on_loops(self, backend: Backend, entry: Pass, module: Module) -> Module:
        context, regions = self.context(backend.name, module), list(module.regions)
        for index, region in enumerate(regions):
            if region.backend != backend.name:
                continue
            with blame(backend.name, f"pass {entry.name}"):
                given = _in_dialect(backend, region, context) if entry.on_dialect else region.loops
                result = entry.run(given, context)
            if isinstance(result, Function):
                regions[index] = _with_loops(region, given, result)
            elif backend.dialect and isinstance(result, backend.dialect.kind):
                regions[index] = replace(region, lowered=Lowered(backend.dialect, result))
            elif not entry.may_refuse:
                raise _wrong_result(backend, entry, result, "a Function")
            elif layers := _refused_layers(region, result):
                self.refused |= {(backend.name, name): why for name, why in layers.items()}
            else:
                raise _wrong_result(backend, entry, result, "a Function, or refusals of its blocks")
        return replace(module, regions=tuple(regions))


def _in_dialect(backend: Backend, region: Region, context: Context) -> Any:
    if region.lowered:
        return region.lowered.function
    assert backend.dialect and backend.enter_dialect and region.function
    entered: Any = backend.enter_dialect(region.function, context)
    if not isinstance(entered, backend.dialect.kind):
        raise InputError(f"block {entered[0].subject} cannot be lowered: {entered[0].reason}")
    return entered


def _with_loops(region: Region, given: Any, result: Function) -> Region:
    """What is lowered stays, if the pass changed no more than the attributes of its view."""
    if region.lowered and replace(result, attrs=given.attrs) == given:
        function = replace(region.lowered.function, attrs=result.attrs)
        return replace(region, lowered=region.lowered._replace(function=function))
    return replace(region, function=result, lowered=None)


def _can_move_layers(backend: Backend, entry: Pass) -> bool:
    """A loop pass can only if it, or one that works on its result, may refuse."""
    ordered = sorted(backend.passes.values(), key=lambda it: it.phase)
    return not entry.phase.on_loops or any(it.may_refuse for it in ordered[ordered.index(entry) :])


def _attach_target(module: Module) -> Module:
    """A module with no TOSA environment gets the hardware's, plus what its graph needs."""
    own = environment.attached(module.attributes)
    chosen = environment_for(module.graph, own, module.target.environment)
    return replace(module, attributes=environment.attach(module.attributes, chosen))


def _validate(module: Module) -> Module:
    validate_graph(module.graph, environment.look_up(module.attributes))
    return module


def _fold(module: Module) -> Module:
    return replace(module, graph=fold_constants(module.graph))


def _apply_strategy(strategy: Strategy, context: Context, builder: BlockBuilder) -> Refusal | None:
    with blame(context.backend.name, f"the strategy for {builder.node.op}"):
        return strategy(builder, context)


def _wrong_result(backend: Backend, entry: Pass, result: object, wanted: str) -> InputError:
    problem = f"it must return {wanted}, not {result!r:.80}"
    return InputError(f"backend {backend.name}, pass {entry.name}: {problem}")


def _refused_layers(region: Region, result: object) -> dict[str, str]:
    """The reason for each layer of the refused blocks; nothing if that is not what `result` is."""
    assert region.function
    blocks = {it.block.name: it.block for it in region.function.body if isinstance(it, Nest)}
    refusals: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
    if not all(isinstance(it, Refusal) and it.subject in blocks for it in refusals):
        return {}
    return {layer.name: it.reason for it in refusals for layer in blocks[it.subject].layers}
