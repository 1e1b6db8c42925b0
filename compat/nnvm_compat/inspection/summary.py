"""What one model's files say about it: its builder, ends, layers and weights."""

import collections
import contextlib
import json
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nnvm_compat.convert import parts
from nnvm_compat.errors import NNVMError
from nnvm_compat.formats.deploy_graph import DeployGraph, KernelCall, KernelsError
from nnvm_compat.formats.json_reader import node_attributes
from nnvm_compat.formats.kinds import Kind
from nnvm_compat.formats.source import Source
from nnvm_compat.ir import attr_text
from nnvm_compat.ir.graph import POINTWISE
from nnvm_compat.ir.node import VARIABLE, Entry
from nnvm_compat.ir.shapes import Shape
from nnvm_compat.loading import printed_relay
from nnvm_compat.recover import kernel_names
from nnvm_compat.recover.steps import Compiler
from nnvm_compat.wording import counted, listed

_BUILDERS = {
    Compiler.NNVM: "NNVM, in TVM 0.4 to 0.6 (2018 to 2019)",
    Compiler.EARLY_RELAY: "Relay, in TVM 0.5 to 0.7 (2019 to 2021)",
    Compiler.RELAY: "Relay, in TVM 0.8 to 0.19 (from 2021)",
}
_FIRST_NNVM = "NNVM, in TVM 0.4 or earlier (2017 to 2018)"
_WEIGHT = re.compile(r"p\d+|.*_(weight|bias|gamma|beta)")
_PRODUCTS = re.compile(r"conv[123]d|dense|matmul")
_RELAY_TENSOR = r"Tensor\[\(([^)]*)\), (\w+)\]"


@dataclass
class End:
    """An input or an output."""

    name: str
    shape: Shape | None = None
    dtype: str | None = None

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"[{', '.join(str(x or '?') for x in self.shape)}]"
        return f"{self.name} {self.dtype or ''}{shape}".strip()


@dataclass
class Summary:
    """Each field is empty where the files do not say."""

    builder: str = ""
    inputs: list[End] = field(default_factory=list)
    outputs: list[End] = field(default_factory=list)
    kernels: int | None = None
    layers: dict[str, int] = field(default_factory=dict)  # by operator, the commonest first
    multiply_adds: int | None = None  # of convolutions and matrix products, in one run
    problems: list[str] = field(default_factory=list)  # what is missing or cannot be recovered
    options: list[str] = field(default_factory=list)  # what `convert` needs, as shell text


def summarise(source: Source) -> Summary:
    match source.kind:
        case Kind.DEPLOY:
            return _of_deploy_graph(source)
        case Kind.SYMBOL | Kind.MXNET:
            return _of_symbol(source)
        case Kind.RELAY if source.text.lstrip().startswith("{"):
            return _of_relay_json(source)
        case Kind.RELAY:
            return _of_relay_text(source)
    return Summary()


def _counts(operators: Iterable[str]) -> dict[str, int]:
    return dict(collections.Counter(operators).most_common())


def _split_variables(
    source: Source, found: Summary, names: Sequence[str], data: set[str]
) -> list[str]:
    """The variables that are inputs. `data` has those that an operator takes first."""
    free = [name for name in names if name not in source.params and not name.endswith("label")]
    if source.params and len(free) == len(names):
        found.problems.append("The params belong to another graph: this one has none of them.")
    elif source.params:
        data = data | {name for name in free if not _WEIGHT.fullmatch(name)}
    if missing := [name for name in free if name not in data and name != names[0]]:
        count = counted(len(missing), "weight")
        found.problems.append(f"No params file has a value for {count}: {listed(missing, 3)}.")
    return [name for name in free if name not in missing]


def _of_deploy_graph(source: Source) -> Summary:
    deploy = DeployGraph(source.document)
    found = Summary(
        _BUILDERS[kernel_names.compiler_of(deploy.kernels)], kernels=len(deploy.kernels)
    )
    if min(deploy.graph.entry_values("storage_id"), default=0) < 0:
        found.builder = _FIRST_NNVM
    variables = {node.name: Entry(node) for node in deploy.variables}
    first = {k.inputs[0].node.name for k in deploy.kernels if k.inputs}
    data = {
        name
        for name, entry in variables.items()
        if name in first and len(deploy.types[entry].shape) > 1 and not _WEIGHT.fullmatch(name)
    }
    for name in _split_variables(source, found, list(variables), data):
        found.inputs.append(End(name, *deploy.types[variables[name]]))
    found.outputs = [End(f"output{n}", *deploy.types[x]) for n, x in enumerate(deploy.outputs)]
    operators = []
    found.multiply_adds = 0
    for kernel in deploy.kernels:
        with contextlib.suppress(NNVMError):
            operators += [word.name for word in kernel_names.parse(kernel.function).words]
        found.multiply_adds += _multiply_adds(deploy, kernel)
    found.layers = _counts(operators)
    if deploy.stores:
        found.problems.append("It keeps state between runs, which cannot be recovered.")
    try:
        kernel_names.refuse_unknown(deploy.kernels)
    except KernelsError as error:
        count = counted(len(error.names), "kernel")
        found.problems.append(f"{count} cannot be recovered: {listed(sorted(error.names), 3)}.")
        found.options.append(parts.offer(deploy, error.names))
    return found


