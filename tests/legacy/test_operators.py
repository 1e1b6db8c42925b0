"""Operator forms that the recordings cannot cover, because the original could not compile them."""

import numpy as np
import pytest

import nnvm
import nnvm.symbol as sym
from nnvm.compiler import graph_util
from support import close, conv2d_reference, noise, run

x, y, w, b = map(sym.Variable, "xywb")


@pytest.mark.parametrize("shape", [(4,), (2, 3, 4), (2, 1, 3, 4)])
def test_dense_of_any_rank(shape):
    data, weight, bias = noise(*shape), noise(5, 4), noise(5)
    close(
        run(sym.dense(x, w, b, units=5), {"x": data, "w": weight, "b": bias}),
        data @ weight.T + bias,
    )


@pytest.mark.parametrize(
    "flip_a, flip_b", [(False, False), (True, False), (False, True), (True, True)]
)
def test_matmul_of_any_rank(flip_a, flip_b):
    lhs, rhs = noise(2, 3, 4), noise(4, 5, 6)
    inputs = {"x": lhs.T if flip_a else lhs, "y": rhs.T if flip_b else rhs}
    close(
        run(sym.matmul(x, y, transpose_a=flip_a, transpose_b=flip_b), inputs),
        np.tensordot(lhs, rhs, 1),
    )


@pytest.mark.parametrize("axis", [0, 1, -2, -1])
def test_log_softmax_on_any_axis(axis):
    data = noise(2, 3, 4, 5)
    expected = data - np.log(np.exp(data).sum(axis, keepdims=True))
    close(run(sym.log_softmax(x, axis=axis), {"x": data}), expected)


