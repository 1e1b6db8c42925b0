"""MXNet's neural network layers."""

from typing import Any

from nnvm_compat.frontends.activations import elu, selu, softplus, softsign
from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.mxnet.calls import Call, converts
from nnvm_compat.frontends.mxnet.tensors import sliced
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Group, Symbol, Variable


def _kernel(call: Call) -> tuple[int, ...]:
    kernel = call.integers("kernel")
    if len(kernel) != 2:
        raise UnsupportedError(f"a {len(kernel)}-D kernel")
    return kernel


def _convolution_options(call: Call) -> dict[str, Any]:
    return {
        "channels": call.integer("num_filter"),
        "kernel_size": _kernel(call),
        "strides": call.integers("stride", (1, 1)),
        "padding": call.integers("pad", (0, 0)),
        "dilation": call.integers("dilate", (1, 1)),
        "groups": call.integer("num_group", 1),
    }


@converts("Convolution Convolution_v1")
def _convolution(call: Call, data: Symbol, weight: Symbol, *bias: Symbol) -> Symbol:
    options, layout = _convolution_options(call), call.choice("layout", ("NCHW", "NHWC"), "NCHW")
    layouts = {"layout": layout, "kernel_layout": "OIHW" if layout == "NCHW" else "OHWI"}
    return sym.conv2d(data, weight, *bias, use_bias=bool(bias), **options, **layouts)


@converts("Deconvolution")
def _deconvolution(call: Call, data: Symbol, weight: Symbol, *bias: Symbol) -> Symbol:
    options, adjust = _convolution_options(call), call.integers("adj", (0, 0))
    call.choice("layout", ("NCHW",), "NCHW")
    if any(call.integers("target_shape", ())):
        raise UnsupportedError("target_shape")
    if not any(adjust):
        return sym.conv2d_transpose(data, weight, *bias, use_bias=bool(bias), **options)
    # NNVM's output_padding appends zeros, while `adj` keeps rows that `pad` would have cut.
    padding, options["padding"] = options["padding"], (0, 0)
    surplus = [pad - extra for pad, extra in zip(padding, adjust, strict=True)]
    zeros = tuple(max(0, -rows) for rows in surplus)
    inside = () if any(zeros) else bias
    out = sym.conv2d_transpose(
        data, weight, *inside, use_bias=bool(inside), output_padding=zeros, **options
    )
    out = sliced(out, [0, 0, *padding], [None, None, *(-n if n > 0 else None for n in surplus)])
    if bias and not inside:
        return sym.broadcast_add(out, sym.expand_dims(bias[0], axis=1, num_newaxis=2))
    return out


@converts("FullyConnected")
def _fully_connected(call: Call, data: Symbol, weight: Symbol, *bias: Symbol) -> Symbol:
    rows = sym.flatten(data) if call.flag("flatten", True) else data
    return sym.dense(rows, weight, *bias, units=call.integer("num_hidden"), use_bias=bool(bias))


@converts("Pooling Pooling_v1")
def _pooling(call: Call, data: Symbol) -> Symbol:
    kind = call.choice("pool_type", ("max", "avg"), "max")
    layout = call.choice("layout", ("NCHW", "NHWC"), "NCHW")
    if call.flag("global_pool"):
        return sym[f"global_{kind}_pool2d"](data, layout=layout)
    ceil_mode = call.choice("pooling_convention", ("valid", "full"), "valid") == "full"
    window = {"pool_size": _kernel(call), "strides": call.integers("stride", (1, 1))}
    options = {"ceil_mode": ceil_mode, "layout": layout, **window}
    padding, counts_padding = call.integers("pad", (0, 0)), call.flag("count_include_pad", True)
    if kind == "max":
        return sym.max_pool2d(data, padding=padding, **options)
    if not (ceil_mode and counts_padding):
        return sym.avg_pool2d(data, padding=padding, count_include_pad=counts_padding, **options)
    # MXNet counts the padding, but not what a last window covers beyond it. NNVM counts both.
    if any(padding):
        widths = dict(zip("HW", padding, strict=False))
        data = sym.pad(data, pad_width=[(widths.get(axis, 0),) * 2 for axis in layout])
    return sym.avg_pool2d(data, count_include_pad=False, **options)


@converts("BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm")
def _batch_norm(call: Call, data: Symbol, gamma: Symbol, beta: Symbol, *moving: Symbol) -> Symbol:
    call.refuse("output_mean_var")
    # Before MXNet 0.9, files did not list the moving statistics as inputs.
    moving = moving or tuple(Variable(f"{call.name}_moving_{part}") for part in ("mean", "var"))
    options = {"axis": call.integer("axis", 1), "epsilon": call.number("eps", 1e-3)}
    scale = not call.flag("fix_gamma", True)
    return sym.batch_norm(data, gamma, beta, *moving, center=True, scale=scale, **options)


@converts("LRN")
def _lrn(call: Call, data: Symbol) -> Symbol:
    constants = {"alpha": call.number("alpha", 1e-4), "beta": call.number("beta", 0.75)}
    size, bias = call.integer("nsize"), call.number("knorm", 2)
    return sym.lrn(data, size=size, axis=1, bias=bias, **constants)


@converts("L2Normalization")
def _l2_normalization(call: Call, data: Symbol) -> Symbol:
    mode = call.choice("mode", ("instance", "channel", "spatial"), "instance")
    axes = {"instance": (0,), "channel": (1,), "spatial": (0, 1)}[mode]
    squares = sym.sum(data * data, axis=axes, exclude=mode != "channel", keepdims=True)
    return sym.broadcast_div(data, sym.sqrt(squares + call.number("eps", 1e-10)))


