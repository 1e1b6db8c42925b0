"""What calls into packages that were not scanned return: NNVM's, TVM's and Python's own."""

import sys
from dataclasses import dataclass, field

import libcst as cst

from nnvm_compat.port import names
from nnvm_compat.port import values as v
from nnvm_compat.port.values import NOTHING, Heap, Kind, Value, only

# Packages that never return a Symbol. Any other that was not scanned might.
UNRELATED = {
    *sys.stdlib_module_names, "tvm", "topi", "vta", "numpy", "scipy", "pytest", "nose", "mxnet",
    "tensorflow", "keras", "onnx", "coremltools", "torch", "torchvision", "caffe2", "PIL", "cv2",
    "matplotlib", "relay_helpers",
}  # fmt: skip
IMPORTING = ("importlib.import_module", "builtins.__import__", "pytest.importorskip")
COPYING = ("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter")
FRONTENDS_WITHOUT_SHAPES = ("from_mxnet", "from_coreml")
# With these attributes, Relay's gradients of convolutions and pooling fail or are wrong.
UNUSUAL = frozenset({"groups", "dilation", "layout", "kernel_layout", "out_layout", "ceil_mode"})
_KINDS = {
    "tvm.contrib.graph_runtime.create": v.EXECUTOR,
    "tvm.contrib.graph_runtime.GraphModule": v.EXECUTOR,
    "tvm.contrib.debugger.debug_runtime.create": v.EXECUTOR,
    "tvm.runtime.ndarray.array": v.ARRAY,
    "tvm.runtime.ndarray.empty": v.ARRAY,
    "tvm.rpc.connect": v.SESSION,
    "tvm.rpc.LocalSession": v.SESSION,
    "tvm.autotvm.measure.request_remote": v.SESSION,
    "nnvm.symbol.Variable": v.SYMBOL,
    "nnvm.symbol.Group": v.GROUP,
    "nnvm.graph.create": v.GRAPH,
}
_WITHOUT_GRAPHS = (
    "infer_shape", "infer_dtype", "save_param_dict", "load_param_dict", "build_config",
    "_run_graph", "ctx_list", "check_function", "check_graph_equal",
)  # fmt: skip


@dataclass
class Arguments:
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    star: Value = NOTHING  # the items of any *args
    mapping: Value = NOTHING  # any **kwargs, as dicts

    def everything(self, heap: Heap) -> Value:
        return self.star.union(*self.positional, *self.keywords.values(), heap.items(self.mapping))


def of_external(heap: Heap, site: cst.CSTNode, name: str, given: Arguments) -> Value:
    name, other = names.canonical(name), only(v.OTHER)
    if names.root(name) == "builtins":
        return _of_builtin(heap, site, name.partition(".")[2], given)
    if name == "collections.OrderedDict":
        return _of_builtin(heap, site, "dict", given)
    if name == "pytest.param":
        return heap.row(site, *given.positional).union(
            *given.positional[:1] * (len(given.positional) == 1)
        )
    if name in IMPORTING:
        return only(v.FOREIGN)
    if not v.is_nnvm(name):
        return only(_KINDS.get(name, v.OTHER if names.root(name) in UNRELATED else v.FOREIGN))
    history = v.having(heap.reachable(given.everything(heap)), v.OPERATOR)
    symbol, last = history | {v.SYMBOL}, name.rpartition(".")[2]
    if operator := names.operator_name(name):
        unusual = given.mapping or given.keywords.keys() & UNUSUAL
        step = Kind(v.OPERATOR, (operator, bool(unusual)))
        return history | {step, v.SPLIT if operator == "split" else v.SYMBOL}
    if name == "nnvm.graph.create" and v.MODEL in given.everything(heap):
        return only(v.MODEL)
    if name in _KINDS:
        return history | {_KINDS[name]}
    if name == "nnvm.compiler.build":
        return heap.row(site, only(v.BUILT), other, other)
    if last == "gradients":
        return heap.box(site, symbol | {Kind(v.OPERATOR, ("gradients", False))})
    if last == "create_workload":
        return heap.row(
            site, given.keywords.get("net", NOTHING).union(*given.positional[:1]), other
        )
    if last in FRONTENDS_WITHOUT_SHAPES:
        imported = only(v.SYMBOL, Kind(v.OPERATOR, (last, False)))
        return heap.row(site, imported, only(v.LATE_PARAMS))
    if last == "get_workload" or last.startswith("from_"):
        return heap.row(site, only(v.MODEL), other)
    return other if last in _WITHOUT_GRAPHS else only(v.OPAQUE)


