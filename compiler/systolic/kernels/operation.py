"""A block as the accelerator sees it: a window that slides over an image, then an epilogue."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from systolab.compiler.kit import Target
from systolab.compiler.systolic.kernels.access import NO_AXIS, Access, ConstantRead
from systolab.compiler.systolic.kernels.epilogue import Epilogue
from systolab.compiler.target import SCALE_PLANES


class Kind(Enum):
    """The compute instruction that an operation becomes."""

    CONV = auto()
    DEPTHWISE = auto()
    POOL = auto()


@dataclass(frozen=True)
class Slide:
    """One of a window's two directions: index `dimension` is stride × axis + dilation × tap."""

    dimension: int | None = None
    axis: str = NO_AXIS
    tap: str = NO_AXIS
    stride: int = 1
    dilation: int = 1


@dataclass(frozen=True)
class Operation:
    """What a micro-kernel matched.

    Two that are equal share their tiling, so planning may read no field that is not compared.
    """

    kind: Kind
    axes: tuple[tuple[str, int], ...]  # every axis with its extent, NO_AXIS among them
    source: Access
    second: Access | None  # a residual, or raw sums to add
    output: Access
    y: Slide
    x: Slide
    outer: tuple[str, ...]  # other pixel axes, such as the batch; a tile has one point of each
    group: str  # the output channel is group × extent of `channel` + channel
    channel: str
    depth: str  # the reduction over input channels
    epilogue: Epilogue
    biased: bool  # by the epilogue, or by the input's zero point if the weights are known
    packed: bool = False
    matrix: Access | None = None  # weights that are no constant; they come from external memory
    pad: int = field(default=0, compare=False)
    maximum: bool = field(default=False, compare=False)
    input_zp: int = field(default=0, compare=False)
    weight_zp: int = field(default=0, compare=False)
    weights: ConstantRead | None = field(default=None, compare=False)  # over `weight_axes`

    @cached_property
    def extents(self) -> Mapping[str, int]:
        return dict(self.axes)

    @property
    def reduction_axes(self) -> tuple[str, str, str]:
        return self.y.tap, self.x.tap, self.depth

    @property
    def weight_axes(self) -> tuple[str, ...]:
        return self.group, self.channel, *self.reduction_axes

    @property
    def operands(self) -> dict[str, Access]:
        """The tensors that pass through the scratchpad, by role."""
        roles = {"input": self.source, "residual": self.second, "output": self.output}
        return {role: access for role, access in roles.items() if access is not None}

    @property
    def accesses(self) -> list[Access]:
        return [*self.operands.values(), *filter(None, [self.matrix])]

    def parameter_planes(self, target: Target) -> int:
        """Bytes of bias, multiplier and shift for one channel."""
        return target.acc_bytes * self.biased + SCALE_PLANES * self.epilogue.per_channel

    def bundle(self, target: Target) -> int:
        """How many groups share the array, with their weights on its diagonal."""
        extents = self.extents
        fit = min(target.cols // extents[self.channel], target.rows // extents[self.depth])
        return max(1, min(fit, extents[self.group]))
