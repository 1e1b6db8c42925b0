"""Winograd's transforms of a tile, with vectors across channels.

An axis is evaluated at 0, at infinity and at pairs of opposite points, which a search chose for the
least rounding. The divisors are all in the last transform, so that the one for weights is cheap.

Bytes take the points 1 and 2. Their transforms fit int16, and the divisors come out exactly.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from numpy.polynomial import polynomial

from nnvm_compat.kernels.language import (
    CACHE_LINE,
    Floats,
    Index,
    Number,
    Routine,
    View,
    constant,
    cpu,
    index,
    loop,
    maximum,
    minimum,
    multiply_add,
    select,
    when,
)
from nnvm_compat.kernels.routines.products import folded

CHANNELS = CACHE_LINE  # of an input strip

_WIDEST_RANGE = 512  # of magnitudes in a tile; the small results then keep four digits
_PAIRS = {6: (0.625, 1.5), 8: (0.5, 1.0, 2.0), 10: (0.375, 0.875, 1.25, 2.25)}  # by the points
_WHOLE_PAIRS = {4: (1,), 6: (1, 2)}

Transform = Callable[[Sequence[Number]], list[Number]]


def _plus(total: Number, value: Number, factor: float) -> Number:
    """The total with a multiple of the value added. Integers wrap round."""
    if abs(factor) == 1:
        return total.binary(*(("add", "fadd") if factor > 0 else ("sub", "fsub")), value)
    if value.element == "float":
        return multiply_add(value, factor, total)
    return _plus(total, _times(value, abs(factor)), math.copysign(1, factor))


def _times(value: Number, factor: float) -> Number:
    return value.binary("mul", "fmul", factor if value.element == "float" else round(factor))


def _weighted(values: Sequence[Number], factors: Sequence[float]) -> Number:
    """The weighted sum of the values. One whose factor is 1 comes first, and needs no product."""
    (first, factor), *rest = sorted(
        zip(values, factors, strict=True), key=lambda term: term[1] != 1
    )
    total = first if factor == 1 else _times(first, factor)
    for value, factor in rest:
        total = _plus(total, value, factor)
    return total


class TileAxis(NamedTuple):
    """The transforms along one axis of a tile. With one point and one tap, they do nothing."""

    points: int
    taps: int
    is_exact: bool = False  # for words that are pairs of integers

    @property
    def pairs(self) -> Sequence[float]:
        return (_WHOLE_PAIRS if self.is_exact else _PAIRS)[self.points]

    @property
    def scale(self) -> int:
        """How many times too large `of_products` leaves its results, to keep them whole."""
        return math.lcm(*map(round, self._divisors())) if self.is_exact else 1

    def _divisors(self) -> list[float]:
        return [
            2 * p**2 * math.prod(p**2 - other for other in self._squares(but=p)) for p in self.pairs
        ]

    @property
    def results(self) -> int:
        return self.points - self.taps + 1

    def _squares(self, but: float = 0) -> list[float]:
        return [point**2 for point in self.pairs if point != but]

    def of_inputs(self, d: Sequence[Number]) -> list[Number]:
        if self.points == 1:
            return list(d)
        ends = polynomial.polyfromroots(self._squares()).tolist()
        found = [_weighted(d[0::2], ends)]
        for point in self.pairs:
            factors = polynomial.polyfromroots(self._squares(but=point)).tolist()
            even = _weighted(d[2::2], factors)
            odd = _weighted(d[1:-1:2], factors)
            found += [_plus(even, odd, point), _plus(even, odd, -point)]
        return [*found, _weighted(d[1::2], ends)]

    def of_weights(self, g: Sequence[Number]) -> list[Number]:
        if self.points == 1:
            return list(g)
        found = [g[0]]
        for point in self.pairs:
            even, odd = (
                _weighted(half, [point ** (2 * n) for n in range(len(half))])
                for half in (g[0::2], g[1::2])
            )
            found += [_plus(even, odd, point), _plus(even, odd, -point)]
        return [*found, g[-1]]

    def of_products(self, m: Sequence[Number]) -> list[Number]:
        if self.points == 1:
            return list(m)
        pairs, divisors = self.pairs, self._divisors()
        parts = [(_plus(a, b, 1), _plus(a, b, -1)) for a, b in zip(m[1:-1:2], m[2::2], strict=True)]
        found = []
        for power in range(self.results):
            values = [part[power % 2] for part in parts]
            factors = [p**power / divisor for p, divisor in zip(pairs, divisors, strict=True)]
            if power == 0:
                values.append(m[0])
                factors.append(1 / math.prod(-square for square in self._squares()))
            if power == self.results - 1:
                values.append(m[-1])
                factors.append(1)
            found.append(_weighted(values, [factor * self.scale for factor in factors]))
        return found


def _both_ways(
    transforms: tuple[Transform, Transform],
    sizes: tuple[int, int],
    load: Callable[[int, int], Number],
    store: Callable[[int, int, Number], None],
) -> None:
    """Apply one transform down the columns of a tile, and then the other along its rows."""
    down, across = transforms
    columns = [down([load(row, column) for row in range(sizes[0])]) for column in range(sizes[1])]
    for row, values in enumerate(zip(*columns, strict=True)):
        for column, value in enumerate(across(values)):
            store(row, column, value)


def lost_bits(y: TileAxis, x: TileAxis) -> int:
    """How many of an int32's highest bits the scales shift out, so that a sum may not use them."""
    scale = y.scale * x.scale
    return (scale & -scale).bit_length() - 1


