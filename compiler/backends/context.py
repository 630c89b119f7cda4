"""What a backend's hooks may ask while they run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import is_not
from typing import Any, NamedTuple

from systolab.compiler.backends.capabilities import Capabilities, KernelLike
from systolab.compiler.backends.profile import Profile
from systolab.compiler.errors import InputError, Refusal
from systolab.compiler.graph.ir import Layer
from systolab.compiler.loops.expressions import reads_of
from systolab.compiler.loops.ir import Block, Function
from systolab.compiler.loops.storage import base_of
from systolab.compiler.pipeline.module import Module
from systolab.compiler.target import Target


class Selection(NamedTuple):
    kernel: KernelLike
    match: Any


@dataclass(frozen=True)
class Context:
    """One backend's view of one compilation."""

    backend: Capabilities
    module: Module
    disabled: frozenset[str] = frozenset()
    schedule: Mapping[str, Any] = field(default_factory=dict)  # the user's, by layer name
    _matches: dict[tuple[int, int], tuple[list[object], Any]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def target(self) -> Target:
        return self.module.target

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        """The backend's attributes, by their bare names."""
        return {
            name: self.module.attributes.get(attribute.name, attribute.default)
            for name, attribute in self.backend.attributes.items()
        }

    def layer_of(self, tensor: str) -> Layer:
        """The user's layer that makes a tensor."""
        return self._layers[tensor]

    @cached_property
    def _layers(self) -> Mapping[str, Layer]:
        graphs = [self.module.graph, *(it.graph for it in self.module.regions if it.graph)]
        return {name: node.layer for graph in graphs for name, node in graph.producer.items()}

    def profile(self, artefact: Any) -> Profile | None:
        """How the backend's cycle model times a candidate artefact; None if it has no model."""
        model = self.backend.cycle_model
        return model(artefact, self.target) if model else None

    def enabled(self, name: str) -> bool:
        if name not in self.backend.optimisations:
            raise InputError(f"backend {self.backend.name}, add_optimisation: {name} was not added")
        return name not in self.disabled

    @cached_property
    def micro_kernels(self) -> tuple[KernelLike, ...]:
        """The enabled ones, in the order in which they are tried."""
        table = sorted(self.backend.micro_kernels.values(), key=lambda kernel: -kernel.priority)
        return tuple(kernel for kernel in table if kernel.name not in self.disabled)

    def select_kernel(
        self, block: Block, function: Function, name: str | None = None
    ) -> Selection | Refusal:
        """The first enabled micro-kernel that matches; with a `name`, only that one is tried.

        A refusal has the reason of the last, and so most general, one for that kind of block.
        """
        table = self.backend.micro_kernels
        if name is not None and name not in table:
            known = ", ".join(table) or "none"
            raise InputError(f"{self.backend.name} has no micro-kernel {name}; it has {known}")
        reason = "no micro-kernel is meant for its kind of work"
        for kernel in self.micro_kernels:
            if name in (None, kernel.name):
                match = self._match(kernel, block, function)
                if not isinstance(match, Refusal):
                    return Selection(kernel, match)
                if name or not match.other_kind:
                    reason = f"{match.reason} (micro-kernel {kernel.name})"
        for other in sorted(self.disabled.intersection(table if name is None else [name])):
            if name or not isinstance(table[other].match(block, function, self.target), Refusal):
                return Refusal(block.name, f"the {other} micro-kernel is switched off")
        return Refusal(block.name, reason)

    def _match(self, kernel: KernelLike, block: Block, function: Function) -> Any:
        """A kernel that reads only the block and its buffers is asked once, whichever pass asks.

        Its own class must say `is_local`, since a subclass may read more.
        """
        if not vars(type(kernel)).get("is_local"):
            return kernel.match(block, function, self.target)
        names = block.output, *(read.buffer for read in reads_of(block))
        buffers = (function.buffers[it] for name in names for it in (name, base_of(function, name)))
        seen, key = [kernel, block, self.target, *buffers], (id(kernel), id(block))
        if key not in self._matches or any(map(is_not, seen, self._matches[key][0])):
            self._matches[key] = seen, kernel.match(block, function, self.target)
        return self._matches[key][1]
