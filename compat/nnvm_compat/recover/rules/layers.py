"""Convolutions, matrix products, pools and normalisations."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnvm_compat.execution.compare import compare
from nnvm_compat.execution.residuals import thinned
from nnvm_compat.ir import dtypes
from nnvm_compat.ir.shapes import Shape, with_extent
from nnvm_compat.recover import forms, windows
from nnvm_compat.recover.choices import Attrs, AttrValue, Choice, NumberChoice, one_of
from nnvm_compat.recover.emitter import Emitter, TypedEntry
from nnvm_compat.recover.forms import Form
from nnvm_compat.recover.steps import (
    FAR_FETCHED,
    Compiler,
    Emit,
    KernelStep,
    KernelValue,
    Site,
    operator,
    relay_call,
    unchanged,
)
from nnvm_compat.recover.windows import Span, WindowChoice
from nnvm_compat.toolchain import np

# How each back end stores a convolution's weight, for data in plain or blocked NCHW and in NHWC.
_WEIGHTS = {
    "NCHW": ("OIHW", "OIHWo"),
    "NCHWc": ("OIHWio", "OIioHW", "OIHWioi", "OIHWoi", "OHWo"),
    "NHWC": ("HWIO", "HWOI", "HWOo", "OHWI", "OHWIo", "OIHW"),
}
_WINOGRAD_WEIGHTS = ("HWOI", "HWIO", "HWOIo")
_LARGEST_GEMM_WINDOW = 16
_GEMM_TILES = 4  # a matrix's rows are padded to a multiple of so many tiles
_ROUND_TRIP_TOLERANCE = 1e-2  # undoing a large transform loses digits


class _ImageLayout(NamedTuple):
    """A layer's data and result, read in one layout."""

    data: KernelValue
    result: Form
    layout: str
    cost: float

    @property
    def axes(self) -> tuple[int, int]:
        return self.layout.index("H"), self.layout.index("W")

    def extents(self, letter: str) -> tuple[int, int]:
        axis = self.layout.index(letter)
        return self.data.shape[axis], self.result.shape[axis]

    @property
    def attrs(self) -> dict[str, AttrValue]:
        return {} if self.layout == "NCHW" else {"layout": self.layout}

    @property
    def label(self) -> str:
        return "" if self.layout == "NCHW" else self.layout


def _images(site: Site, x: KernelValue) -> Iterator[_ImageLayout]:
    """The layouts that fit a layer's data and the kernel's output, which has the layer's shape."""
    stored = site.signature.outputs[0].shape
    noted = site.context.layouts.get("data_layout") or site.context.layouts.get("layout")
    if x.stored[0] != stored[0]:
        return
    if len(x.stored) == len(stored) == 4:
        for layout in [noted] if noted in ("NCHW", "NHWC") else ["NCHW", "NHWC"]:
            yield _ImageLayout(x.as_stored(), forms.plain(stored), layout, layout == "NHWC")
    elif {len(x.stored), len(stored)} <= {4, 5}:
        data, result = (
            forms.laid_out(shape, "NCHWc"[: len(shape)], "NCHW") for shape in (x.stored, stored)
        )
        yield _ImageLayout(x.viewed(data), result, "NCHW", 0)


def product_type(site: Site, x: KernelValue) -> str:
    if "cast" not in site.words[site.position :] and site.signature.outputs[0].dtype != "bool":
        return site.signature.outputs[0].dtype
    return x.dtype if dtypes.is_float(x.dtype) else "int32"


def _layer(name: str, result: Shape, dtype: str, **known: AttrValue) -> Emit:
    def emit_layer(emit: Emitter, inputs: Sequence[TypedEntry], attrs: Attrs) -> TypedEntry:
        if name == "conv2d" and inputs[0].dtype == inputs[1].dtype != dtype == "int32":
            attrs = {**attrs, "out_dtype": dtype}  # so that a back end sees the narrow product
            operands = inputs
        else:
            operands = [emit.cast(tensor, dtype) for tensor in inputs]
        return emit(name, *operands, result=result, use_bias=len(inputs) == 3, **known, **attrs)

    return emit_layer


def _bias(bias: KernelValue | None, channels: int) -> list[KernelValue] | None:
    """The operands that a bias adds to a layer, or None where it is not one for each channel."""
    if bias is None:
        return []
    form = (
        forms.laid_out(bias.stored, "Cc"[: len(bias.stored)], "C") if len(bias.stored) < 3 else None
    )
    return [bias.viewed(form)] if form and form.shape == (channels,) else None


