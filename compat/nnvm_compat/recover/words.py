"""The one table from the words in kernels' names to the rules that read them."""

import functools
from functools import partial
from typing import NamedTuple

from nnvm_compat.ir.graph import POINTWISE
from nnvm_compat.ops import OPERATORS, Trait, vocabulary
from nnvm_compat.ops.binary import Broadcast, Elemwise
from nnvm_compat.ops.image import NEAREST
from nnvm_compat.ops.scalar import WithScalar
from nnvm_compat.recover.rules import (
    detection,
    elementwise,
    indexing,
    layers,
    quantised,
    reductions,
    resampling,
    shaping,
    volumes,
)
from nnvm_compat.recover.steps import ShapeEffect, StepRule

VARIADIC = (-1,)


class Word(NamedTuple):
    """An operator in a kernel's name, or several that are read as one."""

    name: str  # what its nodes are named after
    rule: StepRule
    arities: tuple[int, ...] = (1,)  # the numbers of operands that it may take
    effect: ShapeEffect = ShapeEffect.OTHER
    reorders: bool = False  # its rule tries the operands' orders itself
    spelling: str = ""  # as the compiler has it, such as nn.relu


# By spelling. A key may hold several, with spaces between them.
_Words = dict[str, Word]


def _each(name: str, rule: StepRule, *arities: int, reorders: bool = False) -> Word:
    return Word(name, rule, arities or (1,), ShapeEffect.ELEMENTWISE, reorders)


def _layer(name: str, rule: StepRule, *arities: int) -> Word:
    return Word(name, rule, arities or (1,), ShapeEffect.LAYER)


