"""Attributes in one spelling: NNVM's names, Python values, and defaults filled in."""

import contextlib
import math
import struct
from collections.abc import Mapping
from typing import Any

from nnvm_compat.diff import vocabulary
from nnvm_compat.diff.model import Step
from nnvm_compat.errors import NNVMError
from nnvm_compat.ir import attr_text
from nnvm_compat.ops import OPERATORS

Attrs = dict[str, Any]

LAYOUT_KEYS = ("layout", "kernel_layout", "out_layout", "weight_layout", "tile_size")
_AXIS_KEYS = ("axis", "axes")
_RELAY_KEYS = {"data_layout": "layout", "newshape": "shape"}
_RELAY_METHODS = {"nearest_neighbor": "NEAREST_NEIGHBOR", "linear": "BILINEAR"}
# Relay's attributes that NNVM lacks, with the values at which they change nothing.
_RELAY_NEUTRAL: Attrs = {
    "allowzero": False, "batch_dims": 0, "pad_mode": "constant", "mode": "clip",
    "slice_mode": "end", "select_last_index": False, "index_rank": None, "rounding_method": "",
    "cubic_alpha": -0.5, "cubic_exclude": 0, "extrapolation_value": 0, "roi": (0, 0, 0, 0),
    "auto_scheduler_rewritten_layout": "", "meta_schedule_original_shape": None,
}  # fmt: skip
_PARSERS = (
    attr_text.parse_int,
    attr_text.parse_float,
    attr_text.parse_bool,
    attr_text.parse_optional_ints,
    attr_text.parse_floats,
)
_RANK_4 = vocabulary.WINDOWED | vocabulary.names(
    "conv2d_transpose global_avg_pool2d global_max_pool2d upsampling resize"
)
_KEEPS_RANK = (vocabulary.SAME_SHAPE - vocabulary.BINARY) | vocabulary.names(
    "dense concatenate split pad flip transpose strided_slice slice_like prelu bias_add"
)


def from_strings(op_name: str, raw: Mapping[str, str], known: bool) -> Attrs:
    """An NNVM operator's attributes or, unless `known`, those of one that NNVM does not have."""
    visible = {key: text for key, text in raw.items() if not key.startswith("__")}
    if not known:
        return {key: _rounded(_guess(text)) for key, text in visible.items()}
    operator = OPERATORS[op_name]
    attrs = {key: _guess(text) for key, text in visible.items()} if operator.fields else {}
    for field in operator.fields.values():
        if field.key and not field.key.startswith("__"):
            with contextlib.suppress(NNVMError):  # what cannot be parsed is compared as written
                attrs[field.key] = field.parse(raw.get(field.key))
    if getattr(operator, "reflected", False):
        attrs["scalar_first"] = True
    if "indices_or_sections" in raw:  # 2 makes two parts, and (2,) cuts at 2
        attrs["indices_or_sections"] = _guess(raw["indices_or_sections"])
    return _settled(vocabulary.from_nnvm(op_name), attrs)


def from_relay(op: str, values: Mapping[str, Any]) -> Attrs:
    attrs = {
        _RELAY_KEYS.get(key, key): value
        for key, value in values.items()
        if key not in _RELAY_NEUTRAL or value not in (_RELAY_NEUTRAL[key], None, ())
    }
    if "pool" in op and set(attrs.get("dilation") or ()) <= {1}:
        attrs.pop("dilation", None)
    if "method" in attrs:
        attrs["method"] = _RELAY_METHODS.get(attrs["method"], str(attrs["method"]).upper())
    if op == "upsampling" and attrs.get("scale_h") == attrs.get("scale_w"):
        attrs["scale"] = attrs.pop("scale_h", None)
        attrs.pop("scale_w", None)
        if not attrs.get("align_corners"):
            attrs.pop("align_corners", None)
    if op == "strided_slice":
        attrs["stride"] = attrs.pop("strides", None)
        if attrs.get("axes") is None:
            attrs.pop("axes", None)
    if op == "slice_like":
        attrs["axis"] = attrs.pop("axes", None)
    if op == "conv2d_transpose" and attrs.get("kernel_layout") == "IOHW":
        attrs["kernel_layout"] = "OIHW"  # NNVM's name for the same order
    if op in vocabulary.WEIGHTED:
        attrs["use_bias"] = False
    return _settled(op, attrs)


