"""Relay forms that need no shapes, for the operators whose `lower` reads them.

Every other operator is ported by its own `lower`. `bind` in the helper module settles the few
cases that depend on rank, such as a full reduction.
"""

from collections.abc import Callable
from typing import Any

from nnvm_compat.ir import layout
from nnvm_compat.ops.terms import R, Scalar, Term, relayout
from nnvm_compat.port.placeholders import Code, Declined
from nnvm_compat.port.templates import module

Form = Callable[..., Term]
FORMS: dict[str, Form] = {}

_NEAREST = "NEAREST_NEIGHBOR"


def _form(*names: str) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        FORMS.update(dict.fromkeys(names, form))
        return form

    return register


def _relay(function: str) -> Any:
    return getattr(R, function)


def _plain(name: str, function: str, members: str = "") -> None:
    """The Relay function takes the same inputs, and these attributes under the same names."""
    FORMS[name] = lambda op, *inputs: _relay(function)(*inputs, **_attributes(op, members))


def _attributes(op: Any, members: str) -> dict[str, Any]:
    return {member: getattr(op, member) for member in members.split()}


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Declined(problem)


def _known(*values: Any) -> bool:
    return not any(isinstance(value, Code) for value in values)


def _listed(value: Any) -> Any:
    """NNVM takes a number for a sequence of one, and Relay does not."""
    if _known(value):
        return list(value)
    text = f"{module('numpy')}.atleast_1d({value.text}).tolist()"
    return value if value.is_sequence else Code(text, text)


def _axes(value: Any) -> Any:
    """None stands for every axis."""
    if _known(value) or value.is_sequence:
        return value if not _known(value) else list(value) or None
    return Code.compound(f"{_listed(value).text} or None")


def _either(value: Any, special: str, then: str, otherwise: Any) -> Any:
    if _known(value):
        return then if value == special else otherwise
    other = otherwise.tight if isinstance(otherwise, Code) else f'"{otherwise}"'
    return Code.compound(f'"{then}" if {value.tight} == "{special}" else {other}')


_plain("flatten", "nn.batch_flatten")
_plain("softmax", "nn.softmax", "axis")
_plain("log_softmax", "nn.log_softmax", "axis")
_plain("prelu", "nn.prelu", "axis")
_plain("lrn", "nn.lrn", "size axis bias alpha beta")
_plain("matmul", "nn.matmul", "transpose_a transpose_b")
_plain("reshape_like", "reshape_like")
_plain("collapse_sum", "collapse_sum_like")
_plain("expand_dims", "expand_dims", "axis num_newaxis")
_plain("flip", "reverse", "axis")
_plain("take", "take", "axis")
_plain("__layout_transform__", "layout_transform", "src_layout dst_layout")
_plain("yolo_reorg", "vision.yolo_reorg", "stride")
_plain("_contrib_conv2d_winograd_weight_transform", "nn.contrib_conv2d_winograd_weight_transform",
       "tile_size")  # fmt: skip


@_form("dense")
def _dense(op: Any, data: Term, weight: Term, bias: Term | None = None) -> Term:
    out = R.nn.dense(data, weight, units=op.units)
    return out if bias is None else R.nn.bias_add(out, bias, axis=-1)


def _convolution_options(op: Any) -> dict[str, Any]:
    options = _attributes(op, "channels kernel_size strides padding dilation groups")
    if _known(op.padding) and len(op.padding) == 1:
        options["padding"] = op.padding * 2
    return options | {"out_dtype": _either(op.out_dtype, "same", "", op.out_dtype)}


def _add_bias(op: Any, out: Term, bias: Term | None, axis: Any) -> Term:
    if bias is None:
        return out
    return R.nn.bias_add(
        out, bias if op.out_dtype == "same" else R.cast(bias, op.out_dtype), axis=axis
    )


def _require_unblocked(*layouts: Any) -> None:
    _require(_known(*layouts), "its layout is not a literal")
    _require(all(name.isupper() and name.isalpha() for name in layouts), "its layout is blocked")


