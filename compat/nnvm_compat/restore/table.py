"""Everything that old scripts use and today's packages lack, with what replaces it."""

from typing import NamedTuple

_OWN = "nnvm_compat.restore."


class Change(NamedTuple):
    module: str
    attribute: str  # dotted, for a member of a class
    now: str  # the modern spelling; also the value, unless one of the next three is given
    value: str = ""  # the name of what to put there
    adapter: str = ""  # the name of a function from what is there (or None) to what to put there
    keywords: dict[str, str | None] | None = None  # old keyword to new; None drops it
    replaces: bool = False  # also where the name still exists, mostly just to warn
    changes_behaviour: bool = False  # applied under `nnvm-compat run` only


MOVED_MODULES = {
    "topi": "tvm.topi",
    "topi.util": "tvm.topi.utils",
    "topi.nn.util": "tvm.topi.nn.utils",
    "tvm.topi.util": "tvm.topi.utils",
    "tvm.topi.nn.util": "tvm.topi.nn.utils",
    "tvm.contrib.util": "tvm.contrib.utils",
    "tvm.autotvm.util": "tvm.autotvm.utils",
    "tvm.ndarray": "tvm.runtime.ndarray",
    "tvm.module": _OWN + "tvm_module",
    "tvm.expr": "tvm.tir.expr",
    "tvm.stmt": "tvm.tir.stmt",
    "tvm.intrin": "tvm.tir.op",
    "tvm.ir_builder": "tvm.tir.ir_builder",
    "tvm.tensor": "tvm.te.tensor",
    "tvm.schedule": "tvm.te.schedule",
    "tvm.hybrid": "tvm.te.hybrid",
    "tvm.tag": "tvm.te.tag",
    "tvm.codegen": "tvm.target.codegen",
    "tvm.relay.ir_pass": _OWN + "ir_pass",
    "tvm.relay.testing.config": _OWN + "devices",
}


def moved_module(name: str) -> str | None:
    if name.startswith("topi."):
        return MOVED_MODULES.get(name, f"tvm.{name}")
    return MOVED_MODULES.get(name)


def _moved(module: str, new_home: str, names: str) -> list[Change]:
    return [Change(module, name, f"{new_home}.{name}") for name in names.split()]


def _takes_ctx(module: str, attributes: str, keyword: str = "device") -> list[Change]:
    return [
        Change(module, name, f"{keyword}=", keywords={"ctx": keyword})
        for name in attributes.split()
    ]


def _adapted(module: str, attribute: str, now: str, adapter: str) -> Change:
    return Change(module, attribute, now, adapter=_OWN + adapter)


def _supplied(module: str, attribute: str, now: str, value: str, replaces: bool = False) -> Change:
    return Change(module, attribute, now, value=_OWN + value, replaces=replaces)


# Packages whose submodules, old and new, can be reached as attributes without an import.
SELF_IMPORTING = (
    "tvm", "tvm.contrib", "tvm.contrib.debugger", "tvm.autotvm", "tvm.relay", "tvm.relay.testing",
    "tvm.topi", "tvm.topi.nn",
)  # fmt: skip

_NDARRAY = "tvm.runtime.ndarray"
_RUNTIME = "tvm.contrib.graph_runtime"

