"""What the systolic backend makes of a region: code, constants, and where the tensors lie."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from systolab.compiler.kit import Array, Constant, LayerPlan, TensorType
from systolab.compiler.systolic.isa import Instruction
from systolab.compiler.systolic.isa.encoding import decode
from systolab.compiler.systolic.isa.table import InstructionTable


@dataclass(frozen=True)
class Binding:
    """A tensor that lies whole in external memory, row-major and little-endian."""

    name: str
    type: TensorType
    address: int


@dataclass(frozen=True, slots=True)
class Probe:
    """Which elements of a graph's tensor a `Post`, `Vector` or `Move` makes.

    Its (y, x, channel) is element offset + y·stride_y + x·stride_x + channel of the flat tensor.
    Engines don't need probes to run; they serve to compare inner tensors with the golden model.
    """

    tensor: str
    offset: int
    stride_y: int
    stride_x: int


@dataclass(frozen=True)
class Binary:
    """One launch. Addresses count from the base register.

    External memory holds the tensors, then `constants` (u8), then the code.
    """

    code: bytes
    code_address: int  # a multiple of 4 KiB
    constants: Constant
    constants_address: int
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    layers: tuple[str, ...]  # the names behind the instructions' `layer` field
    probes: Mapping[int, Probe]  # by the instruction's place among those that can have one
    plans: Mapping[str, LayerPlan] = field(default_factory=dict)  # by layer name, for reports

    @cached_property
    def instructions(self) -> list[Instruction]:
        return decode(self.code)

    @cached_property
    def table(self) -> InstructionTable:
        return InstructionTable(self.code)

    @property
    def memory_bytes(self) -> int:
        return self.code_address + len(self.code)

    def layer_name(self, layer: int) -> str:
        return self.layers[layer] if layer < len(self.layers) else str(layer)

    def segments(self, inputs: Mapping[str, Array]) -> list[tuple[int, Array]]:
        """The (address, bytes) that external memory must hold at the start."""
        tensors = [
            (binding.address, np.ascontiguousarray(inputs[binding.name]).reshape(-1).view(np.uint8))
            for binding in self.inputs
        ]
        code = np.frombuffer(self.code, np.uint8)
        return [*tensors, (self.constants_address, self.constants.array), (self.code_address, code)]
