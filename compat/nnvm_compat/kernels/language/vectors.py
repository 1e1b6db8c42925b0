"""A CPU's vector registers, which decide the shapes of the kernels' tiles."""

from typing import Any, NamedTuple

from nnvm_compat.toolchain import tvm


class Vectors(NamedTuple):
    """The width and number of a CPU's vector registers."""

    lanes: int  # of float32
    registers: int

    @property
    def need_prefetch(self) -> bool:
        """Whether prefetching may pay. With narrower vectors, the CPU's own prefetchers keep up."""
        return self.lanes >= 16

    @property
    def have_large_cache(self) -> bool:
        """Whether a core has a second cache of about 1 MiB, as those with AVX-512 do."""
        return self.lanes >= 16

    @property
    def are_avx(self) -> bool:
        """Whether these are AVX's or wider. Those have masks, and their CPUs have been measured."""
        return self.lanes >= 8

    @property
    def have_atomics(self) -> bool:
        """Whether the CPU surely has atomic instructions. Narrow vectors stand for any CPU."""
        return self.are_avx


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
    return Vectors(8 if has("avx") else 4, 16)
