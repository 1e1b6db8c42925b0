"""Reads the operators out of a kernel's name, which is all that a deploy graph keeps of them."""

import functools
import re
from typing import NamedTuple

from nnvm_compat.diff import vocabulary
from nnvm_compat.ops import OPERATORS

_PREFIX = re.compile(r"(^|_)fused?_")
_HASH = re.compile(r"_[0-9a-f]{12,20}_*(_\d+)?$")  # Relay cuts a name at 80 characters
_SERIAL = re.compile(r"(_+\d+)+$")
_NAMESPACES = ("nn", "image", "vision", "dyn", "contrib")
# Relay's operators of several words that NNVM lacks. A word that is left over is an operator too.
_RELAY_ONLY = """
    adv_index bitwise_and bitwise_not bitwise_or bitwise_xor broadcast_to_like cast_like
    collapse_sum_like collapse_sum_to device_copy fixed_point_multiply floor_divide floor_mod
    fixed_point_multiply_per_axis greater_equal less_equal not_equal left_shift right_shift
    affine_grid crop_and_resize grid_sample invert_permutation layout_transform logical_xor
    matrix_set_diag ndarray_size avg_pool1d avg_pool3d max_pool1d max_pool3d avg_pool2d_grad
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d adaptive_max_pool3d batch_matmul batch_to_space_nd space_to_batch_nd
    bias_add bitserial_conv2d bitserial_dense conv1d_transpose conv3d_transpose cross_entropy
    conv2d_backward_weight cross_entropy_with_logits deformable_conv2d depth_to_space one_hot
    space_to_depth fifo_buffer group_norm instance_norm layer_norm mirror_pad nll_loss shape_of
    sparse_add sparse_conv2d sparse_dense sparse_transpose sparse_reshape sparse_to_dense
    sparse_fill_empty_rows reverse_sequence scatter_add scatter_elements scatter_nd sequence_mask
    sliding_window strided_set trunc_divide trunc_mod unravel_index get_valid_counts roi_align
    roi_pool all_class_non_max_suppression regular_non_max_suppression
"""


class Token(NamedTuple):
    op: str
    scalar: bool = False  # NNVM says where the other operand is a number; Relay does not


class KernelName(NamedTuple):
    tokens: tuple[Token, ...]  # in an order in which they can run
    cut_short: bool = False


def _words(text: str) -> tuple[str, ...]:
    return tuple(word for word in text.split("_") if word and word not in _NAMESPACES)


@functools.cache
def _phrases(relay: bool) -> dict[tuple[str, ...], Token]:
    spellings = [*_RELAY_ONLY.split(), *vocabulary.compiled_forms()]
    table = {_words(name): Token(vocabulary.from_relay(name)) for name in spellings}
    for name in OPERATORS:
        token = Token(vocabulary.from_nnvm(name), name.endswith("_scalar__"))
        # Relay's `max` and then `mask` or `sum` must not be read as one of NNVM's longer names.
        if not (relay and name.startswith(("elemwise_", "__")) and name != "__layout_transform__"):
            table[_words(name)] = token
    return table


def is_relay(func_name: str) -> bool:
    return "fused_" in func_name or func_name.startswith("tvmgen_")


@functools.lru_cache(maxsize=4096)
def parse(func_name: str) -> KernelName:
    if func_name in ("__nop", "__copy"):
        return KernelName((Token("reshape" if func_name == "__nop" else "copy"),))
    prefix = _PREFIX.search(func_name)
    if not prefix:  # an external compiler's function
        return KernelName((Token(_SERIAL.sub("", func_name)),))
    text, cuts = _HASH.subn("", func_name[prefix.end() :])
    words, table = _words(_SERIAL.sub("", text)), _phrases(is_relay(func_name))
    longest, start, found = max(map(len, table)), 0, []
    while start < len(words):
        rest = words[start : start + longest]
        size = next((n for n in range(len(rest), 1, -1) if rest[:n] in table), 1)
        token = table.get(rest[:size]) or Token(vocabulary.from_relay(rest[0]))
        if cuts and start + len(rest) == len(words) and _is_unfinished(rest, token, table):
            break
        found.append(token)
        start += size
    return KernelName(tuple(found), bool(cuts))


def _is_unfinished(
    rest: tuple[str, ...], token: Token, table: dict[tuple[str, ...], Token]
) -> bool:
    """Whether the end of a name that was cut may be the start of a longer operator."""
    if vocabulary.as_compiled(token.op) in vocabulary.ANCHORS:
        return False
    text = "_".join(rest)
    return len(rest) == 1 or any("_".join(phrase).startswith(text) for phrase in table)