_LAYOUT_TRANSFORM = Word("layout_transform", shaping.layout_transform, effect=ShapeEffect.LAYOUT)
# Operators that both compilers have, as Relay spells them. NNVM's spellings lack the namespace.
_COMMON: _Words = {
    "nn.max_pool2d": _layer("max_pool2d", partial(layers.pool, "max_pool2d")),
    "nn.avg_pool2d": _layer("avg_pool2d", partial(layers.pool, "avg_pool2d")),
    **{
        f"nn.{name}": _layer(name, partial(layers.global_pool, name))
        for name in ("global_max_pool2d", "global_avg_pool2d")
    },
    "nn.softmax": _layer("softmax", partial(layers.softmax, "softmax")),
    "nn.log_softmax": _layer("log_softmax", partial(layers.softmax, "log_softmax")),
    "nn.leaky_relu": _each("leaky_relu", elementwise.leaky_relu),
    "nn.prelu": _each("prelu", elementwise.prelu, 2),
    "clip": _each("clip", elementwise.clip),
    "cast": _each("cast", elementwise.cast),
    "copy": _each("copy", elementwise.identity),
    "full_like": _each("full_like", elementwise.full_like),
    "nn.lrn": _layer("lrn", layers.lrn),
    "nn.l2_normalize": _layer("l2_normalize", layers.l2_normalize),
    "nn.matmul": _layer("matmul", layers.matmul, 2),
    "nn.contrib_conv2d_winograd_weight_transform": _layer(
        "winograd_transform", layers.winograd_transform
    ),
    "reshape": Word("reshape", shaping.reshape),
    "reshape_like": Word("reshape", shaping.reshape_like, (2,)),
    "expand_dims": Word("expand_dims", shaping.expand_dims),
    "squeeze": Word("squeeze", shaping.squeeze),
    "transpose": Word("transpose", shaping.transpose, effect=ShapeEffect.TRANSPOSE),
    "layout_transform": _LAYOUT_TRANSFORM,
    "vision.yolo_reorg": Word("yolo_reorg", shaping.yolo_reorg),
    "vision.multibox_prior": Word("multibox_prior", detection.only_measured),
    "vision.multibox_transform_loc": _layer("multibox_transform_loc", detection.decoding, 3),
    "vision.non_max_suppression vision.nms": _layer(
        "non_max_suppression", detection.suppression, 2, 3, 4, 5
    ),
    "vision.get_valid_counts": _layer("get_valid_counts", detection.valid_counts, 1, 2),
    "concatenate": Word("concatenate", indexing.concatenate, VARIADIC, ShapeEffect.JOIN, True),
    "split": Word("split", indexing.split),
    "strided_slice": Word("strided_slice", indexing.strided_slice),
    "slice_like": Word("slice_like", indexing.slice_like, (2,), ShapeEffect.ELEMENTWISE),
    "gather_nd": Word("gather_nd", indexing.gather_nd, (2,)),
    "broadcast_to": Word("broadcast_to", indexing.broadcast_to),
    "nn.upsampling": Word("upsampling", partial(resampling.resize, NEAREST)),
    "image.resize": Word("resize", partial(resampling.resize, "BILINEAR")),
}
# Layers that may have a bias: in NNVM as a third operand, and in Relay as the next operator.
_WEIGHTED: _Words = {
    "nn.conv2d nn.contrib_conv2d_NCHWc nn.contrib_depthwise_conv2d_NCHWc "
    "nn.contrib_conv2d_NCHWc_int8": _layer("conv2d", layers.convolution, 2),
    "nn.contrib_conv2d_winograd_without_weight_transform": _layer(
        "conv2d", layers.winograd_convolution, 2
    ),
    "nn.contrib_conv2d_gemm_without_weight_transform": _layer("conv2d", layers.gemm_convolution, 2),
    POINTWISE: _layer("conv2d", layers.pointwise, 2),
    "nn.conv2d_transpose": _layer("conv2d_transpose", layers.transposed_convolution, 2),
    "nn.conv1d": _layer("conv1d", layers.convolution_1d, 2),
    "nn.dense nn.contrib_dense_pack": _layer("dense", layers.dense, 2),
}
_ONLY_RELAY: _Words = {
    "fast_exp": _each("exp", partial(elementwise.unary, "exp")),
    "fast_tanh": _each("tanh", partial(elementwise.unary, "tanh")),
    "nn.fast_softmax": _COMMON["nn.softmax"],
    **{
        f"nn.adaptive_{name} contrib.adaptive_{name}": _layer(
            name, partial(layers.adaptive_pool, name)
        )
        for name in ("max_pool2d", "avg_pool2d")
    },
    "fast_erf": _each("erf", partial(elementwise.relay_unary, "erf")),
    **{
        f"floor_{name}": _each(
            f"floor_{name}", partial(elementwise.floored, name), 2, 1, reorders=True
        )
        for name in ("divide", "mod")
    },
    "nn.conv3d": _layer("conv3d", volumes.convolution, 2),
    **{
        f"nn.{kind}{name}": _layer(name, partial(rule, f"nn.{name}"))
        for kind, rule in (("", volumes.pool), ("adaptive_", volumes.adaptive_pool))
        for name in ("max_pool3d", "avg_pool3d")
    },
    "nn.contrib_conv2d_gemm_weight_transform": _layer("gemm_transform", layers.gemm_transform),
    "nn.mirror_pad": Word("mirror_pad", indexing.mirror_pad),
    "gather": Word("gather", indexing.gather, (2,)),
    "fixed_point_multiply": _each("fixed_point", quantised.fixed_point),
    "fixed_point_multiply_per_axis": _each("fixed_point", quantised.fixed_point_per_axis, 4),
    "rsqrt": _each("rsqrt", elementwise.rsqrt),
    "nn.bias_add": _each("bias_add", elementwise.bias_add, 2),
    "where": _each("where", elementwise.where, 3, 2, 1, reorders=True),
    "nn.batch_matmul": _layer("batch_matmul", layers.batch_matmul, 2),
    "variance": Word("variance", reductions.variance, (2,)),
    "nn.batch_flatten": Word("flatten", shaping.flatten),
    "contrib_reverse_reshape _contrib_reverse_reshape": _COMMON["reshape"],
    "reverse": Word("flip", shaping.flip),
    "nn.depth_to_space": Word("depth_to_space", shaping.depth_to_space),
    "nn.space_to_depth": Word("space_to_depth", shaping.space_to_depth),
    "stack": Word("stack", indexing.stack, VARIADIC, reorders=True),
    "nn.pad": Word("pad", indexing.pad, (1, 2), ShapeEffect.PAD),
    "take": Word("take", indexing.take, (2, 1)),
    "tile": Word("tile", indexing.tile),
    "broadcast_to_like": Word("broadcast_to", indexing.broadcast_to, (2,)),
    "image.resize2d": Word("resize", partial(resampling.resize, NEAREST)),
    **{
        name: Word(name.removeprefix("nn."), detection.only_measured)
        for name in (
            "arange",
            "meshgrid",
            "nn.dilate",
            "nn.space_to_batch_nd",
            "nn.batch_to_space_nd",
        )
    },
    "repeat": Word("repeat", resampling.repeat),
    "repeat_repeat": Word("upsampling", resampling.repeat_twice),
}
_ONLY_NNVM: _Words = {
    **{
        name: _each(name, partial(elementwise.same_shapes, name, dtype="float32"), 2, reorders=True)
        for name in ("greater", "less")
    },
    "elemwise_sum": _each("elemwise_sum", elementwise.add_all, *VARIADIC, reorders=True),
    "where": _each("where", elementwise.where, 3, reorders=True),
    "expand_like": Word("expand_like", indexing.expand_like, (2,)),
    "block_grad": _COMMON["copy"],
    "flatten": Word("flatten", shaping.flatten),
    "flip": Word("flip", shaping.flip),
    "yolo2_reorg": _COMMON["vision.yolo_reorg"],
    "pad": Word("pad", indexing.pad),
    "take": Word("take", indexing.take, (2,)),
    "__layout_transform__": _LAYOUT_TRANSFORM,
}