def _weight_forms(
    site: Site, image: _ImageLayout, weight: KernelValue
) -> Iterator[tuple[Form, str]]:
    """The forms that a convolution's weight may have, each with the layout that it unpacks to."""
    is_blocked = not (image.data.form.is_plain and image.result.is_plain)
    known = _WEIGHTS["NCHWc" if is_blocked else image.layout]
    noted = re.sub("[0-9]", "", site.context.layouts.get("kernel_layout", ""))
    for letters in [noted] if noted in known else known:
        if len(letters) != len(weight.stored):
            continue
        target = "HWIO" if image.layout == "NHWC" and letters != "OIHW" else "OIHW"
        form = forms.laid_out(weight.stored, letters, target)
        if is_blocked and form.stored[letters.rindex("o")] != image.result.stored[-1]:
            continue
        if letters == "HWOI" and letters != noted and weight.stored[-1] != 1:
            continue  # only depthwise layers store it so
        if letters == "OIioHW" and form.shape[2:] != (1, 1):
            continue
        channels, results = image.extents("C")
        if letters == "OIHW" and form.shape[:2] == (channels, results / channels) != (results, 1):
            # It is depthwise, with a multiplier.
            form = replace(form, shape=(results, 1, *form.shape[2:]))
        yield form, target


def _convolution_step(
    site: Site, image: _ImageLayout, weight: KernelValue, layout: str, bias: KernelValue | None
) -> KernelStep | None:
    sizes = dict(zip(layout, weight.shape, strict=True))
    channels, results = image.extents("C")
    groups, rest = divmod(channels, sizes["I"])
    biases = _bias(bias, results)
    if sizes["O"] != results or rest or results % groups or biases is None:
        return None
    even = site.context.compiler is Compiler.NNVM
    spans = [windows.convolution_spans(*image.extents(a), sizes[a], even) for a in "HW"]
    window = WindowChoice(("strides", "padding", "dilation"), spans)
    if weight.form.winograd:
        window = window.where(lambda _, span: span.stride == span.dilation == 1)
    if not window.options:
        return None
    known: dict[str, AttrValue] = {
        "channels": results,
        "kernel_size": (sizes["H"], sizes["W"]),
        "groups": groups,
    }
    known |= image.attrs | ({"kernel_layout": layout} if image.layout == "NHWC" else {})
    dtype = product_type(site, image.data)
    return KernelStep(
        [image.data, weight, *biases],
        [image.result],
        _layer("conv2d", image.result.shape, dtype, **known),
        [window],
        image.cost + _oddness(window.spans),
        dtype,
        image.label,
        has_weight=True,
        image_axes=image.axes,
    )


def _oddness(spans: Sequence[Sequence[Span]]) -> float:
    return max(0, sum(axis[0].cost for axis in spans) - 2)


def convolution(
    site: Site, x: KernelValue, weight: KernelValue, bias: KernelValue | None = None
) -> Iterator[KernelStep]:
    for image in _images(site, x):
        for form, layout in _weight_forms(site, image, weight):
            if step := _convolution_step(site, image, weight.viewed(form), layout, bias):
                yield step
                break


def pointwise(
    site: Site, x: KernelValue, weight: KernelValue, bias: KernelValue | None = None
) -> Iterator[KernelStep]:
    """The step of a 1x1 convolution that this package computes inside a depthwise one."""
    if len(x.stored) != 4 or weight.stored[1:] != (x.stored[1], 1, 1):
        return
    result = forms.plain(with_extent(x.stored, 1, weight.stored[0]))
    if (biases := _bias(bias, weight.stored[0])) is not None:
        known: dict[str, AttrValue] = {"channels": weight.stored[0], "kernel_size": (1, 1)}
        emit = _layer("conv2d", result.shape, x.dtype, **known)
        operands = [x.as_stored(), weight.as_stored(), *biases]
        yield KernelStep(operands, [result], emit, has_weight=True, image_axes=(2, 3))


