"""The inner loops of a matrix product, and how much of it to keep in registers.

`depth` is the reduction length, and `k` an index along the reduction.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    CACHE_LINE,
    QUAD,
    Callee,
    Floats,
    Index,
    Number,
    Pointer,
    Routine,
    Table,
    Vectors,
    ceil_div,
    constant,
    constants,
    cpu,
    divide,
    in_quads,
    index,
    loop,
    minimum,
    select,
    shuffle,
    when,
)
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.epilogue import Finish, Fused, Operands
from nnvm_compat.kernels.routines.prefetch import Prefetcher

_FMAS_IN_FLIGHT = 8  # two units with a latency of four
_MOST_ROWS = 8  # each takes a register for its address
_MOST_VECTORS = 4
_OUTSIDE_TILE = 2  # registers: a factor, and a spare, without which LLVM may keep sums in memory
USUAL_ROWS = 6
PREFETCH_INTERVAL = 32  # steps of a reduction between two rounds of prefetching
_WORTH_MORE_CODE = 0.98

NO_TABLE = Table("null")


class LeftMatrix(NamedTuple):
    """The matrix whose elements are each broadcast to a vector."""

    start: Floats
    rows: Table  # where each starts
    offsets: Table = NO_TABLE  # where each element is in a row, unless they are side by side
    ahead: Index = 0  # from these rows to those that come next, which are prefetched


class RightMatrix(NamedTuple):
    """The matrix that is read in whole vectors."""

    start: Floats
    row_step: Index
    offsets: Table = NO_TABLE  # where each row starts, unless they are evenly spaced


def widest_fitting(height: int, vectors: Vectors) -> int:
    """The greatest width, in vectors, of a tile that fits the registers."""
    return (vectors.registers - _OUTSIDE_TILE) // (height + 1)


def widest(height: int, vectors: Vectors) -> int:
    """The width, in vectors, of the widest tile that `multiply` uses."""
    return min(_MOST_VECTORS, widest_fitting(height, vectors))


def prefetch_iterations(depth: int, columns: int, height: int) -> int:
    """How many times `multiply` advances its prefetcher."""
    return ceil_div(depth, PREFETCH_INTERVAL) * ceil_div(
        columns, widest(height, cpu()) * cpu().lanes
    )


def cycles(rows: int, columns: int, height: int, vectors: Vectors) -> float:
    """The estimated time of a product, for each step of its reduction."""
    total = 0.0
    for width, count in _widths(columns, height, vectors):
        loads = height / 4 + width  # vectors come from the second cache, and factors from the first
        total += count * (max(height * width, height + width, _FMAS_IN_FLIGHT) + loads) / 2
    return total * ceil_div(rows, height)


def best_height(rows: int, columns: int, vectors: Vectors) -> int:
    """The height of tile that makes a product fastest."""

    def cost(height: int) -> float:
        usual = height in (USUAL_ROWS, _MOST_ROWS)
        return cycles(rows, columns, height, vectors) * (_WORTH_MORE_CODE if usual else 1)

    return min(range(1, min(rows, _MOST_ROWS) + 1), key=cost)


def row_starts(rows: int, height: int, step: int) -> list[int]:
    """Offsets of a whole tile's rows, then of the last tile's, which repeats its final row."""
    return [
        min(row, last) * step for last in (height, (rows - 1) % height) for row in range(height)
    ]


@contextlib.contextmanager
def _reduction(
    count: Index,
    prefetcher: Prefetcher,
    totals: list[Number],
    next_rows: list[Floats],
    run: int = 1,
) -> Iterator[Number]:
    """A loop along a reduction, `run` elements a step, that prefetches the same of `next_rows`."""
    interval = max(PREFETCH_INTERVAL // run, 8)
    with loop(index(count + (interval - 1)) // interval, totals) as iteration:
        prefetcher.advance()
        first = iteration * interval
        for row in next_rows:
            for line in range(0, interval * run, CACHE_LINE):
                (row + first * run + line).prefetch(is_due=True)
        with loop(minimum(interval, count - first), totals) as step:
            yield first + step


class Sums(NamedTuple):
    """Where a tile's rows of sums lie in scratch."""

    start: Floats
    row_step: Index
    accumulates: Index  # whether they hold those of earlier blocks of the reduction