@_form("conv2d")
def _conv2d(op: Any, data: Term, weight: Term, bias: Term | None = None) -> Term:
    given, kernel = op.data_layout, op.kernel_layout
    layouts = {given} if _known(given) else given.texts or {"NHWC"}
    _require(
        "kernel_layout" in op.attrs or "NHWC" not in layouts,
        "without kernel_layout, NNVM tells an NHWC weight's layout from its shape",
    )
    options = _convolution_options(op)
    if not _known(given, kernel):
        _require("out_layout" not in op.attrs, "its layout is not a literal")
        out = R.nn.conv2d(data, weight, **options, data_layout=given, kernel_layout=kernel)
        axis = given.index("C") if _known(given) else Code.compound(f'{given.tight}.index("C")')
        return _add_bias(op, out, bias, axis)
    _require(_known(op.out_layout), "its layout is not a literal")
    _require_unblocked(given, kernel, op.result_layout)
    # Relay has schedules for few layouts; the others are computed in NCHW.
    direct = (given, kernel) == ("NHWC", "HWIO") and _known(op.groups) and op.groups == 1
    working, working_kernel = (given, kernel) if direct else ("NCHW", "OIHW")
    inputs = relayout(data, given, working), relayout(weight, kernel, working_kernel)
    out = R.nn.conv2d(*inputs, **options, data_layout=working, kernel_layout=working_kernel)
    return relayout(_add_bias(op, out, bias, working.index("C")), working, op.result_layout)


@_form("conv2d_transpose")
def _conv2d_transpose(op: Any, data: Term, weight: Term, bias: Term | None = None) -> Term:
    _require_unblocked(op.data_layout, op.kernel_layout)
    _require(_known(op.dilation) and op.dilation == (1, 1), "Relay's kernel takes no dilation")
    inputs = relayout(data, op.data_layout, "NCHW"), relayout(weight, op.kernel_layout, "OIHW")
    out = _add_bias(op, R.nn.conv2d_transpose(*inputs, **_convolution_options(op)), bias, 1)
    extra = op.output_padding  # NNVM appends zeros, where Relay's output_padding computes more
    if not _known(extra):
        out = R.nn.pad(out, Code.compound(f"[(0, n) for n in (0, 0, *{extra.tight})]"))
    elif any(extra):
        out = R.nn.pad(out, [(0, side) for side in (0, 0, *extra)])
    return relayout(out, "NCHW", op.data_layout)


def _pool_layout(op: Any) -> Any:
    if _known(op.data_layout):
        _require(not {"h", "w"} & set(layout.letters(op.data_layout)), "its layout is blocked")
    return op.data_layout


@_form("max_pool2d", "avg_pool2d")
def _pool(op: Any, data: Term) -> Term:
    options = _attributes(op, "pool_size strides padding ceil_mode")
    if _known(op.padding) and len(op.padding) == 1:
        options["padding"] = op.padding * 2
    if op.name == "avg_pool2d":
        options["count_include_pad"] = op.count_include_pad
        _require(
            op.ceil_mode is False or op.count_include_pad is False,
            "with ceil_mode and count_include_pad, Relay divides the last window differently",
        )
    return _relay(f"nn.{op.name}")(data, **options, layout=_pool_layout(op))  # type: ignore[no-any-return]


@_form("global_max_pool2d", "global_avg_pool2d")
def _global_pool(op: Any, data: Term) -> Term:
    return _relay(f"nn.{op.name}")(data, layout=_pool_layout(op))  # type: ignore[no-any-return]


@_form("batch_norm")
def _batch_norm(op: Any, *inputs: Term) -> Term:
    _require(not _known(op.axis) or op.axis >= -1, "Relay counts only the last axis from the back")
    return R.nn.batch_norm(*inputs, **_attributes(op, "axis epsilon center scale"))[0]


@_form("l2_normalize")
def _l2_normalize(op: Any, data: Term) -> Term:
    return R.nn.l2_normalize(data, eps=op.eps, axis=_axes(op.axis))


@_form("sum", "mean", "prod", "max", "min", "argmax", "argmin")
def _reduce(op: Any, data: Term) -> Term:
    axis = _axes(op.axis) if _known(op.axis) else op.axis
    out: Term = _relay(op.name)(data, axis=axis, **_attributes(op, "keepdims exclude"))
    return R.cast(out, op.dtype) if op.name.startswith("arg") and "dtype" in op.attrs else out