@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize(
    "kernel_layout, groups", [("HWIO", 2), ("HWOI", 4), ("OIHW", 1), ("OIHW", 2)]
)
def test_nhwc_convolution_with_groups(kernel_layout, groups, level):
    data, weight, bias = noise(2, 4, 6, 7), noise(8, 4 // groups, 3, 2), noise(8)
    conv = sym.conv2d(
        x,
        w,
        b,
        channels=8,
        kernel_size=(3, 2),
        groups=groups,
        layout="NHWC",
        kernel_layout=kernel_layout,
    )
    params = {"w": weight.transpose(["OIHW".index(axis) for axis in kernel_layout]), "b": bias}
    expected = conv2d_reference(data, weight, groups=groups).transpose(0, 2, 3, 1) + bias
    close(run(conv, {"x": data.transpose(0, 2, 3, 1)}, params, level=level), expected)


def test_nhwc_convolution_reads_hwio_weights_when_no_kernel_layout_is_named():
    data, weight = noise(1, 3, 5, 5), noise(3, 3, 3, 3)
    conv = sym.conv2d(x, w, channels=3, kernel_size=(3, 3), layout="NHWC", use_bias=False)
    out = run(conv, {"x": data.transpose(0, 2, 3, 1), "w": weight.transpose(2, 3, 1, 0)})
    close(out.transpose(0, 3, 1, 2), conv2d_reference(data, weight))


def test_convolution_into_a_wider_type():
    data, weight = (
        noise(*s, low=-99, high=99, dtype="int8") for s in ((1, 4, 5, 5), (16, 4, 3, 3))
    )
    bias = noise(16, low=-9, high=9, dtype="int8")
    conv = sym.conv2d(x, w, b, channels=16, kernel_size=(3, 3), out_dtype="int32")
    expected = conv2d_reference(data.astype("int32"), weight.astype("int32")) + bias[:, None, None]
    for level in (2, 3):
        np.testing.assert_array_equal(
            run(conv, {"x": data}, {"w": weight, "b": bias}, level=level), expected
        )


def blocked(array, size):
    n, c, h, width = array.shape
    return array.reshape(n, c // size, size, h, width).transpose(0, 1, 3, 4, 2)


@pytest.mark.parametrize("groups, inner", [(1, 4), (8, 1), (2, 2)])
def test_blocked_convolution(groups, inner):
    data, weight, bias = noise(1, 8, 6, 6), noise(8, 8 // groups, 3, 3), noise(8)
    layouts = {"layout": "NCHW4c", "out_layout": "NCHW4c", "kernel_layout": f"OIHW{inner}i4o"}
    conv = nnvm.contrib.conv2d_NCHWc(
        x, w, b, channels=8, kernel_size=(3, 3), groups=groups, **layouts
    )
    packed = weight.reshape(2, 4, -1, inner, 3, 3).transpose(0, 2, 4, 5, 3, 1)
    expected = conv2d_reference(data, weight, groups=groups) + bias[:, None, None]
    close(
        run(conv, {"x": blocked(data, 4), "w": packed, "b": bias.reshape(2, 4)}),
        blocked(expected, 4),
    )


@pytest.mark.parametrize("tile_size, kernel", [(2, 3), (4, 3), (2, 5)])
def test_winograd_pair_is_a_convolution(tile_size, kernel):
    data, weight = noise(1, 3, 8, 8), noise(4, 3, kernel, kernel)
    transformed = nnvm.contrib.conv2d_winograd_weight_transform(w, tile_size=tile_size)
    conv = nnvm.contrib.conv2d_winograd_without_weight_transform(
        x,
        transformed,
        channels=4,
        kernel_size=(kernel, kernel),
        tile_size=tile_size,
        use_bias=False,
    )
    close(run(conv, {"x": data}, {"w": weight}), conv2d_reference(data, weight))


def test_nnpack_operators_infer_and_say_why_they_do_not_build():
    transformed = nnvm.contrib.conv2d_winograd_nnpack_weight_transform(w, convolution_algorithm=3)
    conv = nnvm.contrib.conv2d_winograd_nnpack_without_weight_transform(
        x, transformed, channels=4, kernel_size=(3, 3)
    )
    given = {"x": (1, 3, 8, 8), "w": (4, 3, 3, 3)}
    graph = nnvm.graph.create(sym.Group([transformed, conv]))
    assert graph_util.infer_shape(graph, **given)[1] == [[4, 3, 8, 8], [1, 4, 6, 6]]
    with pytest.raises(nnvm.NNVMError, match="does not link NNPACK"):
        nnvm.compiler.build(conv, "llvm", given)


@pytest.mark.parametrize(
    "groups, dilation, layout", [(2, 1, "NCHW"), (1, 2, "NHWC"), (4, 2, "NCHW")]
)
def test_transposed_convolution_with_groups_dilation_and_layouts(groups, dilation, layout):
    data, weight = noise(1, 4, 3, 3), noise(4, 8 // groups, 2, 2)
    expected = np.zeros((1, 8, 5 + dilation, 5 + dilation), "float32")
    for channel, row, column in np.ndindex(4, 2, 2):
        first = channel // (4 // groups) * (8 // groups)
        target = expected[0, first : first + 8 // groups, row * dilation :, column * dilation :]
        target[:, :5:2, :5:2] += weight[channel, :, row, column, None, None] * data[0, channel]
    conv = sym.conv2d_transpose(
        x, w, channels=8, kernel_size=(2, 2), strides=(2, 2), dilation=(dilation,) * 2,
        groups=groups, layout=layout, use_bias=False,
    )  # fmt: skip
    order = ["NCHW".index(axis) for axis in layout]
    close(run(conv, {"x": data.transpose(order), "w": weight}), expected.transpose(order))


def test_logical_operators_keep_their_inputs_type():
    group = sym.Group([sym.logical_and(x, y), sym.logical_or(x, y), sym.logical_not(x)])
    for dtype in ("bool", "float32"):
        inputs = {"x": np.array([0, 0, 2, 2], dtype), "y": np.array([0, 3, 0, 3], dtype)}
        results = run(group, inputs)
        assert [out.dtype for out in results] == [dtype] * 3
        assert [out.tolist() for out in results] == [[0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 0, 0]]


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint64", "float16", "float64"])
def test_scalars_of_every_type_need_no_params(dtype, level):
    out = run(
        sym.pad(x * 3 + 1, pad_width=((1, 0),), pad_value=7),
        {"x": np.array([1, 2], dtype)},
        level=level,
    )
    assert (out.dtype, out.tolist()) == (dtype, [7, 4, 7])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_negating_an_unsigned_tensor_wraps_round(dtype):
    assert run(-x, {"x": np.array([0, 1], dtype)}).tolist() == [0, np.iinfo(dtype).max]


def test_a_float64_scalar_keeps_its_precision():
    assert run(x + 0.1, {"x": np.zeros(1)})[0] == 0.1


def test_masks():
    data = np.array([[1, 5, 5], [7, 0, 2]], "float32")
    high, low = run(
        sym.Group([sym._max_mask(x, axis=1), sym._min_mask(x, axis=1, exclude=True)]), {"x": data}
    )
    assert (high.tolist(), low.tolist()) == ([[0, 1, 1], [1, 0, 0]], [[1, 0, 0], [0, 1, 1]])


def test_a_filled_tensor_takes_its_shape_from_its_consumer():
    close(
        run(sym.elemwise_add(x, sym.full(fill_value=2)), {"x": np.ones((2, 2), "float32")}),
        np.full((2, 2), 3),
    )


def test_nearest_resize_picks_exact_pixels_in_a_long_row():
    data = np.arange(3001, dtype="float32").reshape(1, 1, 1, -1)
    out = run(sym.resize(x, size=(1, 4999), method="NEAREST_NEIGHBOR"), {"x": data})
    np.testing.assert_array_equal(out.ravel(), np.arange(4999) * 3001 // 4999)


def test_aligned_bilinear_resize_to_one_pixel():
    data = noise(1, 1, 3, 3)
    close(run(sym.resize(x, size=(1, 2), align_corners=True), {"x": data}), data[:, :, :1, ::2])


def test_batch_norm_on_the_last_axis_and_on_blocked_data():
    data, scale = noise(1, 8, 2, 3), noise(8, low=0.5)
    expected = (
        (data - scale[:, None, None]) / np.sqrt(scale + 1e-5)[:, None, None] * scale[:, None, None]
    )
    last = sym.batch_norm(x, w, w, w, w, axis=-1, center=False)
    close(run(last, {"x": data.transpose(0, 2, 3, 1), "w": scale}), expected.transpose(0, 2, 3, 1))
    packed = sym.batch_norm(x, w, w, w, w, center=False)
    close(run(packed, {"x": blocked(data, 4), "w": scale.reshape(2, 4)}), blocked(expected, 4))


# Class, score and corners. Box 2 overlaps box 0, box 3 overlaps box 1 in another class.
BOXES = np.array(
    [[[0, 0.8, 0, 0, 10, 10], [1, 0.9, 20, 20, 30, 30], [0, 0.4, 1, 1, 10, 10],
      [2, 0.3, 20, 20, 30, 29], [1, 1, 0, 0, 1, 1]]],
    "float32",
)  # fmt: skip
DETECTIONS = {"x": BOXES, "y": np.array([4], "int32")}
GONE = [-1] * 6


@pytest.mark.parametrize(
    "attrs, indices",
    [
        ({}, [1, 0, -1, 3, -1]),
        ({"force_suppress": True}, [1, 0, -1, -1, -1]),
        ({"top_k": 1}, [1, -1, -1, -1, -1]),
        ({"max_output_size": 2}, [1, 0, -1, -1, -1]),
        ({"iou_threshold": 0}, [0, 1, 2, 3, -1]),
    ],
)
def test_suppression_indices(attrs, indices):
    assert run(sym.non_max_suppression(x, y, **attrs), DETECTIONS).tolist() == [indices]


def test_a_suppressed_box_keeps_its_corners_unless_moved_to_the_bottom():
    first, second, _, fourth, _ = BOXES[0]
    out = run(sym.non_max_suppression(x, y, return_indices=False), DETECTIONS)
    close(out[0], np.array([second, first, [-1, -1, 1, 1, 10, 10], fourth, GONE]))
    out = run(
        sym.non_max_suppression(x, y, return_indices=False, invalid_to_bottom=True), DETECTIONS
    )
    close(out[0], np.array([second, first, fourth, GONE, GONE]))


def test_nms_of_tvm_0_5_marks_only_the_class():
    first, second, _, fourth, _ = BOXES[0]
    out = run(sym.nms(x, y, nms_threshold=0.5), DETECTIONS)
    close(out[0], np.array([second, first, [-1, 0.4, 1, 1, 10, 10], fourth, GONE]))


def test_box_decoding_marks_the_rows_beyond_its_count():
    inputs = {
        "x": np.array([[[0.2, 1], [0.8, 0]]], "float32"),
        "y": np.zeros((1, 8), "float32"),
        "w": np.array([[[0.1, 0.2, 0.5, 0.6], [0, 0, 1, 1]]], "float32"),
    }
    boxes, count = run(sym.multibox_transform_loc(x, y, w), inputs)
    assert count.tolist() == [1]
    close(boxes[0], np.array([[0, 0.8, 0.1, 0.2, 0.5, 0.6], GONE]))