UNFINISHED = Finish(False, Pointer("null"), 0, 0, 0, 0, 0)


class _Columns(NamedTuple):
    first: Index
    tiles: Index
    last: Index  # where the last vector starts, which may overlap the one before


@Routine
def _multiply(
    left: LeftMatrix,
    right: RightMatrix,
    depth: Index,
    sums: Sums,
    finish: Finish,
    prefetcher: Prefetcher,
    columns: _Columns,
    *,
    width: int,
    height: int,
    gathers_left: bool = False,
    gathers_right: bool = False,
    arithmetic: Arithmetic = Arithmetic.FLOATS,
    fused: Fused | None = None,
) -> None:
    """Compute tiles of `height` rows and `width` vectors, side by side."""
    lanes = cpu().lanes
    rows = [left.start + left.rows[row] for row in range(height)]
    with loop(columns.tiles) as tile:
        column = columns.first + tile * (width * lanes)
        parts: list[Index] = [part * lanes for part in range(width)]
        if fused:
            parts[-1] = minimum(columns.last - column, parts[-1])
        totals = [constant(0, "float", lanes) for _ in range(height * width)]
        first = right.start + column
        if fused:
            with when(index(finish.ahead) > 0):
                _prefetch_results(finish, fused, column, height, width)
        with _reduction(
            depth, prefetcher, totals, [] if gathers_left else [x + left.ahead for x in rows]
        ) as k:
            line = first + (right.offsets[k] if gathers_right else k * right.row_step)
            values = [(line + part).load(lanes) for part in parts]
            at = left.offsets[k] if gathers_left else k
            for row, start in enumerate(rows):
                factor = (start + at).load().broadcast(lanes)
                for own, value in enumerate(values, row * width):
                    totals[own] = arithmetic.multiply_add(factor, value, totals[own])

        def places() -> list[Floats]:
            starts = (sums.start + (column + row * sums.row_step) for row in range(height))
            return [start + part * lanes for start in starts for part in range(width)]

        _accumulate(places, totals, sums.accumulates, arithmetic)
        with when(index(finish.is_due).equals(0)):
            for place, total in zip(places(), totals, strict=True):
                place.store(total)
        if fused:
            with when(index(finish.is_due) > 0):
                _finish(finish, fused, column, parts, totals)


def _prefetch_results(
    finish: Finish, fused: Fused, column: Number, height: int, width: int
) -> None:
    for tensor in Operands(finish.tensors, fused).large():
        with loop(height) as row:
            start = tensor + (finish.offset + finish.ahead + row * finish.row_step + column)
            for line in range(0, width * cpu().lanes, CACHE_LINE):
                (start + line).prefetch(is_due=True)


