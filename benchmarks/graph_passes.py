"""The time of `import nnvm` and of the graph passes. It also runs on NNVM 0.6, Python 3.7."""

import argparse
import subprocess
import sys
import time

import nnvm
import nnvm.testing
from nnvm.compiler import graph_attr


def best(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def passes(net, shape):
    graph = graph_attr.set_shape_inputs(nnvm.graph.create(net), {"data": shape})
    graph = graph_attr.set_dtype_inputs(graph, "float32").apply(["InferShape", "InferType"])
    nnvm.graph.load_json(graph.apply("PlanMemory").json())
    graph_attr.set_layout_inputs(nnvm.graph.create(net), "NCHW").apply("CorrectLayout")


def resnet():
    return nnvm.testing.resnet.get_symbol(1000, 50, (3, 224, 224))


def chain(length):
    net = nnvm.sym.Variable("data")
    for _ in range(length):
        net = nnvm.sym.relu(net)
    passes(net, (1, 3, 8, 8))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference-python", help="an interpreter that has the original NNVM")
    reference = parser.parse_args().reference_python

    def starting(source):
        return best(lambda: subprocess.check_call([sys.executable, "-c", source]), 5)

    print(f"import nnvm: {starting('import nnvm') - starting('pass'):.3f} s")
    net = resnet()
    print(f"Composing resnet-50: {best(resnet) * 1e3:.1f} ms")
    chain(1)  # loads TVM
    first, later = (best(lambda: passes(net, (1, 3, 224, 224)), n) for n in (1, 5))
    print(f"Passes on resnet-50: {later * 1e3:.0f} ms; the first time {first * 1e3:.0f} ms")
    for length in (1_000, 10_000, 100_000):
        seconds = best(lambda: chain(length), 1 if length > 10_000 else 3)  # noqa: B023
        print(
            f"Both on a chain of {length}: {seconds:.2f} s, {seconds / length * 1e6:.0f} us a node"
        )
    if reference:
        print("The original:", flush=True)
        subprocess.check_call([reference, __file__])


if __name__ == "__main__":
    main()