def _of_builtin(heap: Heap, site: cst.CSTNode, name: str, given: Arguments) -> Value:
    sequences = [heap.keys(value) for value in given.positional]
    first = sequences[0] if sequences else NOTHING
    if name in COPYING:
        return heap.box(site, first)
    if name == "next":
        return first
    if name == "sum":
        return v.having(first, v.OPERATOR) | first & v.SYMBOLS or only(v.OTHER)
    if name == "zip" and not given.star:
        return heap.box(site, heap.row((site, "row"), *sequences))
    if name == "zip":
        return heap.box(site, heap.box((site, "row"), heap.items(given.star).union(*sequences)))
    if name == "enumerate":
        return heap.box(site, heap.row((site, "row"), only(v.OTHER), first))
    if name == "dict":
        result = heap.box(site, NOTHING, NOTHING)
        update(heap, result, given)
        return result
    return only(v.OTHER)


def update(heap: Heap, dicts: Value, given: Arguments) -> None:
    """`dict.update`."""
    keys = heap.keys(given.mapping) | {Kind(v.TEXT, key) for key in given.keywords}
    items = heap.items(given.mapping).union(*given.keywords.values())
    for source in given.positional:
        own = frozenset(atom for atom in source if isinstance(atom, v.Box) and atom.is_dict)
        pairs = heap.items(source - own)
        keys, items = keys | heap.keys(own) | heap.items(pairs, 0), items | heap.items(own)
        items |= heap.items(pairs, 1)
    for box in dicts:
        heap.add((box, "keys"), keys)
        heap.add((box, "items"), items)


def of_method(heap: Heap, site: cst.CSTNode, owner: Value, name: str, given: Arguments) -> Value:
    """A method of a container, a Symbol, a Graph or an executor."""
    boxes, result = frozenset(atom for atom in owner if isinstance(atom, v.Box)), NOTHING
    if boxes:
        result = _of_container_method(heap, site, boxes, name, given)
    if owner & v.SYMBOLS and name == "list_input_variables":
        result |= heap.box(site, only(v.SYMBOL))
    if owner & v.CARRIED and name in ("apply", "get_internals", "get_children"):
        result |= {v.OPAQUE}
    if v.EXECUTOR in owner and name in ("get_output", "get_input"):
        result |= {v.ARRAY}
    if name == "request" and not boxes:  # of an RPC tracker
        result |= {v.SESSION}
    return result


def _of_container_method(
    heap: Heap, site: cst.CSTNode, boxes: Value, name: str, given: Arguments
) -> Value:
    last = given.positional[-1] if given.positional else NOTHING
    if name == "update":
        update(heap, boxes, given)
    for box in boxes if name in ("append", "add", "insert", "extend", "setdefault") else ():
        heap.add((box, "items"), heap.keys(last) if name == "extend" else last)
        if name == "setdefault":
            heap.add((box, "keys"), NOTHING.union(*given.positional[:1]))
    if name in ("get", "pop", "setdefault"):
        return heap.items(boxes).union(*given.positional[1:], [v.NONE] * (name == "get"))
    if name == "items":
        return heap.box(site, heap.row((site, "row"), heap.keys(boxes), heap.items(boxes)))
    if name in ("keys", "values"):
        return heap.box(site, heap.keys(boxes) if name == "keys" else heap.items(boxes))
    return boxes if name == "copy" else only(v.OTHER)


CONTAINER_METHODS = (
    "update", "append", "add", "insert", "extend", "setdefault", "get", "pop", "items", "keys",
    "values", "copy", "reverse", "clear", "index", "count", "remove",
)  # fmt: skip
