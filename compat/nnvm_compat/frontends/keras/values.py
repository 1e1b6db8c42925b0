"""What a layer's converter works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nnvm_compat.frontends.common import Constants, UnsupportedError
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol

KerasShape = tuple[int | None, ...]


def plain(shape: Any) -> KerasShape:
    """Under TensorFlow 1's behaviour, extents are objects."""
    return tuple(getattr(extent, "value", extent) for extent in shape)


@dataclass(frozen=True)
class Value:
    """A Keras tensor. Images are held with their last axis, the channels, moved to axis 1."""

    symbol: Symbol
    shape: KerasShape  # in Keras's order
    channels_first: bool = False

    def _order(self) -> list[int]:
        axes = list(range(len(self.shape)))
        return [0, axes[-1], *axes[1:-1]] if self.channels_first else axes

    def axis(self, keras_axis: int) -> int:
        return self._order().index(keras_axis % len(self.shape))

    def arranged(self, channels_first: bool) -> Symbol:
        if channels_first == self.channels_first or len(self.shape) < 3:
            return self.symbol
        wanted = Value(self.symbol, self.shape, channels_first)._order()
        return sym.transpose(self.symbol, axes=[self.axis(axis) for axis in wanted])

    def holding(self, symbol: Symbol, shape: KerasShape | None = None) -> "Value":
        """Another tensor in the same arrangement."""
        return Value(symbol, shape or self.shape, self.channels_first)

    def extent(self, keras_axis: int) -> int:
        extent = self.shape[keras_axis]
        if extent is None:
            raise UnsupportedError(
                f"needs a fixed size on axis {keras_axis} of {self.shape}; give the Input one"
            )
        return extent


def arranged_by_rank(symbol: Symbol, shape: KerasShape) -> Value:
    """From a symbol in Keras's order."""
    is_image = len(shape) == 4
    return Value(Value(symbol, shape).arranged(is_image), shape, is_image)


class Layer:
    """A Keras layer. Each call of a shared layer gets the same weight variables."""

    def __init__(self, source: Any, constants: Constants, major_version: int) -> None:
        self.kind: str = type(source).__name__
        self.config: dict[str, Any] = source.get_config()
        self.arrays: list[Any] = source.get_weights()
        self.major_version = major_version
        self._source, self._constants = source, constants
        self._variables: dict[object, Symbol] = {}

    def constant(self, role: object, value: Any) -> Symbol:
        if role not in self._variables:
            self._variables[role] = self._constants.add(value)
        return self._variables[role]

    def weight(self, position: int, *axes: int) -> Symbol:
        array = self.arrays[position]
        return self.constant(position, array.transpose(axes) if axes else array)

    def bias(self) -> list[Symbol]:
        return [self.weight(-1)] if self.config["use_bias"] else []

    def output_shape(self, *inputs: Value) -> KerasShape:
        shapes = [value.shape for value in inputs]
        return plain(self._source.compute_output_shape(shapes if len(shapes) > 1 else shapes[0]))


Converter = Callable[..., Value | Sequence[Value]]

CONVERTERS: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register