def _finish(
    finish: Finish, fused: Fused, column: Number, parts: list[Index], totals: list[Number]
) -> None:
    operands = Operands(finish.tensors, fused)
    for row in range(len(totals) // len(parts)):
        own = minimum(row, finish.last_row) if row else 0
        channel = finish.channel + (column if fused.channels_last else own)
        steady = operands.steady(channel, cpu().lanes)
        store = operands.row(finish.offset + own * finish.row_step + column, channel, steady)
        for part, total in zip(parts, totals[row * len(parts) :], strict=False):
            store(part, total)


class TileRow(NamedTuple):
    """The tiles across some columns, which are of two widths. Calling it multiplies."""

    wide: Callee
    wide_columns: _Columns
    narrow: Callee
    narrow_columns: _Columns

    def __call__(
        self,
        left: LeftMatrix,
        right: RightMatrix,
        depth: Index,
        sums: Sums,
        prefetcher: Prefetcher,
        finish: Finish = UNFINISHED,
    ) -> None:
        for tiles, columns in (self.wide, self.wide_columns), (self.narrow, self.narrow_columns):
            with when(index(columns.tiles) > 0):
                tiles(left, right, depth, sums, finish, prefetcher, columns)

    def where(self, condition: Number, other: "TileRow") -> "TileRow":
        """This row if the condition holds, and otherwise the other."""

        def chosen(own: _Columns, others: _Columns) -> _Columns:
            return _Columns(
                *(select(condition, index(a), b) for a, b in zip(own, others, strict=True))
            )

        return TileRow(
            self.wide.where(condition, other.wide),
            chosen(self.wide_columns, other.wide_columns),
            self.narrow.where(condition, other.narrow),
            chosen(self.narrow_columns, other.narrow_columns),
        )


def _widths(columns: int, height: int, vectors: Vectors) -> list[tuple[int, int]]:
    """The even split of some columns, as the wider and the narrower width with their counts."""
    whole = ceil_div(columns, vectors.lanes)
    tiles = ceil_div(whole, widest(height, vectors))
    width = ceil_div(whole, max(tiles, 1))
    narrow = tiles * width - whole
    return [(width, tiles - narrow), (width - 1, narrow)]


def tile_row(columns: int, height: int, **fixed: Hashable) -> TileRow:
    """The tiles for a product of so many columns, which are rounded up unless it is `fused`."""
    lanes = cpu().lanes
    (wide, count), _ = widths = _widths(columns, height, cpu())
    callees = [
        _multiply.variant_if(tiles > 0, width=width, height=height, **fixed)
        for width, tiles in widths
    ]
    return TileRow(
        callees[0],
        _Columns(0, count, columns - lanes),
        callees[1],
        _Columns(count * wide * lanes, widths[1][1], columns - lanes),
    )


@Routine
def dot(
    left: LeftMatrix,
    column: Floats,
    depth: Index,
    sums: Floats,
    sums_step: Index,
    accumulates: Index,
    *,
    height: int,
    arithmetic: Arithmetic,
) -> None:
    """Multiply `height` rows of `left` by one column that is at least a vector long."""
    lanes = cpu().lanes
    rows = [left.start + left.rows[row] for row in range(height)]
    totals = [constant(0, "float", lanes) for _ in rows]

    def accumulate(at: Index) -> None:
        values = (column + at).load(lanes)
        totals[:] = [
            arithmetic.multiply_add((start + at).load(lanes), values, total)
            for start, total in zip(rows, totals, strict=True)
        ]

    whole, rest = divide(depth, lanes)
    with loop(whole, totals) as step:
        accumulate(step * lanes)
    with _overlapping(rest, lanes, totals):
        accumulate(depth - lanes)
    results = [folded(vector, 1, arithmetic.add) for vector in totals]
    places = [sums + row * sums_step for row in range(height)]
    _store_sums(places, results, accumulates, arithmetic)


@Routine
def multiply_by_runs(
    left: LeftMatrix,
    panel: Floats,
    depth: Index,
    sums: Floats,
    sums_step: Index,
    accumulates: Index,
    prefetcher: Prefetcher,
    *,
    height: int,
    width: int,
    run: int,
    sweeps: bool,
    arithmetic: Arithmetic,
) -> None:
    """Multiply operands that are both contiguous along the reduction, transposing neither.

    A vector of `panel` holds a run of elements from each of several rows: four of each, or all from
    one. Where `depth` is no multiple of `run`, the last run ends with it. Each of those rows has a
    row of `sums`, in which the `height` rows of `left` are the columns.

    If it `sweeps`, the next rows lie in one piece, of which each step prefetches its share.
    """
    lanes = cpu().lanes
    rows = [left.start + left.rows[row] for row in range(height)]
    totals = [constant(0, "float", lanes) for _ in range(width * height)]

    def accumulate(step: Number, at: Index) -> None:
        line = panel + step * (width * lanes)
        values = [(line + part * lanes).load(lanes) for part in range(width)]
        for row, start in enumerate(rows):
            loaded = (start + at).load(run)
            factors = shuffle(loaded, loaded, [lane % run for lane in range(lanes)])
            for own, value in zip(range(row, len(totals), height), values, strict=True):
                totals[own] = arithmetic.multiply_add(factors, value, totals[own])

    whole, rest = divide(depth, run)
    if sweeps:
        following = left.start + left.ahead
        with loop(whole, totals) as step:
            for line in range(0, height * run, CACHE_LINE):
                (following + (step * (height * run) + line)).prefetch(is_due=True)
            accumulate(step, step * run)
    else:
        # One row of data leaves only weights to wait for, which the CPU then prefetches best.
        next_rows = [x + left.ahead for x in rows] if run == QUAD else []
        with _reduction(whole, prefetcher, totals, next_rows, run) as step:
            accumulate(step, step * run)
    with _overlapping(rest, run, totals):
        accumulate(whole, depth - run)
    places = []
    results = []
    # The last four overlap those before, so every sum is loaded before any is stored.
    columns = [min(column, height - QUAD) for column in range(0, height, QUAD)]
    for part, column in itertools.product(range(width), columns):
        first = part * height + column
        quads = _quad_sums(
            [
                x if run == QUAD else folded(x, QUAD, arithmetic.add)
                for x in totals[first : first + QUAD]
            ],
            arithmetic,
        )
        for row in range(lanes // run):
            places.append(sums + (part * lanes // run + row) * sums_step + column)
            results.append(shuffle(quads, quads, range(row * QUAD, (row + 1) * QUAD)))
    _store_sums(places, results, accumulates, arithmetic)


def _accumulate(
    places: Callable[[], list[Floats]],
    sums: list[Number],
    accumulates: Index,
    arithmetic: Arithmetic,
) -> None:
    """Add the sums of earlier blocks. Each block starts from 0, so a long sum drifts little."""
    with when(index(accumulates) > 0, sums):
        pairs = zip(places(), sums, strict=True)
        sums[:] = [arithmetic.add(place.load(x.lanes), x) for place, x in pairs]


def _store_sums(
    places: list[Floats], sums: list[Number], accumulates: Index, arithmetic: Arithmetic
) -> None:
    _accumulate(lambda: places, sums, accumulates, arithmetic)
    for place, total in zip(places, sums, strict=True):
        place.store(total)


@contextlib.contextmanager
def _overlapping(new: Number, run: int, totals: list[Number]) -> Iterator[None]:
    """A block that accumulates a run of products, of which only the last `new` count."""
    with when(new > 0, totals):
        before = list(totals)
        yield
        lanes = totals[0].lanes
        following = constants([run - 1 - lane % run for lane in range(lanes)], "i32")
        is_new = following < new.cast("trunc", "i32").broadcast(lanes)
        totals[:] = [select(is_new, now, then) for now, then in zip(totals, before, strict=True)]


def folded(vector: Number, lanes: int, join: Callable[[Number, Number], Number]) -> Number:
    """A vector's halves joined, again and again until it has so many lanes."""
    while vector.lanes > lanes:
        half = vector.lanes // 2
        vector = join(*(shuffle(vector, vector, range(at, at + half)) for at in (0, half)))
    return vector


def _quad_sums(vectors: list[Number], arithmetic: Arithmetic) -> Number:
    """A vector that has, in each four lanes, the sums of those lanes of the four vectors."""
    a, b, c, d = vectors
    upper, lower = (
        arithmetic.add(in_quads(x, y, (0, 4, 1, 5)), in_quads(x, y, (2, 6, 3, 7)))
        for x, y in ((a, b), (c, d))
    )
    return arithmetic.add(*(in_quads(upper, lower, x) for x in ((0, 1, 4, 5), (2, 3, 6, 7))))
