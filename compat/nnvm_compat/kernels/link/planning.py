"""What the planners of several kinds of operator share."""

from collections.abc import Callable, Sequence
from typing import Any

from nnvm_compat.kernels.routines.window_axes import WindowAxis

WORTH_A_KERNEL = 2**12  # elements, for an operator that reads each only once

Compute = Callable[[], Any]
# From attributes, inputs and the result's shape. None leaves the call to Relay.
Planner = Callable[[Any, Sequence[Any], tuple[int, ...]], Compute | None]


def by_letter(layout: str, shape: Sequence[int]) -> dict[str, int]:
    return dict(zip(layout, shape, strict=True))


def window_axes(
    kind: type[WindowAxis], attrs: Any, images: Sequence[dict[str, int]], size: Any
) -> list[WindowAxis]:
    data, result = images
    rows = zip("HW", size, attrs.strides, attrs.dilation, attrs.padding, strict=False)
    return [kind(data[letter], result[letter], *map(int, numbers)) for letter, *numbers in rows]