def _by_traits(is_relay: bool) -> _Words:
    """The primitives that need no row above, since their traits say which rule reads them."""
    words = {}
    for spelling, primitive in vocabulary.VOCABULARY.items():
        name = spelling.removeprefix("nn.")
        traits = primitive.traits
        if Trait.ELEMENTWISE in traits and len(primitive.tensors) == 2 and is_relay:
            words[spelling] = _each(name, partial(elementwise.binary, name), 2, 1, reorders=True)
        elif name not in OPERATORS:
            if Trait.ELEMENTWISE in traits and len(primitive.parameters) == 1 and is_relay:
                words[spelling] = _each(name, partial(elementwise.relay_unary, spelling))
        elif traits & (Trait.ELEMENTWISE | Trait.FILLS) and len(primitive.parameters) == 1:
            words[spelling] = _each(name, partial(elementwise.unary, name))
        elif Trait.FILLS in traits and "shape" in primitive.parameters:
            words[spelling] = Word(name, partial(elementwise.filled, name), (0,))
        elif Trait.REDUCES in traits:
            rule = reductions.position if primitive.result_dtype else reductions.reduce
            words[spelling] = Word(name, partial(rule, name))
    return words


def _relay() -> _Words:
    with_bias = {
        f"{spelling}_nn.bias_add": word._replace(arities=(3,))
        for spellings, word in _WEIGHTED.items()
        for spelling in spellings.split()
    }
    return _by_traits(True) | _COMMON | _WEIGHTED | with_bias | _ONLY_RELAY


def _nnvm() -> _Words:
    weighted = {spellings: word._replace(arities=(2, 3)) for spellings, word in _WEIGHTED.items()}
    words = {
        spelling.rpartition(".")[2].replace("contrib_", "_contrib_"): word
        for spellings, word in (_by_traits(False) | _COMMON | weighted).items()
        for spelling in spellings.split()
    }
    for op in OPERATORS.values():
        name = op.name.strip("_")
        if issubclass(op, WithScalar):
            words[op.name] = _each(
                name, partial(elementwise.with_scalar, op.function, op.reflected)
            )
        elif issubclass(op, Broadcast | Elemwise):
            rule = elementwise.binary if issubclass(op, Broadcast) else elementwise.same_shapes
            words[op.name] = _each(name, partial(rule, op.function), 2, reorders=True)
    return words | _ONLY_NNVM


@functools.cache
def table(is_relay: bool) -> dict[str, Word]:
    """The words by their text in a function's name, the longest first."""
    words = [
        word._replace(spelling=spelling)
        for spellings, word in (_relay() if is_relay else _nnvm()).items()
        for spelling in spellings.split()
    ]
    words.sort(key=lambda word: -len(word.spelling))
    return {word.spelling.replace(".", "_"): word for word in words}
