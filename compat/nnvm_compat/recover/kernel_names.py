"""Reads the operators out of a kernel's name, which lists them in depth-first post-order."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from nnvm_compat.errors import NNVMError
from nnvm_compat.formats.deploy_graph import KernelCall, KernelsError
from nnvm_compat.ir.graph import COPY, LONGEST_RELAY_NAME, VIEW
from nnvm_compat.recover import words
from nnvm_compat.recover.steps import Compiler
from nnvm_compat.recover.words import Word
from nnvm_compat.wording import listed

RELAY_PREFIX = "fused_"
_MOST_WORDS = 512
_PREFIX = re.compile(r"^fused?_|(?:^tvmgen_|(?<=_))\w*?fused_")
_SERIAL = re.compile(r"(_[0-9]+)+$")
_HASH = re.compile(r"_([0-9a-f]{8,20})_(_?[0-9]+)*")


class KernelName(NamedTuple):
    words: tuple[Word, ...]
    digest: str = ""  # Relay cuts a long name, and appends this hash of the whole
    fragment: str = ""  # what is left of the word that was cut

    @property
    def is_cut(self) -> bool:
        return bool(self.digest)

    def was_cut_in(self, spelling: str) -> bool:
        """Whether this may be the word that was cut, perhaps right after its end."""
        return f"{spelling.replace('.', '_')}_".startswith(self.fragment)


class UnknownWordError(NNVMError):
    """A kernel's name has an unknown word. `part` is the name from there on."""

    def __init__(self, part: str) -> None:
        super().__init__(f"{part!r:.100} in its name begins with no operator that can be recovered")
        self.part = part


def compiler_of(kernels: Sequence[KernelCall]) -> Compiler:
    if any(kernel.function.startswith("tvmgen_") for kernel in kernels):
        return Compiler.RELAY
    is_relay = any(kernel.function.startswith(RELAY_PREFIX) for kernel in kernels)
    return Compiler.EARLY_RELAY if is_relay else Compiler.NNVM


def split_words(text: str, is_relay: bool) -> tuple[tuple[Word, ...], str]:
    """The words that the text begins with, each followed by an underscore, and the rest."""
    table = words.table(is_relay)
    found: list[Word] = []
    start = 0
    while len(found) < _MOST_WORDS:
        match = next((key for key in table if text.startswith(f"{key}_", start)), None)
        if match is None:
            break
        found.append(table[match])
        start += len(match) + 1
    return tuple(found), text[start:]


@functools.lru_cache(maxsize=4096)
def parse(function: str) -> KernelName:
    if function in (VIEW, COPY):
        return KernelName((words.table(True)["reshape" if function == VIEW else "copy"],))
    errors = []
    for prefix in _PREFIX.finditer(function):  # a module's own name may hold the word
        try:
            return _parse_after(prefix)
        except UnknownWordError as error:
            errors.append(error)
    raise errors[-1] if errors else UnknownWordError(function)


def _parse_after(prefix: re.Match[str]) -> KernelName:
    function = prefix.string
    is_relay = prefix[0] != "fuse_"
    text = function[prefix.end() :]
    kept = LONGEST_RELAY_NAME - len(RELAY_PREFIX)
    if is_relay and (digest := _HASH.fullmatch(text[kept:])):
        return _cut_name(text[:kept], digest[1])
    found, rest = split_words(_SERIAL.sub("", text) + "_", is_relay)
    if rest or not found:
        raise UnknownWordError(rest.rstrip("_") or function)
    return KernelName(found)


def _cut_name(text: str, digest: str) -> KernelName:
    found, rest = split_words(text, True)
    table = words.table(True)
    # The last word that looks whole may be the start of a longer one.
    while found:
        longer = f"{found[-1].spelling.replace('.', '_')}_{rest}"
        if not any(key.startswith(longer) for key in table):
            break
        found = found[:-1]
        rest = longer
    if not any(key.startswith(rest) for key in table):
        raise UnknownWordError(rest)
    return KernelName(found, digest, rest)


def is_known(function: str) -> bool:
    try:
        parse(function)
    except UnknownWordError:
        return False
    return True


def refuse_unknown(kernels: Sequence[KernelCall]) -> None:
    """Raise one error for all the kernels whose names are not understood."""
    unknown: dict[str, list[KernelCall]] = {}
    for kernel in kernels:
        try:
            parse(kernel.function)
        except UnknownWordError as error:
            unknown.setdefault(_SERIAL.sub("", error.part), []).append(kernel)
    if unknown:
        refused = [kernel for alike in unknown.values() for kernel in alike]
        raise KernelsError(
            f"{len(refused)} of the {len(kernels)} kernels cannot be recovered, because these "
            "parts of their names begin with no operator that is known here:",
            [
                f"  {text!r:.100} in {listed(repr(kernel.name) for kernel in alike)}"
                for text, alike in unknown.items()
            ],
            refused,
        )