def _operand(place: Floats, axis: TileAxis) -> Number:
    words = place.load(cpu().lanes)
    return words.as_lanes_of("i16", 2 * words.lanes) if axis.is_exact else words


def _unscaled(value: Number, y: TileAxis, x: TileAxis) -> Number:
    """An exact result. The scales' odd part has an inverse, even if the sum has wrapped round."""
    bits = lost_bits(y, x)
    inverse = pow(y.scale * x.scale >> bits, -1, 2**32)
    return _times(value, (inverse ^ 2**31) - 2**31).binary("ashr", "", bits)


@Routine
def inputs(
    strip: Floats, pitch: Index, points: View, tiles: Index, *, y: TileAxis, x: TileAxis
) -> None:
    """Transform rows of pixels. `points` has a plane for each point, and a row for each tile."""
    lanes = cpu().lanes
    with loop(tiles) as tile, loop(CHANNELS // lanes) as part:
        corner = strip + (tile * (x.results * CHANNELS) + part * lanes)
        rows = [corner + row * pitch for row in range(y.points)]
        _both_ways(
            (y.of_inputs, x.of_inputs),
            (y.points, x.points),
            lambda row, column: _operand(rows[row] + column * CHANNELS, x),
            _Stepping(points.row(0, tile) + part * lanes, points.plane_step).store,
        )


@Routine
def weights(
    taps: View, points: View, channels: Index, vectors: Index, *, y: TileAxis, x: TileAxis
) -> None:
    """Transform weights. Each input channel has a plane of `taps`, and a row of `points`."""
    lanes = cpu().lanes
    with loop(channels) as channel, loop(vectors) as part:
        first = taps.row(channel, 0) + part * lanes
        _both_ways(
            (y.of_weights, x.of_weights),
            (y.taps, x.taps),
            lambda row, column: _operand(first + (row * x.taps + column) * taps.row_step, x),
            _Stepping(points.row(0, channel) + part * lanes, points.plane_step).store,
        )


@Routine
def results(
    points: View,
    strip: View,
    tiles: Index,
    vectors: Index,
    spoilt: Floats,
    *,
    y: TileAxis,
    x: TileAxis,
) -> None:
    """Transform products back to pixels. `spoilt` is set if any result is not finite."""
    lanes = cpu().lanes
    check = [constant(0, "float", lanes)]
    with loop(tiles, check) as tile, loop(vectors, check) as part:
        first = (points.row(0, tile) + part * lanes).holding("i32" if x.is_exact else "float")
        corner = strip.row(0, tile * x.results) + part * lanes

        def store(row: int, column: int, value: Number) -> None:
            place = corner + row * strip.plane_step + column * strip.row_step
            place.store(_unscaled(value, y, x) if x.is_exact else value)
            if not x.is_exact and row in (0, y.results - 1) and column in (0, x.results - 1):
                check[0] = multiply_add(value, 0, check[0])  # every point is in some corner

        _both_ways(
            (y.of_products, x.of_products),
            (y.points, x.points),
            lambda row, column: (first + (row * x.points + column) * points.plane_step).load(lanes),
            store,
        )
    with when(check[0].is_nan().any()):
        spoilt.store(constant(1))


def _patch(y: TileAxis, x: TileAxis) -> tuple[int, int]:
    """The height and width of the patches that tiles are judged by. Every tile starts one."""
    return min(2, y.points), 1 if x.results % 2 else 2


def patch_floats(y: TileAxis, x: TileAxis, tiles: int) -> int:
    """The room that `add_energies` needs for a run of tiles."""
    return y.points * (tiles * x.results + x.taps - 1) // math.prod(_patch(y, x)) * cpu().lanes


@Routine
def add_energies(
    strip: Floats,
    width: Index,
    energies: Floats,
    accumulates: Index,
    *,
    y: TileAxis,
    x: TileAxis,
) -> None:
    """Store, or add, the squares of each patch of a strip: a vector for each, column by column."""
    lanes = cpu().lanes
    rows, columns = _patch(y, x)
    down = y.points // rows
    with loop(index(width) // columns) as across:
        corner = strip + across * (columns * CHANNELS)
        places = [energies + (across * down + patch) * lanes for patch in range(down)]
        totals = [constant(0, "float", lanes) for _ in places]
        with when(index(accumulates) > 0, totals):
            totals[:] = [place.load(lanes) for place in places]
        for row in range(y.points):
            line = corner + width * (row * CHANNELS)
            for at in range(0, columns * CHANNELS, lanes):
                value = (line + at).load(lanes)
                totals[row // rows] = multiply_add(value, value, totals[row // rows])
        for place, total in zip(places, totals, strict=True):
            place.store(total)


@Routine
def judge(energies: Floats, tiles: Index, spoilt: Floats, *, y: TileAxis, x: TileAxis) -> None:
    """Set `spoilt` if one patch of a tile dwarfs another, whose results its rounding would drown.

    A patch of zeros does not count, since padding and ReLU make those in any image.
    """
    lanes = cpu().lanes
    rows, columns = _patch(y, x)
    down = y.points // rows
    with loop(index(tiles * x.results + (x.taps - 1)) // columns) as across:
        column = energies + across * (down * lanes)
        sums = [
            folded((column + patch * lanes).load(lanes), 1, Number.__add__) for patch in range(down)
        ]
        column.store(functools.reduce(maximum, sums))
        (column + 1).store(functools.reduce(minimum, (select(s > 0, s, math.inf) for s in sums)))
    with loop(tiles) as tile:
        first = energies + tile * (x.results // columns * down * lanes)
        own = [first + across * down * lanes for across in range(x.points // columns)]
        most = functools.reduce(maximum, (column.load() for column in own))
        least = functools.reduce(minimum, ((column + 1).load() for column in own))
        with when((most >= least * _WIDEST_RANGE**2) & (most > 0)):
            spoilt.store(constant(1))


class _Stepping:
    """A cursor that stores at one address after another, in one register and not thirty-six."""

    def __init__(self, start: Floats, step: Index) -> None:
        self._next = start
        self._step = step

    def store(self, _row: int, _column: int, value: Number) -> None:
        self._next.store(value)
        self._next += self._step