def gemm_convolution(
    site: Site, x: KernelValue, weight: KernelValue, bias: KernelValue | None = None
) -> Iterator[KernelStep]:
    """The steps of Arm's convolution by a matrix product, whose weight hides the window's size."""
    array = site.context.arrays.get(weight.number)
    for image in (image for image in _images(site, x) if image.layout == "NHWC"):
        for height, width in itertools.product(range(1, _LARGEST_GEMM_WINDOW + 1), repeat=2):
            shape = (height, width, *image.extents("C"))
            form = forms.in_gemm_form(shape, weight.stored, weight.dtype)
            if not form or not form.padding or (weight.form.padding and form != weight.form):
                continue
            spare_rows = form.padding.widths[0][1]
            tile = weight.stored[form.order[1]] if len(weight.stored) == 4 else _GEMM_TILES
            if spare_rows >= _GEMM_TILES * tile:
                continue
            cost = 2.0 * (height != width) + (height % 2 == 0) + spare_rows / 100
            if array is not None:  # the padding is zeros, and a window's last tap hardly is
                plain = form.unpack(array)
                if np.count_nonzero(plain) < np.count_nonzero(array):
                    continue
                cost += FAR_FETCHED * (not plain[-1, -1].any())
            if step := _convolution_step(site, image, weight.viewed(form), "HWIO", bias):
                yield replace(step, cost=step.cost + cost, label=f"{height}x{width}")


def gemm_transform(site: Site, weight: KernelValue) -> Iterator[KernelStep]:
    if form := forms.in_gemm_form(weight.stored, *site.signature.outputs[0]):
        yield KernelStep([weight.as_stored()], [form], unchanged)


def _transforms(site: Site, side: int) -> Iterator[tuple[forms.WinogradTransform, float, str]]:
    """Winograd's transforms to windows of this side, each with its cost and its label."""
    compiler = site.context.compiler
    for window in range(3, side, 2):
        if side in forms.WINOGRAD_POINTS:
            cost = window - 3 + (compiler is Compiler.NNVM)
            yield (
                forms.WinogradTransform(window, forms.WINOGRAD_POINTS[side]),
                cost,
                f"{window}x{window}",
            )
    if side in forms.EARLY_WINOGRAD_POINTS and compiler is not Compiler.RELAY:
        cost = compiler is not Compiler.NNVM
        yield forms.WinogradTransform(3, forms.EARLY_WINOGRAD_POINTS[side]), cost, "3x3-of-TVM-0.5"


def _is_transformed(site: Site, weight: KernelValue) -> bool:
    """Whether the param, if it is known, is some window's transform. Most arrays are not."""
    array = site.context.arrays.get(weight.number)
    if array is None:
        return True
    again = weight.form.pack(weight.form.unpack(array))
    return not compare(thinned(array), thinned(again), _ROUND_TRIP_TOLERANCE).differs


def winograd_convolution(
    site: Site, x: KernelValue, weight: KernelValue, bias: KernelValue | None = None
) -> Iterator[KernelStep]:
    if len(weight.stored) < 4 or weight.stored[0] != weight.stored[1]:
        return
    for image in _images(site, x):
        views = [(weight, 0.0, "")] if weight.form.winograd else []
        for order, letters in enumerate(_WINOGRAD_WEIGHTS):
            if not weight.form.winograd and len(letters) == len(weight.stored):
                packed = forms.laid_out(weight.stored, letters, "OIHW")
                for transform, cost, label in _transforms(site, weight.stored[0]):
                    view = weight.viewed(forms.in_winograd_form(packed, transform))
                    # CUDA stores HWIO. The Arm back ends, which store HWOI, also split O.
                    views.append((view, cost + (order == 0) / 2, f"{letters}-{label}"))
        for view, cost, label in views:
            step = _convolution_step(site, image, view, "OIHW", bias)
            if step and view.shape[1] == image.extents("C")[0] and _is_transformed(site, view):
                yield replace(step, cost=step.cost + cost, label=step.label + label)


def winograd_transform(site: Site, weight: KernelValue) -> Iterator[KernelStep]:
    stored = site.signature.outputs[0].shape
    if len(stored) == 4:
        for transform, cost, label in _transforms(site, stored[0]):
            form = forms.in_winograd_form(forms.laid_out(stored, "HWOI", "OIHW"), transform)
            if form.shape == weight.stored:
                yield KernelStep([weight.as_stored()], [form], unchanged, cost=cost, label=label)


