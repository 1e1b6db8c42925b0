"""Target strings in their old spelling."""

import re

# TVM 0.19 has no such target option, so the request travels among the target's keys.
SYSTEM_LIB_KEY = "system-lib"

_SYSTEM_LIB = re.compile(r"\s--?system-lib(=(\S+))?(?=\s|$)")
_TRIPLE = re.compile(r"(?<=\s)--?target[= ]\s*")


def modernise(text: str) -> tuple[str, bool]:
    """The string as TVM 0.19 reads it, and whether it asked for a system library."""
    flag = _SYSTEM_LIB.search(text)
    wanted = flag is not None and (flag[2] or "1").lower() not in ("0", "false")
    return _TRIPLE.sub("-mtriple=", _SYSTEM_LIB.sub("", text)), wanted


def with_vendor(triple: str) -> str:
    """A 32-bit Arm triple in full.

    Without its vendor, LLVM misses the ABI in it. It then looks in the wrong register for what
    libgcc makes of a 64-bit integer, or gives it a float there.
    """
    return re.sub(r"^(\w+)-((?:linux|none)-\w+)$", r"\1-unknown-\2", triple)
