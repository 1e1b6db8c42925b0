"""What a kernel is, and the description of a convolution that several of them compute."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from nnvm_compat.kernels.language import Floats
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.epilogue import Epilogue
from nnvm_compat.kernels.routines.window_axes import WindowAxis

_CACHED_RESULTS = 2**18


class CpuKernel(Protocol):
    """A layer, for any CPU. Its `repr` says all that its code depends on."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""

    @property
    def channels_last(self) -> bool:
        """Whether channels are the last axis. Otherwise they are the second."""

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None: ...


@dataclass(frozen=True)
class Reshaped:
    """A kernel whose result has another shape, with the same channels."""

    kernel: CpuKernel
    shape: tuple[int, ...]

    @property
    def channels_last(self) -> bool:
        return self.kernel.channels_last

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        self.kernel.write(inputs, epilogue)


def reshaped(kernel: CpuKernel, shape: tuple[int, ...]) -> CpuKernel:
    return kernel if kernel.shape == shape else Reshaped(kernel, shape)


class WeightSteps(NamedTuple):
    """The strides of a convolution's weights, in words."""

    group: int
    output: int
    input: int
    row: int
    column: int


@dataclass(frozen=True)
class WindowLayer:
    """The geometry of a layer that slides a window over images."""

    batch: int
    groups: int
    outputs: int  # channels of a group
    inputs: int
    y: WindowAxis
    x: WindowAxis
    channels_last: bool
    arithmetic: Arithmetic = field(default=Arithmetic.FLOATS, kw_only=True)
    largest_product: int | None = field(default=None, kw_only=True)  # known where both are bytes

    @property
    def shape(self) -> tuple[int, ...]:
        channels = self.groups * self.outputs
        image = self.y.result, self.x.result
        return (
            (self.batch, *image, channels) if self.channels_last else (self.batch, channels, *image)
        )

    @property
    def leaves_cache(self) -> bool:
        """Whether the result is too large for the second caches of a few cores."""
        return math.prod(self.shape) > _CACHED_RESULTS

    @property
    def products(self) -> int:
        """How many multiplications the layer takes, computed directly."""
        windows = self.batch * self.y.positions * self.x.positions
        return math.prod(
            (windows, self.groups, self.outputs, self.inputs, self.y.size, self.x.size)
        )


@dataclass(frozen=True)
class ConvolutionLayer(WindowLayer):
    """A convolution's geometry and the layout of its weights."""

    steps: WeightSteps

    def computed_by(self, kind: Callable[..., CpuKernel]) -> CpuKernel:
        """The same convolution as a kernel of that class."""
        return kind(**vars(self))