def _multiply_adds(deploy: DeployGraph, kernel: KernelCall) -> int:
    """Each weight meets each output pixel once. Winograd's weights count as the 3x3 they were."""
    if not _PRODUCTS.search(kernel.function) or "winograd_weight" in kernel.function:
        return 0
    data, *others = [deploy.types[entry].shape for entry in kernel.inputs] or [()]
    output = deploy.types[kernel.outputs[0]].shape
    weights = [
        shape
        for entry, shape in zip(kernel.inputs[1:], others, strict=True)
        if entry.node.is_variable or "matmul" in kernel.function
    ]
    windows = [x[2:] for x in weights if len(x) == len(output) == 4 and x[1] == 1 < x[0]]
    if f"_{POINTWISE}_" in kernel.function and windows:  # then a depthwise layer follows
        return math.prod(data) * output[1] + math.prod(output) * math.prod(windows[-1])
    weight = max(weights, key=math.prod, default=())
    if len(weight) < 2:
        return 0
    if "batch_matmul" in kernel.function:
        return math.prod(output) * data[-1]
    size = math.prod(weight)
    if "winograd" in kernel.function:
        size = size // (weight[0] * weight[1]) * 9
    if len(output) == 5 and len(weight) > 5:  # blocks of channels
        channels = output[1] * output[4]
    elif len(output) > 2 and (output[1] == weight[0] or output[1] == weight[0] * weight[-1]):
        channels = output[1]
    else:
        channels = output[-1] if output[-1] in weight or len(output) < 3 else output[1]
    return size * math.prod(output) // max(channels, 1)


def _of_symbol(source: Source) -> Summary:
    records = source.document["nodes"]
    found = Summary("MXNet" if source.kind is Kind.MXNET else "NNVM")
    found.layers = _counts(record["op"] for record in records if record["op"] != VARIABLE)
    variables = {record["name"]: record for record in records if record["op"] == VARIABLE}
    try:
        data = {records[record["inputs"][0][0]]["name"] for record in records if record["inputs"]}
        found.outputs = [End(records[head[0]]["name"]) for head in source.document["heads"]]
    except (TypeError, LookupError):
        raise NNVMError("is damaged: a node reads one that the graph does not have") from None
    for name in _split_variables(source, found, list(variables), data):
        shape, dtype = source.input_types.get(name) or (_stated_shape(variables[name]), None)
        found.inputs.append(End(name, shape, dtype))
    _ask_for_shapes(found)
    return found


def _stated_shape(record: Mapping[str, object]) -> Shape | None:
    with contextlib.suppress(NNVMError, ValueError, KeyError):
        return tuple(attr_text.parse_ints(node_attributes(dict(record))["__shape__"])) or None
    return None


def _ask_for_shapes(found: Summary) -> None:
    for end in found.inputs:
        if end.shape is None or not all(end.shape):
            found.problems.append(f"No file has the shape of {end.name!r}.")
            found.options.append(f"--shape {shlex.quote(end.name)}=1,3,224,224")


def _of_relay_text(source: Source) -> Summary:
    text = source.text
    code = printed_relay.parseable(text).code
    found = Summary("Relay, in TVM 0.7 to 0.19" if "#[version" in text[:200] else "Relay")
    calls = re.findall(r"(?:= |^\s*)([a-z][\w.]*)\(", code, re.MULTILINE)
    found.layers = _counts(name.rpartition(".")[2] for name in calls if name != "fn")
    head = re.search(r"def @main\((.*?)\)\s*(?:->(.*))?\{\s*$", code, re.MULTILINE)
    declared = re.findall(rf"%(\w+): {_RELAY_TENSOR}", head[1]) if head else []
    ends = {name: End(name, _extents(shape), dtype) for name, shape, dtype in declared}
    absent = [x for x in ends if x.startswith(printed_relay.ABSENT) and x not in source.params]
    names = [name for name in ends if name not in absent]
    data = set(re.findall(r"\w\(+%(\w+)[,)]", code))
    found.inputs = [ends[name] for name in _split_variables(source, found, names, data)]
    results = re.findall(_RELAY_TENSOR, head[2] or "") if head else []
    found.outputs = [End(f"output{n}", _extents(x), dtype) for n, (x, dtype) in enumerate(results)]
    if absent:
        found.problems.append(f"It was printed without its {counted(len(absent), 'constant')}.")
    if re.search(r"\b(if|match|while_loop) ?\(", code):
        found.problems.append("It has control flow, which cannot be converted.")
    _ask_for_shapes(found)
    return found


def _extents(text: str) -> Shape:
    """0 stands for an extent that is open."""
    extents = (re.match(r"\s*(\d*)", word) for word in text.split(",") if word.strip())
    return tuple(int(found[1] or 0) for found in extents if found)


def _of_relay_json(source: Source) -> Summary:
    try:
        document = json.loads(source.text)
        nodes = document["nodes"]
        callees = (nodes[int(x["attrs"]["op"])] for x in nodes if x["type_key"] == "relay.Call")
        names = (x.get("repr_str") or x.get("global_key") for x in callees)
        version = document.get("attrs", {}).get("tvm_version")
        layers = _counts(name.rpartition(".")[2] for name in names if name)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise NNVMError("the module is damaged") from None
    return Summary(f"Relay, in TVM {version}" if version else "Relay", layers=layers)