def transposed_convolution(
    site: Site, x: KernelValue, weight: KernelValue, bias: KernelValue | None = None
) -> Iterator[KernelStep]:
    compiler = site.context.compiler
    if len(weight.stored) != 4:
        return
    for image in _images(site, x):
        channels, results = image.extents("C")
        noted = site.context.layouts.get("kernel_layout", "")
        stored = noted if noted in ("HWOI", "HWIO") else "IOHW"
        form = forms.laid_out(weight.stored, stored, "IOHW")
        groups, rest = divmod(results, form.shape[1])
        biases = _bias(bias, results)
        if form.shape[0] != channels or rest or channels % groups or biases is None:
            continue
        eras = (compiler is not Compiler.NNVM, compiler is not Compiler.RELAY)
        spans = [
            windows.transposed_spans(*image.extents(letter), size, *eras)
            for letter, size in zip("HW", form.shape[2:], strict=True)
        ]
        window = WindowChoice(("strides", "padding", "output_padding"), spans)
        known: dict[str, AttrValue] = {
            "channels": results,
            "kernel_size": form.shape[2:],
            "groups": groups,
        }
        dtype = product_type(site, x)
        emit = _layer("conv2d_transpose", image.result.shape, dtype, **known, **image.attrs)
        if biases and compiler is not Compiler.NNVM:
            emit = _with_late_bias(emit, image.layout)
        if window.options:
            operands = [image.data, weight.viewed(form), *biases]
            yield KernelStep(
                operands,
                [image.result],
                emit,
                [window],
                image.cost,
                dtype,
                image.label,
                has_weight=True,
            )


def _with_late_bias(layer: Emit, layout: str) -> Emit:
    """The layer with its bias added last, since Relay adds it to the output padding too."""

    def emit_layer(
        emit: Emitter, inputs: Sequence[TypedEntry], attrs: Attrs
    ) -> TypedEntry | Sequence[TypedEntry]:
        if attrs["output_padding"] == (0, 0):
            return layer(emit, inputs, attrs)
        result = layer(emit, inputs[:2], attrs)
        assert isinstance(result, TypedEntry)
        column = inputs[2].shape + ((1, 1) if layout == "NCHW" else ())
        return emit("broadcast_add", result, emit.reshape(inputs[2], column))

    return emit_layer


def convolution_1d(
    site: Site, x: KernelValue, weight: KernelValue, bias: KernelValue | None = None
) -> Iterator[KernelStep]:
    """The step of a 1-D convolution, as a 2-D one of an image with one row."""
    stored = site.signature.outputs[0].shape
    if not len(x.stored) == len(weight.stored) == len(stored) == 3:
        return
    data, kernel, result = (
        Form((*shape[:2], 1, shape[2]), shape, (0, 1, 2))
        for shape in (x.stored, weight.stored, stored)
    )
    image = _ImageLayout(x.viewed(data), result, "NCHW", 0)
    if step := _convolution_step(site, image, weight.viewed(kernel), "OIHW", bias):
        yield step


def dense(
    site: Site, x: KernelValue, weight: KernelValue, bias: KernelValue | None = None
) -> Iterator[KernelStep]:
    if len(weight.stored) not in (2, 3):
        return
    form = forms.laid_out(weight.stored, "NCn"[: len(weight.stored)], "NC")
    units, length = form.shape
    biases = _bias(bias, units)
    if x.stored[-1] == length and biases is not None:
        result = (*x.stored[:-1], units)
        dtype = product_type(site, x)
        yield KernelStep(
            [x.as_stored(), weight.viewed(form), *biases],
            [forms.plain(result)],
            _layer("dense", result, dtype, units=units),
            dtype=dtype,
            has_weight=True,
        )


def _transpositions(lhs: Shape, rhs: Shape, result: Shape, usual_b: bool) -> Choice:
    """The ways to read the last two axes so that the product has the result's."""
    options = []
    for flip_a in (False, True):
        for flip_b in (usual_b, not usual_b):
            rows, depth = lhs[-2:][:: -1 if flip_a else 1]
            other_depth, columns = rhs[-2:][:: -1 if flip_b else 1]
            if depth == other_depth and (rows, columns) == result[-2:]:
                options.append({"transpose_a": flip_a, "transpose_b": flip_b})
    return Choice(options)


def matmul(site: Site, lhs: KernelValue, rhs: KernelValue) -> Iterator[KernelStep]:
    result = site.signature.outputs[0].shape
    if len(lhs.stored) == len(rhs.stored) == len(result) == 2:
        choice = _transpositions(lhs.stored, rhs.stored, result, False)
        operands = [lhs.as_stored(), rhs.as_stored()]
        if choice.options:
            emit = operator("matmul", result)
            yield KernelStep(operands, [forms.plain(result)], emit, [choice], has_weight=True)


