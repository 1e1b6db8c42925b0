"""One node of a model as its converter sees it, and a table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nnvm_compat.errors import NNVMError
from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.network import Network, Value
from nnvm_compat.symbols.symbol import Symbol


class _Attributes(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise NNVMError(f"expected the attribute {key!r}")


@dataclass
class Call:
    network: Network
    operator: str
    attrs: dict[str, Any]
    inputs: Sequence[Value | None] = ()  # None for an optional one that is left out
    num_outputs: int = 1
    version: int = 0  # of the operator set

    def __post_init__(self) -> None:
        self.attrs = _Attributes(self.attrs)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def numbers(self, key: str, position: int) -> list[Any] | None:
        """A list that older versions give as an attribute, and newer ones as a constant input."""
        if key in self.attrs:
            given = self.attrs[key]
            return list(given) if isinstance(given, list) else [given]
        value = self.optional(position)
        return None if value is None else value.numbers(key)

    def refuse(self, **defaults: Any) -> None:
        for key, default in defaults.items():
            if self.attrs.get(key, default) != default:
                raise UnsupportedError(f"{key}={self.attrs[key]}")


# From a Call and its inputs to a result or a list of them. None leaves the node to Relay.
Converter = Callable[..., Any]


class Converters(dict[str, Converter]):
    def converts(self, names: str) -> Callable[[Converter], Converter]:
        def register(converter: Converter) -> Converter:
            self.update(dict.fromkeys(names.split(), converter))
            return converter

        return register

    def convert(self, call: Call) -> list[Value] | None:
        result = self[call.operator](call, *call.inputs) if call.operator in self else None
        if result is None:
            return None
        parts = result if isinstance(result, list | Symbol) else [result]
        return [call.network.value(part) for part in parts]