def _guess(text: str) -> Any:
    for parse in _PARSERS:
        with contextlib.suppress(ValueError):
            return parse(text)
    return text.strip()


def _rounded(value: Any) -> Any:
    """Frameworks keep numbers as float32, so 0.1 may come back as 0.10000000149."""
    if isinstance(value, tuple):
        return tuple(map(_rounded, value))
    if not isinstance(value, float) or math.isinf(value):
        return value
    if math.isnan(value):
        return "nan"
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    with contextlib.suppress(OverflowError):
        single = struct.pack("f", value)
        for digits in range(1, 10):
            short = float(f"{struct.unpack('f', single)[0]:.{digits}g}")
            with contextlib.suppress(OverflowError):
                if struct.pack("f", short) == single:
                    return short
    return value


def _settled(op: str, attrs: Attrs) -> Attrs:
    """Give each meaning one spelling."""
    attrs = {key: _rounded(value) for key, value in attrs.items()}
    padding = attrs.get("padding")
    if "2d" in op and isinstance(padding, tuple) and len(padding) in (1, 2):
        attrs["padding"] = padding * (4 // len(padding))
    if attrs.get("out_layout") in ("", "__undef__", attrs.get("layout")):
        attrs.pop("out_layout", None)
    if attrs.get("out_dtype") in ("", "same"):
        del attrs["out_dtype"]
    if op in vocabulary.REDUCTIONS and not op.startswith("arg"):
        attrs.pop("dtype", None)
    if op == "strided_slice" and attrs.get("stride") in (
        None,
        (1,) * len(attrs.get("stride") or ()),
    ):
        attrs["stride"] = ()
    if op != "take":
        attrs.update({key: () for key in _AXIS_KEYS if attrs.get(key, ()) is None})
    attrs.pop("num_args", None)
    return attrs


def propagate_ranks(steps: list[Step]) -> None:
    """Find ranks without shapes, so that axis -1 of a matrix can equal axis 1."""
    for step in steps:
        ranks = [ref.step.rank for ref in step.inputs]
        if step.shape is not None:
            step.rank = len(step.shape)
        elif step.op in _RANK_4 and len(str(step.attrs.get("layout"))) == 4:
            step.rank = 4 if "out_layout" not in step.attrs else None
        elif step.op == "flatten":
            step.rank = 2
        elif step.op == "reshape" and isinstance(shape := step.attrs.get("shape"), tuple):
            step.rank = len(shape) if all(isinstance(n, int) and n >= -1 for n in shape) else None
        elif step.op in _KEEPS_RANK and ranks:
            step.rank = ranks[0]
        elif step.op in vocabulary.SAME_SHAPE and ranks and None not in ranks:
            step.rank = max(rank or 0 for rank in ranks)


def comparable(step: Step, key: str, rank: int | None) -> Any:
    """An attribute's value with its axes counted from the front, if the input's rank is known."""
    value = step.attrs.get(key)
    if key not in _AXIS_KEYS:
        return value
    rank = (rank or 0) + (step.op in ("expand_dims", "stack")) if rank else 0
    if isinstance(value, int):
        return value + rank if value < 0 else value
    if isinstance(value, tuple) and all(isinstance(axis, int) for axis in value):
        axes = [axis + rank if axis < 0 else axis for axis in value]
        if step.op == "transpose":
            return tuple(axes or reversed(range(rank)))
        return tuple(sorted(axes or (range(rank) if step.op in vocabulary.REDUCTIONS else ())))
    return value


def input_rank(step: Step) -> int | None:
    return step.inputs[0].step.rank if step.inputs else None


def text(value: Any) -> str:
    return "unset" if value is None else str(value)
