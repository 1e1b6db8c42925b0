"""Compiling: targets, builds, and the params that go in and come out."""

import contextlib
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import autotvm, relay
from tvm.contrib import graph_executor

from nnvm_compat.formats.target_text import SYSTEM_LIB_KEY, modernise, with_vendor
from nnvm_compat.port.runtime.arguments import Params, _array
from nnvm_compat.port.runtime.binding import bind, infer_shape
from nnvm_compat.port.runtime.features import uses
from nnvm_compat.port.runtime.imported_models import _imports
from nnvm_compat.port.runtime.own_fusion import _fused_as_nnvm
from nnvm_compat.port.runtime.walk import Expr, input_names


def build(
    graph: Expr,
    target: Any = None,
    shape: Any = None,
    dtype: Any = "float32",
    params: Params | None = None,
    target_host: Any = None,
    fold: bool = False,
) -> tuple[str, Any, Params | None]:
    """The graph's JSON, the library and the params to set. They keep their names unless `fold`."""
    module = bind(graph, shape, dtype, params)
    inputs = [x.name_hint for x in module["main"].params]
    given = {name: _array(value) for name, value in (params or {}).items() if name in inputs}
    target = tvm.target.Target(target or tvm.target.Target.current(), target_host)
    options: dict[str, Any] = {}
    if uses("create_target"):
        if any(SYSTEM_LIB_KEY in [*each.keys] for each in (target, target.host) if each):
            options["runtime"] = relay.backend.Runtime("cpp", {"system-lib": True})
    if uses("imported_models"):
        free = relay.analysis.free_vars(graph) if isinstance(graph, relay.Expr) else []
        models = [_imports[x][1] for x in free if x in _imports]
    if uses("fast"):
        import nnvm_compat.relay

        built = nnvm_compat.relay.build(module, target, params=given, **options)
    else:
        outer = tvm.transform.PassContext.current()
        skipped = [*outer.disabled_pass, "SimplifyExpr", "SimplifyExprPostAlterOp"]  # they can fail
        if uses("split"):
            if "split" in relay.analysis.list_op_freqs(module):
                skipped.append("AlterOpLayout")  # it fails where a split cuts a block of channels
        links = True  # constants into the library, so that no script need set them
        if uses("imported_models"):  # unless they are a model's weights, or must be folded
            calls = relay.analysis.list_op_freqs(module) if models else ()
            links = all(x.keys() & inputs for x in models) and not any("dyn." in x for x in calls)
        if uses("own_fusion"):
            if links:
                module, given, skipped = _fused_as_nnvm(module, given)
                fold = False
        if uses("fold"):
            if fold and outer.opt_level >= 3 and "p0" not in inputs:  # Relay's name for the first
                # A param with a shape is a sample of an input, unless all have one.
                weights = given.keys() - (shape or {})
                weights = weights or (set(given) if inputs - given.keys() else set())
                options["params"] = {name: given[name] for name in weights}
                links = False
        if links and "cpu" in target.keys:
            options["executor"] = relay.backend.Executor("graph", {"link-params": True})
            skipped += ["FoldConstant", "DynamicToStatic"]
        passes = tvm.transform.PassContext(
            outer.opt_level, [*outer.required_pass], skipped, config=dict(outer.config)
        )
        # Without tuning records of some kind, relay.build would download them.
        untuned = isinstance(autotvm.DispatchContext.current, autotvm.FallbackContext)
        with passes, autotvm.apply_history_best([]) if untuned else contextlib.nullcontext():
            built = relay.build(module, target, **options)
    known = given | built.get_params()
    nodes = [node["name"] for node in json.loads(built.get_graph_json())["nodes"]]
    needed = {name: known[name] for name in nodes if name in known}
    if uses("imported_models"):
        for earlier in (*models, params) if models and params is not None else models:
            earlier.update(needed)  # for scripts that go on to set those
    return built.get_graph_json(), built.get_lib(), needed or (None if params is None else {})


def _compile(net: Expr, target: Any, device: Any, *types: Any) -> Callable[..., list[Any]]:
    graph, library, _ = build(net, target, *types)
    executor = graph_executor.create(graph, library, device)

    def run(**inputs: Any) -> list[Any]:
        executor.run(**inputs)
        return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]

    return run


def run_graph(graph: Expr, params: Params) -> list[Any]:
    """Build for this machine, run on a value for every input, and return the outputs."""
    arrays = {name: _array(value) for name, value in params.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    run = _compile(graph, "llvm", tvm.cpu(), shapes, {k: v.dtype for k, v in arrays.items()})
    return [tvm.nd.array(output) for output in run(**arrays)]


def save_params(params: Params) -> bytearray:
    return bytearray(relay.save_param_dict({k: _array(v) for k, v in params.items()}))


def built_shapes(graph: str, /, **unused: object) -> tuple[list[list[int]], list[list[int]]]:
    """The shapes of a built graph's inputs and of its outputs."""
    document = json.loads(graph)
    shapes = document["attrs"]["shape"][1]
    first = document["node_row_ptr"]
    inputs = [shapes[first[node]] for node in document["arg_nodes"]]
    return inputs, [shapes[first[node] + output] for node, output, *_ in document["heads"]]


def create_workload(
    net: Expr,
    batch_size: int,
    image_shape: Sequence[int] | None = None,
    dtype: str = "float32",
    initializer: None = None,
    seed: int = 0,
) -> tuple[Expr, dict[str, Any]]:
    """The network, and a seeded first value for each input other than `data`."""
    shapes, _ = infer_shape(net, data=(batch_size, *(image_shape or (3, 224, 224))))
    named = dict(zip(dict.fromkeys(input_names(net)), shapes, strict=True))
    arrays = {name: np.zeros(shape, dtype) for name, shape in named.items() if name != "data"}
    np.random.seed(seed)
    for name, array in arrays.items():
        if name.endswith("weight"):  # by Xavier's rule
            fan = sum(array.shape[:2]) * math.prod(array.shape[2:]) / 2
            bound = math.sqrt(3 / (9 if "depthwise" in name else fan))
            array[...] = np.random.uniform(-bound, bound, array.shape)
        elif name.endswith(("gamma", "var")):
            array[...] = 1
        elif not name.endswith(("bias", "beta", "mean")):
            raise ValueError(f"the name {name!r} does not say how to initialise it")
    return net, {name: tvm.nd.array(array) for name, array in arrays.items()}


def create_target(target: Any) -> Any:
    """A Target, also from a string with `-target=` or `--system-lib`. `build` reads the latter."""
    if not target:
        return None
    target, system_lib = modernise(target) if isinstance(target, str) else (target, False)
    options = dict(tvm.target.Target(target).export())
    if str(options.get("mtriple")).endswith("hf") or options.get("model") == "pynq":
        options.setdefault("mfloat-abi", "hard")  # once the default
        if "mtriple" in options:
            options["mtriple"] = with_vendor(str(options["mtriple"]))
    if system_lib:
        options["keys"] = [*options["keys"], SYSTEM_LIB_KEY]
    return tvm.target.Target(options)