@converts("Dropout")
def _dropout(call: Call, data: Symbol) -> Symbol:
    call.choice("mode", ("training",), "training")
    return sym.dropout(data, rate=call.number("p", 0.5))


@converts("Embedding")
def _embedding(call: Call, indices: Symbol, weight: Symbol) -> Symbol:
    return sym.take(weight, sym.cast(indices, dtype="int32"), axis=0)


@converts("Activation")
def _activation(call: Call, data: Symbol) -> Symbol:
    kind = call.choice("act_type", ("relu", "sigmoid", "tanh", "softrelu", "softsign"))
    if kind == "softrelu":
        return softplus(data)
    return softsign(data) if kind == "softsign" else sym[kind](data)


@converts("LeakyReLU")
def _leaky_relu(call: Call, data: Symbol, *gamma: Symbol) -> Symbol:
    kind = call.choice("act_type", ("leaky", "prelu", "elu", "selu", "rrelu"), "leaky")
    if kind == "prelu":
        return sym.prelu(data, *gamma)
    if kind == "selu":
        return selu(data)
    if kind == "rrelu":
        middle = (call.number("lower_bound", 0.125) + call.number("upper_bound", 0.334)) / 2
        # Late MXNet shows a second output: the slopes that were drawn.
        return Group([sym.leaky_relu(data, alpha=middle), sym.full_like(data, fill_value=middle)])
    slope = call.number("slope", 0.25)
    return elu(data, slope) if kind == "elu" else sym.leaky_relu(data, alpha=slope)


@converts("softmax")
def _softmax(call: Call, data: Symbol) -> Symbol:
    return sym.softmax(_tempered(call, data), axis=call.integer("axis", -1))


@converts("log_softmax")
def _log_softmax(call: Call, data: Symbol) -> Symbol:
    return sym.log_softmax(_tempered(call, data), axis=call.integer("axis", -1))


def _tempered(call: Call, data: Symbol) -> Symbol:
    call.refuse("use_length")
    temperature = call.number("temperature", 1)
    return data if temperature == 1 else data / temperature


@converts("SoftmaxActivation")
def _softmax_activation(call: Call, data: Symbol) -> Symbol:
    mode = call.choice("mode", ("instance", "channel"), "instance")
    return sym.softmax(data, axis=1 if mode == "channel" else -1)


@converts("SoftmaxOutput Softmax", loss=True)
def _softmax_output(call: Call, data: Symbol) -> Symbol:
    if call.flag("multi_output"):
        return sym.softmax(data, axis=1)
    if call.flag("preserve_shape") or call.takes_matrix:
        return sym.softmax(data)
    return sym.reshape_like(sym.softmax(sym.flatten(data)), data)


@converts("LinearRegressionOutput MAERegressionOutput SVMOutput MakeLoss make_loss", loss=True)
def _regression_output(call: Call, data: Symbol) -> Symbol:
    return sym.copy(data)


@converts("LogisticRegressionOutput", loss=True)
def _logistic_output(call: Call, data: Symbol) -> Symbol:
    return sym.sigmoid(data)


@converts("UpSampling")
def _upsampling(call: Call, data: Symbol, *others: Symbol) -> Symbol:
    scale = call.integer("scale")
    if call.choice("sample_type", ("nearest", "bilinear")) == "nearest":
        if others:
            raise UnsupportedError("several inputs")
        return sym.upsampling(data, scale=scale)
    # Bilinear upsampling is a depthwise deconvolution, whose weight is the second input.
    channels, kernel, padding = call.integer("num_filter"), 2 * scale - scale % 2, scale // 2
    window = {"kernel_size": (kernel,) * 2, "strides": (scale,) * 2, "padding": (padding,) * 2}
    return sym.conv2d_transpose(
        data, *others, channels=channels, groups=channels, use_bias=False, **window
    )


@converts("Crop")
def _crop(call: Call, data: Symbol, *like: Symbol) -> Symbol:
    call.refuse("center_crop")
    begin = [0, 0, *call.integers("offset", (0, 0))]
    if not like:
        size = call.integers("h_w")
        return sliced(
            data, begin, [None, None, *(a + b for a, b in zip(begin[2:], size, strict=True))]
        )
    return sym.slice_like(sliced(data, begin, []) if any(begin) else data, *like, axis=(2, 3))


@converts("_contrib_MultiBoxPrior")
def _multibox_prior(call: Call, data: Symbol) -> Symbol:
    defaults = {"sizes": (1.0,), "ratios": (1.0,), "steps": (-1.0, -1.0), "offsets": (0.5, 0.5)}
    options = {key: call.numbers(key, default) for key, default in defaults.items()}
    return sym.multibox_prior(data, clip=call.flag("clip"), **options)


@converts("_contrib_MultiBoxDetection")
def _multibox_detection(call: Call, scores: Symbol, offsets: Symbol, anchors: Symbol) -> Symbol:
    call.choice("background_id", ("0",), "0")
    decoded = sym.multibox_transform_loc(
        scores,
        offsets,
        anchors,
        clip=call.flag("clip", True),
        threshold=call.number("threshold", 0.01),
        variances=call.numbers("variances", (0.1, 0.1, 0.2, 0.2)),
    )
    return sym.non_max_suppression(
        *decoded,
        iou_threshold=call.number("nms_threshold", 0.5),
        force_suppress=call.flag("force_suppress"),
        top_k=call.integer("nms_topk", -1),
        return_indices=False,
    )
