"""ResNet-18 for plain "llvm": this project against plain `relay.build`, side by side in one run.

Each side runs in a process of its own, with the threads that it takes by default.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SHAPE = (1, 3, 224, 224)
LEVEL = 2


def timed(work):
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def build_with_nnvm(folder):
    import tvm

    import nnvm.compiler
    import nnvm.testing
    from nnvm.to_relay import to_relay

    net, params = nnvm.testing.resnet.get_workload(batch_size=1, num_layers=18)
    function, _ = to_relay(net, {"data": SHAPE}, "float32", params)
    (folder / "net.json").write_text(tvm.ir.save_json(function))
    (folder / "net.params").write_bytes(nnvm.compiler.save_param_dict(params))
    with nnvm.compiler.build_config(opt_level=LEVEL):
        (graph, lib, params), seconds = timed(
            lambda: nnvm.compiler.build(net, "llvm", {"data": SHAPE}, params=params)
        )
    module = tvm.contrib.graph_runtime.create(graph, lib, tvm.cpu())
    module.set_input(**params)
    return module, seconds


def build_with_relay(folder):
    import tvm
    from tvm.contrib import graph_executor

    network = tvm.IRModule.from_expr(tvm.ir.load_json((folder / "net.json").read_text()))
    params = dict(tvm.runtime.load_param_dict((folder / "net.params").read_bytes()))
    with tvm.transform.PassContext(opt_level=LEVEL):
        factory, seconds = timed(lambda: tvm.relay.build(network, "llvm", params=params))
    return graph_executor.GraphModule(factory["default"](tvm.cpu())), seconds


def measure(side, folder, runs):
    import tvm

    module, build_seconds = (build_with_nnvm if side == "nnvm" else build_with_relay)(folder)
    module.run(data=np.linspace(-1, 1, np.prod(SHAPE), dtype="float32").reshape(SHAPE))
    return {
        "build": build_seconds,
        "run": statistics.median(timed(module.run)[1] for _ in range(runs)),
        "threads": tvm.runtime.num_threads(),
        "output": module.get_output(0).numpy().tolist(),
    }


def in_new_process(side, folder, runs, **environment):
    command = [sys.executable, __file__, "--runs", str(runs), "--side", side, "--folder", folder]
    if side == "relay":
        environment |= {"NNVM_COMPAT_DISABLE": "1", "TOPHUB_LOCATION": "NONE"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=30, help="runs to take the median of")
    parser.add_argument("--side", choices=["nnvm", "relay"], help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.side, options.folder, options.runs)))
        return

    with tempfile.TemporaryDirectory() as folder:
        ours = in_new_process("nnvm", folder, options.runs)
        rows = {
            "nnvm-compat": ours,
            "relay.build": in_new_process("relay", folder, options.runs),
            "relay.build, same threads": in_new_process(
                "relay", folder, options.runs, TVM_NUM_THREADS=str(ours["threads"])
            ),
        }
    print(f"{'':26} {'threads':>7} {'build s':>8} {'run ms':>8} {'run / ours':>11}")
    for label, row in rows.items():
        np.testing.assert_allclose(row["output"], ours["output"], rtol=1e-4)
        times = f"{row['build']:8.1f} {row['run'] * 1e3:8.1f} {row['run'] / ours['run']:11.2f}"
        print(f"{label:26} {row['threads']:7d} {times}")


if __name__ == "__main__":
    main()
