"""One name for each operator, whichever framework spelt it, and the classes that they fall into."""

import re

from nnvm_compat.ops import OPERATORS

_NAMESPACES = re.compile(r"^(dyn\.)?((nn|image|vision)\.)?")
_SYNONYMS = {
    "batch_flatten": "flatten",
    "reverse": "flip",
    "resize2d": "resize",
    "elemwise_sum": "add_n",
    "block_grad": "copy",
    "__layout_transform__": "layout_transform",
    "contrib_reverse_reshape": "reshape",
    "nms": "non_max_suppression",
}
# Forms that a compiler chooses, with the operator that each computes.
_COMPILED_FORMS = {
    "contrib_conv2d_NCHWc": "conv2d",
    "contrib_conv2d_NCHWc_int8": "conv2d",
    "contrib_depthwise_conv2d_NCHWc": "conv2d",
    "contrib_conv2d_winograd_without_weight_transform": "conv2d",
    "contrib_conv2d_winograd_nnpack_without_weight_transform": "conv2d",
    "contrib_conv2d_gemm_without_weight_transform": "conv2d",
    "contrib_conv3d_winograd_without_weight_transform": "conv3d",
    "contrib_dense_pack": "dense",
    "contrib_conv2d_winograd_weight_transform": "layout_transform",
    "contrib_conv2d_winograd_nnpack_weight_transform": "layout_transform",
    "contrib_conv2d_gemm_weight_transform": "layout_transform",
    "contrib_conv3d_winograd_weight_transform": "layout_transform",
    "auto_scheduler_layout_transform": "layout_transform",
    "meta_schedule_layout_transform": "layout_transform",
    "fast_exp": "exp",
    "fast_erf": "erf",
    "fast_tanh": "tanh",
    "fast_softmax": "softmax",
}
# Operators that a compiler spells as others.
_LOWERED = {"bias_add": "add", "add_n": "add", "matmul": "dense"}


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


WEIGHTED = names(
    "conv1d conv2d conv3d conv1d_transpose conv2d_transpose conv3d_transpose dense matmul"
)
WINDOWED = names("conv2d max_pool2d avg_pool2d")
REDUCTIONS = names("sum mean prod max min argmax argmin all any")
# No kernel holds two of these, so they survive compilation one for one.
ANCHORS = (
    WEIGHTED
    | WINDOWED
    | names("global_avg_pool2d global_max_pool2d adaptive_avg_pool2d adaptive_max_pool2d")
    | names("softmax log_softmax lrn batch_matmul")
)
COMPARISONS = names("greater less equal not_equal greater_equal less_equal")
COMMUTATIVE = names("add multiply maximum minimum equal not_equal logical_and logical_or add_n")
BINARY = (
    (COMMUTATIVE - {"add_n"})
    | COMPARISONS
    | names("subtract divide mod power left_shift right_shift floor_divide floor_mod")
    | names("bias_add prelu take gather_nd slice_like reshape_like")
)
VARIADIC = names("concatenate stack add_n where")
IDENTITIES = names("copy dropout device_copy on_device annotation.stop_fusion")
RESHAPES = names("reshape flatten squeeze expand_dims reshape_like")
FILLS = names("zeros ones full zeros_like ones_like full_like arange")
# The output has the first input's shape, broadcasting aside.
SAME_SHAPE = (
    (BINARY - names("take gather_nd slice_like reshape_like"))
    | IDENTITIES
    | names("relu leaky_relu sigmoid tanh exp log sqrt rsqrt erf abs negative clip cast add_n")
    | names("floor ceil trunc round logical_not batch_norm softmax log_softmax lrn l2_normalize")
)
NORMALISING = names("add multiply divide subtract negative sqrt rsqrt")  # batch_norm, spelt out

_RESAMPLING = "repeat take resize multiply divide cast strided_slice"
_BOXES = (
    "add subtract multiply cast clip concatenate broadcast_to where strided_slice take less "
    "greater greater_equal equal logical_and logical_or minimum sum non_max_suppression"
)
# What else an operator may become in Relay, beside or instead of itself.
EXPANSIONS = {
    "upsampling": names(_RESAMPLING),
    "resize": names(_RESAMPLING),
    "matmul": names("transpose"),
    "add_n": names("add"),
    "conv2d_transpose": names("pad"),
    "l2_normalize": names("multiply sum maximum sqrt divide"),
    "collapse_sum": names("sum"),
    "expand_like": names("broadcast_to"),
    "multibox_transform_loc": names(_BOXES),
    "non_max_suppression": names(_BOXES),
    "instance_norm": NORMALISING | names("mean variance"),
    "layer_norm": NORMALISING | names("mean variance"),
    **dict.fromkeys(
        COMPARISONS | names("logical_and logical_or logical_not argmax argmin where gather_nd"),
        names("cast"),
    ),
}


def from_nnvm(name: str) -> str:
    """`broadcast_mul`, `elemwise_mul` and `__mul_scalar__` are all `multiply`."""
    operator = OPERATORS.get(name)
    if operator is None:
        return name
    return getattr(operator, "function", None) or _SYNONYMS.get(operator.name, operator.name)


def from_relay(name: str) -> str:
    plain = _NAMESPACES.sub("", name)
    return _SYNONYMS.get(plain, plain)


def is_compiled_form(op: str) -> bool:
    return op == "layout_transform" or op.lstrip("_") in _COMPILED_FORMS


def as_compiled(op: str) -> str:
    """The name under which an operator is compared once a compiler has had a choice of forms."""
    return _COMPILED_FORMS.get(op.lstrip("_")) or _LOWERED.get(op, op)


def compiled_forms() -> list[str]:
    return [*_COMPILED_FORMS, *_SYNONYMS]
