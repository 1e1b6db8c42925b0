"""Train a small CNN, with NNVM's own optimiser, to tell rows from columns in noisy images."""

import numpy as np
import tvm
from tvm.contrib import graph_runtime

import nnvm.compiler
import nnvm.symbol as sym
import nnvm.testing
from nnvm.compiler import lr_scheduler, optimizer

BATCH, SIDE, STEPS = 32, 8, 120
random = np.random.RandomState(0)


def make_batch():
    images = random.normal(0, 0.3, (BATCH, 1, SIDE, SIDE))
    classes = random.randint(2, size=BATCH)
    for image, vertical in zip(images[:, 0], classes, strict=True):
        (image.T if vertical else image)[random.randint(SIDE)] += 1
    return {"data": images, "label": np.eye(2)[classes]}


net = sym.conv2d(sym.Variable("data"), channels=8, kernel_size=(3, 3), padding=(1, 1), name="conv1")
net = sym.max_pool2d(sym.relu(net), pool_size=(2, 2), strides=(2, 2))
net = sym.relu(sym.conv2d(net, channels=8, kernel_size=(3, 3), name="conv2"))
scores = sym.dense(sym.flatten(sym.global_avg_pool2d(net)), units=2, name="fc")
loss = -sym.mean(sym.sum(sym.log_softmax(scores) * sym.Variable("label"), axis=1))

_, params = nnvm.testing.create_workload(scores, BATCH, (1, SIDE, SIDE))
weights = [variable for variable in loss.list_input_variables() if variable.attr("name") in params]
schedule = lr_scheduler.FactorScheduler(base_lr=0.02, step=60, factor=0.5)
step = optimizer.Adam(lr_scheduler=schedule).minimize(loss, var=weights)

shapes = {name: value.shape for name, value in make_batch().items()}
graph, lib, params = nnvm.compiler.build(sym.Group([loss, step]), "llvm", shapes, params=params)
module = graph_runtime.create(graph, lib, tvm.cpu(0))
module.set_input(**params)
for number in range(STEPS + 1):
    module.run(**make_batch())  # each run updates the weights in place
    if number % 20 == 0:
        print(f"step {number:3d}  loss {module.get_output(0).asnumpy()[0]:.4f}")
