"""A 2018-style script: define LeNet, build it, classify an image, and save it for deployment."""

import numpy as np
import tvm
from tvm.contrib import graph_runtime

import nnvm.compiler
import nnvm.symbol as sym
import nnvm.testing


def stage(data, channels, name):
    conv = sym.conv2d(data, channels=channels, kernel_size=(5, 5), name=name)
    return sym.max_pool2d(sym.tanh(conv), pool_size=(2, 2), strides=(2, 2))


net = stage(stage(sym.Variable("data") / 255, 6, "conv1"), 16, "conv2")
net = sym.softmax(sym.dense(sym.flatten(net), units=10, name="fc"))
net, params = nnvm.testing.create_workload(net, 1, (1, 28, 28))  # seeded random weights

with nnvm.compiler.build_config(opt_level=2):
    graph, lib, params = nnvm.compiler.build(net, "llvm", {"data": (1, 1, 28, 28)}, params=params)

module = graph_runtime.create(graph, lib, ctx=tvm.cpu(0))
module.set_input(**params)
module.run(data=np.eye(28, dtype="float32").reshape(1, 1, 28, 28) * 255)
print(module.get_output(0, tvm.nd.empty((10,))).asnumpy().round(3))

lib.export_library("lenet.so")
with open("lenet.json", "w") as file:
    file.write(graph.json())
with open("lenet.params", "wb") as file:
    file.write(nnvm.compiler.save_param_dict(params))