def batch_matmul(site: Site, lhs: KernelValue, rhs: KernelValue) -> Iterator[KernelStep]:
    result = site.signature.outputs[0].shape
    if not len(lhs.stored) == len(rhs.stored) == len(result) == 3:
        return
    choice = _transpositions(lhs.stored, rhs.stored, result, True)
    if choice.options and {lhs.stored[0], rhs.stored[0]} <= {1, result[0]}:
        dtype = product_type(site, lhs)
        emit = relay_call("nn.batch_matmul", out_dtype=dtype)
        operands = [lhs.as_stored(), rhs.as_stored()]
        yield KernelStep(operands, [forms.plain(result)], emit, [choice], 0, dtype, has_weight=True)


def _pooled(site: Site, x: KernelValue) -> Iterator[_ImageLayout]:
    for image in _images(site, x):
        channels, results = image.extents("C")
        if channels == results:
            yield image


def pool(name: str, site: Site, x: KernelValue) -> Iterator[KernelStep]:
    for image in _pooled(site, x):
        spans = [windows.pool_spans(*image.extents(a), site.context.in_stem) for a in "HW"]
        choices: list[Choice] = [WindowChoice(("pool_size", "strides", "padding"), spans)]
        if name == "avg_pool2d":
            choices.append(one_of("count_include_pad", (False, True)))
        if choices[0].options:
            emit = operator(name, image.result.shape, **image.attrs)
            cost = image.cost + _oddness(spans)
            yield KernelStep(
                [image.data],
                [image.result],
                emit,
                choices,
                cost,
                label=image.label,
                image_axes=image.axes,
            )


def global_pool(name: str, site: Site, x: KernelValue) -> Iterator[KernelStep]:
    for image in _pooled(site, x):
        if image.extents("H")[1] == image.extents("W")[1] == 1:
            emit = operator(name, image.result.shape, **image.attrs)
            yield KernelStep([image.data], [image.result], emit, cost=image.cost, label=image.label)
            return


def adaptive_pool(name: str, site: Site, x: KernelValue) -> Iterator[KernelStep]:
    """The step of an adaptive pool whose result divides the image, so that windows are alike."""
    if steps := list(global_pool(f"global_{name}", site, x)):
        yield from steps
        return
    for image in _pooled(site, x):
        extents = list(map(image.extents, "HW"))
        size = tuple(old // new for old, new in extents)
        if not any(old % new for old, new in extents):
            emit = operator(name, image.result.shape, pool_size=size, strides=size, **image.attrs)
            yield KernelStep([image.data], [image.result], emit, cost=image.cost, label=image.label)
            return


def _long_axes(shape: Shape, usual: Sequence[int]) -> list[int]:
    """The axes longer than 1, the usual ones first, or else the last axis."""
    axes = dict.fromkeys(axis % len(shape) for axis in (*usual, *range(len(shape))))
    return [axis for axis in axes if shape[axis] > 1] or [len(shape) - 1]


def softmax(name: str, _site: Site, x: KernelValue) -> Iterator[KernelStep]:
    x = x.as_image()
    last = len(x.shape) - 1
    is_nchw = last == 3 and x.shape[1] <= x.shape[3]
    axes = [-1 if axis == last else axis for axis in _long_axes(x.shape, (1 if is_nchw else -1, 1))]
    yield KernelStep([x], [x.form], operator(name), [one_of("axis", axes)])


def lrn(_site: Site, x: KernelValue) -> Iterator[KernelStep]:
    x = x.as_stored()
    choices = [
        Choice({"size": size, "axis": axis} for axis in (1, 3) for size in (5, 3, 9, 11, 7)),
        NumberChoice("alpha", (1e-4, 2e-5, 5e-5, 1e-3, 1e-2, 0.1, 1)),
        NumberChoice("beta", (0.75, 0.5)),
        NumberChoice("bias", (1, 2)),
    ]
    if len(x.shape) == 4:
        yield KernelStep([x], [x.form], operator("lrn"), choices)


def l2_normalize(_site: Site, x: KernelValue) -> Iterator[KernelStep]:
    x = x.as_image()
    axes: list[Shape] = [(axis,) for axis in _long_axes(x.shape, (1, -1))]
    if sum(extent > 1 for extent in x.shape[1:]) > 1:
        axes.append(tuple(range(1, len(x.shape))))
    choices = [one_of("axis", axes), NumberChoice("eps", (1e-10, 1e-12, 1e-5))]
    yield KernelStep([x], [x.form], operator("l2_normalize"), choices)
