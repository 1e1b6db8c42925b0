"""The benchmark's networks as ONNX models, for ONNX Runtime."""

from onnx import TensorProto, helper, numpy_helper

from nnvm_compat.ir.node import walk

SAME = {
    "relu": "Relu", "tanh": "Tanh", "flatten": "Flatten", "softmax": "Softmax",
    "elemwise_add": "Add", "broadcast_add": "Add", "dropout": "Identity",
    "global_avg_pool2d": "GlobalAveragePool",
}  # fmt: skip


def window(op):
    return {"strides": op.strides, "pads": op.padding * (4 // len(op.padding))}


def convert(node):
    op = node.op
    match node.op_name:
        case "conv2d":
            return "Conv", window(op) | {"group": op.groups, "dilations": op.dilation}
        case "conv2d_transpose" if not any(op.output_padding):
            return "ConvTranspose", window(op)
        case "max_pool2d":
            return "MaxPool", window(op) | {"kernel_shape": op.pool_size, "ceil_mode": op.ceil_mode}
        case "batch_norm":
            return "BatchNormalization", {"epsilon": op.epsilon}
        case "dense":
            return "Gemm", {"transB": 1}
        case "concatenate":
            return "Concat", {"axis": op.axis}
    return SAME[node.op_name], {}


def to_onnx(symbol, shape, params):
    """`params` are NumPy arrays."""
    nodes, weights = [], dict(params)
    for node in walk(symbol.handle):
        inputs = [entry.node.name for entry in node.inputs]
        if node.op_name == "reshape":
            target = helper.make_node("Constant", [], [f"{node.name}:"], value_ints=node.op.shape)
            nodes += [target, helper.make_node("Reshape", [*inputs, *target.output], [node.name])]
        elif not node.is_variable:
            if node.op_name == "batch_norm":  # ONNX's always scales and shifts
                gamma, beta = inputs[1:3]
                weights[gamma] = weights[gamma] ** node.op.scale
                weights[beta] = weights[beta] * node.op.center
            operator, attrs = convert(node)
            nodes.append(helper.make_node(operator, inputs, [node.name], **attrs))
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
