"""One MXNet node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from nnvm_compat.errors import NNVMError
from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.ir import attr_text
from nnvm_compat.symbols.symbol import Symbol

T = TypeVar("T")
_REQUIRED: Any = object()


class Call:
    """Readers take MXNet's default, since a file holds only the attributes that were given."""

    def __init__(self, name: str, attrs: Mapping[str, str], takes_matrix: bool) -> None:
        self.name = name
        self.takes_matrix = takes_matrix  # its first input is known to have two axes
        self._attrs = {
            key: text for key, text in attrs.items() if text.strip() not in ("None", "()", "[]")
        }

    def __contains__(self, key: str) -> bool:
        return key in self._attrs

    def _read(self, key: str, parse: Callable[[str], T], default: T) -> T:
        if key not in self._attrs:
            if default is _REQUIRED:
                raise NNVMError(f"expected the attribute {key!r}")
            return default
        try:
            return parse(self._attrs[key])
        except ValueError:
            raise NNVMError(f"attribute {key!r} cannot be {self._attrs[key]!r}") from None

    def text(self, key: str, default: str = _REQUIRED) -> str:
        return self._read(key, str.strip, default)

    def flag(self, key: str, default: bool = False) -> bool:
        return self._read(key, attr_text.parse_bool, default)

    def integer(self, key: str, default: int = _REQUIRED) -> int:
        return self._read(key, attr_text.parse_int, default)

    def number(self, key: str, default: float = _REQUIRED) -> float:
        return self._read(key, attr_text.parse_float, default)

    def integers(self, key: str, default: tuple[int, ...] = _REQUIRED) -> tuple[int, ...]:
        return self._read(key, attr_text.parse_ints, default)

    def numbers(self, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
        return self._read(key, attr_text.parse_floats, default)

    def bounds(self, key: str) -> tuple[int | None, ...]:
        return self._read(key, attr_text.parse_optional_ints, ())

    def choice(self, key: str, known: tuple[str, ...], default: str = _REQUIRED) -> str:
        chosen = self.text(key, default)
        if chosen not in known:
            raise UnsupportedError(f"{key}={chosen}")
        return chosen

    def refuse(self, *flags: str) -> None:
        for key in flags:
            if self.flag(key):
                raise UnsupportedError(f"{key}=True")


Converter = Callable[..., Symbol]  # from a Call and a Symbol for each input
CONVERTERS: dict[str, Converter] = {}
LOSSES: set[str] = set()  # whose inputs after the first are labels, which only training reads


def converts(names: str, loss: bool = False) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names.split(), converter))
        LOSSES.update(names.split() if loss else ())
        return converter

    return register
