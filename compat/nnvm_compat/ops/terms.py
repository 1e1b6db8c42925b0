"""Recorded Relay calls. `R.nn.relu(x)` stands for `relay.nn.relu(x)` and does not load TVM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnvm_compat.ir.shapes import Shape


class Term:
    """A Relay expression that has not been made yet."""

    def __getitem__(self, field: int) -> Term:
        return Field(self, field)


@dataclass(eq=False)
class Tensor(Term):
    """An input of the operator being lowered. An extent is 0 only during partial inference."""

    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    def scalar(self, value: float) -> Term:
        """A constant of this tensor's type."""
        return Scalar(value, self.dtype)


@dataclass(eq=False)
class Scalar(Term):
    value: float
    dtype: str


@dataclass(eq=False)
class Call(Term):
    function: str  # dotted, below `tvm.relay`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class Field(Term):
    """One result of a call that has several."""

    source: Term
    position: int


@dataclass(eq=False)
class Pullback(Term):
    """The gradients of `outputs`, weighted by `heads`: one field for each of `inputs`."""

    outputs: Sequence[Term]
    heads: Sequence[Tensor]
    inputs: Sequence[Tensor]


class _Recorder:
    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> _Recorder:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Recorder(f"{self._path}.{name}" if self._path else name)

    def __call__(self, *args: Any, **kwargs: Any) -> Term:
        return Call(self._path, args, kwargs)


R = _Recorder("")


def iota(count: int) -> Term:
    """0, 1, ..., count - 1, as int32."""
    return R.arange(*(Scalar(value, "int32") for value in (0, count, 1)), dtype="int32")


def relayout(data: Term, source: str, target: str) -> Term:
    return data if source == target else R.layout_transform(data, source, target)
