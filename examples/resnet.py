"""A 2018-style script: build ResNet-18, run it, save three files, and run from those."""

import numpy as np
import tvm
from tvm.contrib import graph_runtime, util

import nnvm.compiler
import nnvm.testing

data_shape = (1, 3, 224, 224)
net, params = nnvm.testing.resnet.get_workload(batch_size=1, num_layers=18)
with nnvm.compiler.build_config(opt_level=3):
    graph, lib, params = nnvm.compiler.build(net, "llvm", shape={"data": data_shape}, params=params)

ctx = tvm.cpu(0)
image = np.random.uniform(-1, 1, size=data_shape).astype("float32")
module = graph_runtime.create(graph, lib, ctx)
module.set_input(**params)
module.run(data=tvm.nd.array(image, ctx=ctx))
scores = module.get_output(0, tvm.nd.empty((1, 1000))).asnumpy()
print("Top five classes (random weights):", scores[0].argsort()[::-1][:5])

folder = util.tempdir()
lib.export_library(folder.relpath("deploy.so"))
with open(folder.relpath("deploy.json"), "w") as file:
    file.write(graph.json())
with open(folder.relpath("deploy.params"), "wb") as file:
    file.write(nnvm.compiler.save_param_dict(params))

# A deploy script starts here. It needs only tvm.
with open(folder.relpath("deploy.json")) as file:
    deployed = graph_runtime.create(file.read(), tvm.module.load(folder.relpath("deploy.so")), ctx)
with open(folder.relpath("deploy.params"), "rb") as file:
    deployed.load_params(bytearray(file.read()))
deployed.run(data=image)
tvm.testing.assert_allclose(deployed.get_output(0).asnumpy(), scores, rtol=1e-4)
print("The saved files give the same scores.")