@_form("reshape")
def _reshape(op: Any, data: Term) -> Term:
    return R.reshape(data, op.shape)


@_form("squeeze")
def _squeeze(op: Any, data: Term) -> Term:
    return R.squeeze(data, axis=_axes(op.axis))


@_form("transpose")
def _transpose(op: Any, data: Term) -> Term:
    return R.transpose(data, axes=_axes(op.axes))


@_form("broadcast_to")
def _broadcast_to(op: Any, data: Term) -> Term:
    _require(not _known(op.shape) or all(op.shape), "Relay has no 0 for an extent that is kept")
    return R.broadcast_to(data, op.shape)


@_form("pad")
def _pad(op: Any, data: Term) -> Term:
    if "pad_value" not in op.attrs:
        return R.nn.pad(data, op.pad_width)
    return R.nn.pad(data, op.pad_width, pad_value=Scalar(op.pad_value, "float32"))


@_form("zeros", "ones", "full")
def _filled(op: Any) -> Term:
    _require(
        not _known(op.shape) or (op.shape and all(op.shape)),
        "Relay cannot infer its shape from what reads it",
    )
    return op.lower()  # type: ignore[no-any-return]


@_form("concatenate")
def _concatenate(op: Any, parts: Any) -> Term:
    return R.concatenate(parts, axis=op.axis)


@_form("split")
def _split(op: Any, data: Term) -> Term:
    cuts = op.indices_or_sections
    if _known(cuts):
        cuts = list(cuts) if op.attrs["indices_or_sections"].lstrip()[0] in "([" else cuts[0]
    return R.split(data, cuts, axis=op.axis)


@_form("strided_slice")
def _strided_slice(op: Any, data: Term) -> Term:
    return R.strided_slice(data, _listed(op.begin), _listed(op.end), strides=_axes(op.stride))


@_form("slice_like")
def _slice_like(op: Any, data: Term, like: Term) -> Term:
    return R.slice_like(data, like, axes=_axes(op.axis))


@_form("gather_nd")
def _gather_nd(op: Any, data: Term, indices: Term) -> Term:
    return R.gather_nd(data, R.cast(indices, "int32"))


@_form("where")
def _where(op: Any, condition: Term, x: Term, y: Term) -> Term:
    return R.where(R.cast(condition, "bool"), x, y)


@_form("multibox_prior")
def _multibox_prior(op: Any, data: Term) -> Term:
    floats = {
        key: value if _known(value) else Code.compound(f"list(map(float, {value.text}))")
        for key, value in _attributes(op, "sizes ratios steps offsets").items()
    }
    return R.vision.multibox_prior(data, **floats, clip=op.clip)


@_form("upsampling")
def _upsampling(op: Any, data: Term) -> Term:
    method = _either(op.method, _NEAREST, "nearest_neighbor", "bilinear")
    return R.nn.upsampling(data, op.scale, op.scale, layout=_pool_layout(op), method=method)


@_form("resize")
def _resize(op: Any, data: Term) -> Term:
    _require(not op.method == _NEAREST, "Relay's nearest resize can pick a neighbouring pixel")  # noqa: SIM201
    mode = "align_corners" if op.align_corners else "asymmetric"
    single = _known(op.size) and 1 in op.size and mode == "align_corners"
    _require(not single, "Relay cannot align the corners of a single pixel")
    return R.image.resize2d(
        data, op.size, layout=_pool_layout(op), coordinate_transformation_mode=mode
    )


# Operators that stay on the shim for other reasons than shapes.
KEPT = {
    "_assign": "Relay functions hold no state",
    "block_grad": "Relay has no operator that stops a gradient",
    "tvm_op": "it calls a compiled kernel",
    **dict.fromkeys(("_backward", "_conv2d_grad", "_max_pool2d_grad"), "it is made by Gradient"),
    **dict.fromkeys(("__undef__", "multibox_detection"), "it has no kernel"),
    "_contrib_conv2d_winograd_without_weight_transform": "its weight's form is known only at build",
    "_contrib_conv2d_winograd_nnpack_weight_transform": "it needs NNPACK",
    "_contrib_conv2d_winograd_nnpack_without_weight_transform": "it needs NNPACK",
}