CHANGES = (
    # Tensor expressions
    *_moved(
        "tvm",
        "tvm.te",
        """placeholder compute scan extern var size_var thread_axis reduce_axis
        create_schedule tag_scope decl_tensor_intrin""",
    ),
    *_moved(
        "tvm",
        "tvm.tir",
        """decl_buffer layout bijective_layout comm_reducer sum min max any
        all min_value max_value div indexdiv indexmod truncdiv truncmod floordiv floormod exp erf
        tanh sigmoid log cos sin atan sqrt rsqrt floor ceil trunc abs round nearbyint isnan power
        popcount fmod if_then_else call_packed call_extern call_pure_extern call_intrin trace""",
    ),
    *_moved("tvm", "tvm.runtime", "const convert"),
    *_moved("tvm", "tvm.ir", "load_json save_json"),
    Change("tvm", "select", "tvm.tir.Select"),
    *(
        _supplied("tvm", name, repr(name), f"adapters.{name.upper()}")
        for name in ("float32", "int32", "int8", "handle")
    ),
    _supplied("tvm", "build_config", "tvm.transform.PassContext", "adapters.build_config"),
    _adapted("tvm", "build", "tvm.build(runtime=)", "targets.with_runtime"),
    # Devices and arrays
    Change("tvm", "context", "tvm.device"),
    Change("tvm", "TVMContext", "tvm.runtime.Device"),
    Change("tvm", "TVMType", "tvm.DataType"),
    Change("tvm", "gpu", "tvm.cuda", replaces=True),
    Change(_NDARRAY, "gpu", "tvm.cuda", replaces=True),
    Change(_NDARRAY, "context", "tvm.device"),
    Change(_NDARRAY, "TVMContext", "tvm.runtime.Device"),
    *_takes_ctx(_NDARRAY, "array empty"),
    Change(_NDARRAY, "NDArray.ctx", "tvm.nd.NDArray.device"),
    Change(_NDARRAY, "NDArray.context", "tvm.nd.NDArray.device"),
    Change(_NDARRAY, "NDArray.asnumpy", "tvm.nd.NDArray.numpy", replaces=True),
    # Libraries
    *_takes_ctx("tvm.runtime.module", "Module.time_evaluator", "dev"),
    _adapted("tvm.runtime.module", "Module.export_library", "fcompile=", "adapters.export_library"),
    _adapted("tvm.runtime._ffi_api", "ModuleLoadFromFile", "", "linking.sharing_symbols"),
    # Targets
    _adapted("tvm.target.target", "Target.__init__", "-mtriple=", "targets.reading_old_text"),
    _supplied("tvm.target.target", "Target.target_name", "Target.kind.name", "targets.target_name"),
    _supplied("tvm.target", "create", "tvm.target.Target", "targets.create", replaces=True),
    _supplied(
        "tvm.target", "current_target", "tvm.target.Target.current", "targets.current_target"
    ),
    # The graph runtime
    _supplied(
        _RUNTIME, "create", "tvm.contrib.graph_executor.create", "runtime.create", replaces=True
    ),
    _supplied(
        _RUNTIME, "GraphModule", "tvm.contrib.graph_executor.GraphModule", "runtime.GraphModule"
    ),
    _adapted("tvm.contrib.graph_executor", "create", "device=", "adapters.taking_graphs"),
    _adapted("tvm.contrib.debugger.debug_executor", "create", "device=", "adapters.taking_graphs"),
    _supplied(
        "tvm.contrib.debugger.debug_runtime",
        "create",
        "tvm.contrib.debugger.debug_executor.create",
        "runtime.create_debug",
        replaces=True,
    ),
    # RPC
    Change("tvm.rpc.server", "Server.__init__", "", keywords={"use_popen": None}),
    Change("tvm.rpc.client", "RPCSession.context", "tvm.rpc.RPCSession.device"),
    Change("tvm.rpc.client", "RPCSession.gpu", "tvm.rpc.RPCSession.cuda"),
    # AutoTVM
    *(
        _supplied(
            "tvm.autotvm.task", name, "tvm.autotvm.task.extract_from_program", f"adapters.{name}"
        )
        for name in ("extract_from_graph", "extract_from_multiple_graph")
    ),
    Change(
        "tvm.autotvm.task", "create", "", keywords={"template_key": None, "func_name": "task_name"}
    ),
    # TOPI
    _adapted("tvm.topi.nn", "conv2d", "data_layout=", "old_topi.conv2d"),
    _supplied("tvm.topi.nn", "pool", "tvm.topi.nn.pool2d", "old_topi.pool"),
    _supplied(
        "tvm.topi.testing",
        "bilinear_resize_python",
        "tvm.topi.testing.resize2d_python",
        "old_topi.bilinear_resize_python",
    ),
    _supplied(
        "tvm.topi.testing",
        "upsampling_python",
        "tvm.topi.testing.resize2d_python",
        "old_topi.upsampling_python",
    ),
    _adapted(
        "tvm.topi.testing",
        "conv2d_transpose_nchw_python",
        "output_padding=",
        "old_topi.without_output_padding",
    ),
    # Relay, as NNVM's converter and its users called it
    _supplied("tvm.relay", "Module", "tvm.IRModule", "relay_module.Module"),
    _supplied(
        "tvm.relay.analysis", "alpha_equal", "tvm.ir.structural_equal", "ir_pass.alpha_equal"
    ),
    *_takes_ctx("tvm.relay", "create_executor"),
    _adapted("tvm.relay", "build", "relay.build(runtime=)", "targets.with_runtime"),
    # Today's also compares shapes, so a scalar no longer matches an array.
    Change(
        "tvm.testing",
        "assert_allclose",
        "numpy.testing.assert_allclose",
        value=_OWN + "tvm_testing.assert_allclose",
        replaces=True,
        changes_behaviour=True,
    ),
    # NumPy
    *(
        Change("numpy", name, f"builtins.{name}", changes_behaviour=True)
        for name in ("int", "float", "bool", "object", "str", "complex")
    ),
    *(
        Change("numpy", old, f"numpy.{new}", changes_behaviour=True)
        for old, new in {
            "float_": "float64",
            "product": "prod",
            "alltrue": "all",
            "Inf": "inf",
            "NaN": "nan",
            "infty": "inf",
        }.items()
    ),
    Change("numpy", "math", "math", changes_behaviour=True),
)

PATCHED_MODULES: dict[str, list[Change]] = {name: [] for name in SELF_IMPORTING}
for _change in CHANGES:
    PATCHED_MODULES.setdefault(_change.module, []).append(_change)
