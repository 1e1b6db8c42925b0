"""How much of a matrix product to keep in registers, by rule from the CPU and the shape."""

from typing import Any, NamedTuple

import tvm

_FMAS_IN_FLIGHT = 8  # two units with a latency of four
_WIDEST = 8  # more streams than this outrun the CPU's prefetching


class Vectors(NamedTuple):
    lanes: int  # of float32
    registers: int


class Tile(NamedTuple):
    rows: int
    vectors: int


def vectors_of(target: Any) -> Vectors:
    def has(feature: str) -> bool:
        return bool(tvm.target.codegen.target_has_features(feature, target))

    triple = str(target.attrs.get("mtriple") or tvm.target.codegen.llvm_get_system_triple())
    if triple.startswith(("aarch64", "arm64")):
        return Vectors(4, 32)
    if not triple.startswith("x86_64"):
        return Vectors(4, 16)
    if has("avx512f"):
        return Vectors(16, 32)
    # Without fused multiply-add, a product needs a register of its own.
    return Vectors(8 if has("avx") else 4, 16 if has("fma") else 15)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def choose(rows: int, columns: int, cpu: Vectors) -> Tile:
    """The tile that covers a rows by columns result in the fewest estimated cycles."""
    across = ceil_div(columns, cpu.lanes)

    def cost(tile: Tile) -> tuple[float, int]:
        products = tile.rows * tile.vectors
        loads = tile.rows + 2 * tile.vectors  # an unaligned vector is two loads
        # The last two terms were fitted to timings: loads are never quite hidden.
        step = max(products, loads, _FMAS_IN_FLIGHT) + 0.3 * tile.rows + 0.5 * tile.vectors
        return ceil_div(rows, tile.rows) * ceil_div(across, tile.vectors) * step, products

    fitting = (
        Tile(height, width)
        for height in range(1, min(rows, _WIDEST) + 1)
        for width in range(1, min(across, _WIDEST) + 1)
        if (height + 1) * width < cpu.registers
    )
    return min(fitting, key=cost)
