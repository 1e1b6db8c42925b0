"""Writes LLVM IR as text. Arithmetic on a `Number` adds an instruction to the current function.

The IR is written as it should run, in SSA form, so it needs none of LLVM's optimising passes. That
is why kernels are not TIR: building and optimising it takes ten times as long.
"""

from __future__ import annotations

import contextlib
import contextvars
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

INDEX = "i64"
QUAD = 4  # lanes, within which shuffles are cheap on any CPU
CPUID = 'call {i32, i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"'

_ZEROS = "zeroinitializer"
_FLOAT_SUFFIXES = {"float": "f32", "double": "f64"}  # in the names of LLVM's functions


@dataclass
class Body:
    """The instructions of the function that is being written."""

    declarations: dict[str, str]  # the module's, by name
    opening: list[str] = field(default_factory=lambda: ["entry:"])  # it takes room on the stack
    lines: list[str] = field(default_factory=list)
    block: str = "entry"
    names: int = 0

    def fresh(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block


current: contextvars.ContextVar[Body] = contextvars.ContextVar("body")


def emit(instruction: str) -> None:
    """Add an instruction to the current function."""
    current.get().lines.append(instruction)


def result_of(instruction: str) -> str:
    """Add an instruction, and return the name of its result."""
    name = f"%{current.get().fresh()}"
    emit(f"{name} = {instruction}")
    return name


def leave(value: str) -> None:
    """Return from the function. What is written next is never reached."""
    emit(f"ret {value}")
    current.get().start(current.get().fresh())


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclass(frozen=True, eq=False)
class Number:
    """An integer, a float or a truth value, or a vector of them."""

    text: str
    element: str = INDEX
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_of(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("this is not known until the kernel runs")

    def like(self, value: Number | float) -> Number:
        """The value as a number of this one's type."""
        return value if isinstance(value, Number) else constant(value, self.element, self.lanes)

    def binary(self, on_integers: str, on_floats: str, other: Number | float) -> Number:
        """The result of the instruction that suits this number's type."""
        operation = on_floats if self.element in _FLOAT_SUFFIXES else on_integers
        text = result_of(f"{operation} {self}, {self.like(other).text}")
        return Number(text, "i1" if "cmp" in operation else self.element, self.lanes)

    def __add__(self, other: Number | float) -> Number:
        return self.binary("add nsw", "fadd", other)

    def __sub__(self, other: Number | float) -> Number:
        return self.binary("sub nsw", "fsub", other)

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __mul__(self, other: Number | float) -> Number:
        return self.binary("mul nsw", "fmul", other)

    def __truediv__(self, other: Number | float) -> Number:
        return self.binary("", "fdiv", other)

    def __floordiv__(self, other: Index) -> Number:
        """The quotient of two integers that are not negative."""
        return self.binary("udiv", "", other)

    def __rfloordiv__(self, other: int) -> Number:
        return self.like(other) // self

    def __lt__(self, other: Number | float) -> Number:
        return self.binary("icmp slt", "fcmp olt", other)

    def __gt__(self, other: Number | float) -> Number:
        return self.binary("icmp sgt", "fcmp ogt", other)

    def __le__(self, other: Number | float) -> Number:
        return self.binary("icmp sle", "fcmp ole", other)

    def __ge__(self, other: Number | float) -> Number:
        return self.binary("icmp sge", "fcmp oge", other)

    def equals(self, other: Number | float) -> Number:
        return self.binary("icmp eq", "fcmp oeq", other)

    def differs(self, other: Number | float) -> Number:
        return self.binary("icmp ne", "fcmp une", other)

    def is_nan(self) -> Number:
        return self.binary("", "fcmp uno", self)

    def any(self) -> Number:
        """Whether this truth value holds in any lane."""
        return self.as_lanes_of(f"i{self.lanes}", 1).differs(0)

    def __or__(self, other: Number) -> Number:
        return self.binary("or", "", other)

    def __and__(self, other: Number) -> Number:
        return self.binary("and", "", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def cast(self, how: str, element: str) -> Number:
        text = result_of(f"{how} {self} to {vector_of(element, self.lanes)}")
        return Number(text, element, self.lanes)

    def as_lanes_of(self, element: str, lanes: int) -> Number:
        """The same bits."""
        return Number(result_of(f"bitcast {self} to {vector_of(element, lanes)}"), element, lanes)

    def broadcast(self, lanes: int) -> Number:
        """This scalar in every lane."""
        if lanes == 1:
            return self
        one = result_of(f"insertelement {vector_of(self.element, lanes)} poison, {self}, i32 0")
        vector = Number(one, self.element, lanes)
        return shuffle(vector, vector, [0] * lanes)


Index = int | Number


def constant(value: float, element: str = "float", lanes: int = 1) -> Number:
    text = str(value)
    if element == "float":
        (value,) = struct.unpack("f", struct.pack("f", value))
    if element in _FLOAT_SUFFIXES:  # written as the bits of the double that equals it
        text = f"0x{struct.pack('>d', value).hex()}"
    if lanes > 1:
        is_zero = not text.strip("0x")
        text = _ZEROS if is_zero else f"<{', '.join([f'{element} {text}'] * lanes)}>"
    return Number(text, element, lanes)


def constants(values: Sequence[float], element: str = "float") -> Number:
    """A vector of these values."""
    lanes = [constant(value, element) for value in values]
    return Number(f"<{', '.join(map(str, lanes))}>", element, len(lanes)) if lanes[1:] else lanes[0]


def index(value: Index) -> Number:
    return value if isinstance(value, Number) else constant(value, INDEX)


def select(condition: Number, chosen: Number, other: Number | float) -> Number:
    text = result_of(f"select {condition}, {chosen}, {chosen.like(other)}")
    return Number(text, chosen.element, chosen.lanes)


def minimum(a: Index, b: Number | float) -> Number:
    """The smaller value, or `b` where either is NaN, as in TVM."""
    return select(index(a) < b, index(a), b)


def maximum(a: Index, b: Number | float) -> Number:
    return select(index(a) > b, index(a), b)


def nan_or(first: Number, otherwise: Number) -> Number:
    """The first value where it is NaN, and elsewhere the other."""
    return select(first.is_nan(), first, otherwise)


def divide(value: Index, by: Index) -> tuple[Number, Number]:
    quotient = index(value) // by
    return quotient, value - quotient * by


def shuffle(a: Number, b: Number, lanes: Sequence[int]) -> Number:
    """A vector of the given lanes, with those of `b` numbered after those of `a`."""
    if len(lanes) == 1:
        return Number(result_of(f"extractelement {a}, i32 {lanes[0]}"), a.element)
    mask = f"<{', '.join(f'i32 {lane}' for lane in lanes)}>" if any(lanes) else _ZEROS
    text = result_of(f"shufflevector {a}, {b}, <{len(lanes)} x i32> {mask}")
    return Number(text, a.element, len(lanes))


def in_quads(a: Number, b: Number, order: Sequence[int]) -> Number:
    """The same shuffle in each group of four lanes, where 4 to 7 stand for those of `b`."""
    starts = range(0, a.lanes, QUAD)
    return shuffle(
        a, b, [n + lane % QUAD + lane // QUAD * a.lanes for n in starts for lane in order]
    )


def lanes_within(first: Index, extent: Index, lanes: int) -> Number:
    """For each lane, whether `first` plus its number is at least 0 and less than `extent`."""
    numbers = constants(range(lanes), "i32")
    start, end = (index(x).cast("trunc", "i32").broadcast(lanes) for x in (first, extent))
    return (start + numbers).binary("icmp ult", "", end)


def declared(name: str, result: str, parameters: Sequence[str]) -> str:
    """The name of an external function, which this declares in the module."""
    current.get().declarations[name] = f"declare {result} @{name}({', '.join(parameters)})"
    return f"@{name}"


def intrinsic(name: str, *operands: Number) -> Number:
    """The result of one of LLVM's functions on floats, lane by lane."""
    first = operands[0]
    element = _FLOAT_SUFFIXES[first.element]
    suffix = element if first.lanes == 1 else f"v{first.lanes}{element}"
    function = declared(f"llvm.{name}.{suffix}", first.type, [x.type for x in operands])
    text = result_of(f"call {first.type} {function}({', '.join(map(str, operands))})")
    return Number(text, first.element, first.lanes)


def multiply_add(a: Number, b: Number | float, c: Number | float) -> Number:
    return intrinsic("fmuladd", a, a.like(b), a.like(c))


def _merged(a: Number, from_a: str, b: Number, from_b: str) -> str:
    return f"phi {a.type} [{a.text}, %{from_a}], [{b.text}, %{from_b}]"


@contextlib.contextmanager
def when(condition: Number, changed: list[Number] | None = None) -> Iterator[None]:
    """A block that runs only if the condition holds.

    It may replace the items of `changed`. Nothing else that it computes outlives it.
    """
    body = current.get()
    values = [] if changed is None else changed
    before = list(values)
    skipping = body.block
    inside = body.fresh()
    after = body.fresh()
    emit(f"br {condition}, label %{inside}, label %{after}")
    body.start(inside)
    yield
    emit(f"br label %{after}")
    last = body.block
    body.start(after)
    values[:] = [
        Number(result_of(_merged(old, skipping, new, last)), old.element, old.lanes)
        for old, new in zip(before, values, strict=True)
    ]


@contextlib.contextmanager
def loop(count: Index, carried: list[Number] | None = None) -> Iterator[Number]:
    """A block that runs `count` times, with a counter from 0.

    Each iteration may replace the items of `carried`, for the next one and for what follows the
    loop.
    """
    body = current.get()
    values = [] if carried is None else carried
    with when(index(count) > 0, values):
        entry = body.block
        header = body.fresh()
        after = body.fresh()
        firsts = [index(0), *values]
        counter, *values[:] = (Number(f"%{body.fresh()}", x.element, x.lanes) for x in firsts)
        merges = [counter, *values]
        emit(f"br label %{header}")
        body.start(header)
        top = len(body.lines)
        yield counter
        following = counter + 1
        emit(f"br {following.differs(count)}, label %{header}, label %{after}")
        body.lines[top:top] = [
            f"{merge.text} = {_merged(first, entry, then, body.block)}"
            for merge, first, then in zip(merges, firsts, [following, *values], strict=True)
        ]
        body.start(after)
