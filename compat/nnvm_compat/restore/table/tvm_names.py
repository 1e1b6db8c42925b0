"""What TVM and TOPI have moved or dropped."""

from nnvm_compat.restore.table import relay_names, signatures
from nnvm_compat.restore.table.change import OWN, Change, adapted, moved, supplied, takes_ctx

MOVED_MODULES = {
    "topi": "tvm.topi",
    "topi.util": "tvm.topi.utils",
    "topi.nn.util": "tvm.topi.nn.utils",
    "tvm.topi.util": "tvm.topi.utils",
    "tvm.topi.nn.util": "tvm.topi.nn.utils",
    "tvm.contrib.util": "tvm.contrib.utils",
    "tvm.contrib.rpc_proxy": "tvm.rpc.proxy",
    **{
        f"tvm.contrib.rpc.{name}": f"tvm.rpc.{name}"
        for name in ("base", "client", "proxy", "server", "tornado_util", "tracker")
    },
    "tvm.autotvm.util": "tvm.autotvm.utils",
    "tvm.ndarray": "tvm.runtime.ndarray",
    "tvm.module": OWN + "tvm.module",
    "tvm.expr": "tvm.tir.expr",
    "tvm.stmt": "tvm.tir.stmt",
    "tvm.intrin": "tvm.tir.op",
    "tvm.ir_builder": "tvm.tir.ir_builder",
    "tvm.tensor": "tvm.te.tensor",
    "tvm.schedule": "tvm.te.schedule",
    "tvm.hybrid": "tvm.te.hybrid",
    "tvm.tag": "tvm.te.tag",
    "tvm.codegen": "tvm.target.codegen",
    "tvm.make": OWN + "tvm.make",
    "tvm.ir_pass": OWN + "tvm.tir",
    "tvm.api": "tvm",
    "tvm.build_module": "tvm.driver.build_module",
    "tvm.tensor_intrin": "tvm.te.tensor_intrin",
    "tvm.container": "tvm.ir.container",
    "tvm.attrs": "tvm.ir.attrs",
    "tvm.datatype": "tvm.target.datatype",
    "tvm.node": OWN + "tvm.ffi",
    **dict.fromkeys(
        (f"tvm._ffi.{name}" for name in ("function", "ndarray", "node", "node_generic", "object")),
        OWN + "tvm.ffi",
    ),
    **{
        f"tvm.hybrid.{name}": f"tvm.te.hybrid.{name}"
        for name in ("calls", "module", "parser", "preprocessor", "runtime")
    },
    "tvm.hybrid.util": "tvm.te.hybrid.utils",
    "tvm.autotvm.task.nnvm_integration": "tvm.autotvm.task",
    "tvm.autotvm.tuner.gridsearch_tuner": "tvm.autotvm.tuner.index_based_tuner",
    "topi.cuda.conv2d_transpose_nchw": "tvm.topi.cuda.conv2d_transpose",
    "tvm.topi.cuda.conv2d_transpose_nchw": "tvm.topi.cuda.conv2d_transpose",
    **relay_names.MOVED_MODULES,
}


# Packages whose submodules, old and new, can be reached as attributes without an import.
SELF_IMPORTING = (
    "tvm", "tvm.contrib", "tvm.contrib.debugger", "tvm.autotvm", "tvm.relay", "tvm.relay.testing",
    "tvm.relay.backend", "tvm.topi", "tvm.topi.nn", "tvm._ffi",
)  # fmt: skip

_NDARRAY = "tvm.runtime.ndarray"
_RUNTIME = "tvm.contrib.graph_runtime"
_MEASURE = "tvm.autotvm.measure"
_TEMPLATES = "tvm.topi_generics.registering_templates"

CHANGES = (
    # Tensor expressions
    *moved(
        "tvm",
        "tvm.te",
        """placeholder compute scan extern var size_var thread_axis reduce_axis
        create_schedule tag_scope decl_tensor_intrin""",
    ),
    *moved(
        "tvm",
        "tvm.tir",
        """decl_buffer layout bijective_layout comm_reducer sum min max any
        all min_value max_value div indexdiv indexmod truncdiv truncmod floordiv floormod exp erf
        tanh sigmoid log cos sin atan sqrt rsqrt floor ceil trunc abs round nearbyint isnan power
        popcount fmod if_then_else call_packed call_extern call_pure_extern call_intrin
        call_llvm_intrin trace""",
    ),
    *moved("tvm", "tvm.runtime", "const convert"),
    *moved("tvm", "tvm.ir", "load_json save_json"),
    *(
        supplied(
            module,
            "call_pure_intrin",
            "call_intrin(dtype, 'tir.NAME')",
            "tvm.tir.call_pure_intrin",
        )
        for module in ("tvm", "tvm.tir", "tvm.tir.op")
    ),
    *(
        supplied(
            module,
            "register_intrin_rule",
            "tvm.ir.register_intrin_lowering(...)",
            "tvm.tir.register_intrin_rule",
        )
        for module in ("tvm", "tvm.target", "tvm.tir.op")
    ),
    adapted("tvm", "register_func", "", "tvm.adapters.replacing_callbacks"),
    Change(
        "tvm.contrib.nvcc", "compile_cuda", "target_format=", keywords={"target": "target_format"}
    ),
    Change("tvm", "get_env_func", "tvm.ir.EnvFunc.get"),
    Change("tvm", "register_node", "tvm.register_object"),
    Change("tvm", "Function", "tvm.runtime.PackedFunc"),
    Change("tvm", "TypeCode", "tvm.DataTypeCode"),
    Change("tvm.ir.container", "StrMap", "tvm.ir.Map"),
    *(
        Change(module, f"{owner}.asnode", f"{module}.{owner}.asobject")
        for module, owner in (
            ("tvm.tir.expr", "EqualOp"),
            ("tvm.tir.expr", "NotEqualOp"),
            ("tvm.tir.ir_builder", "BufferVar"),
            ("tvm.te.tensor", "TensorSlice"),
        )
    ),
    Change("tvm.tir.expr", "Expr", "tvm.tir.PrimExpr"),
    Change("tvm.tir.expr", "UIntImm", "tvm.tir.IntImm"),
    *moved("tvm.ir.container", "tvm.ir", "Range EnvFunc"),
    *moved("tvm.te.tensor", "tvm.tir", "Layout BijectiveLayout"),
    Change("tvm.tir.ir_builder", "IRBuilder.for_range", "kind=", keywords={"for_type": "kind"}),
    Change("tvm", "lower", "inp=", keywords={"sch": "inp"}),
    Change("tvm", "select", "tvm.tir.Select"),
    *(
        supplied("tvm", name, repr(name), f"tvm.adapters.{name.upper()}")
        for name in ("float32", "int32", "int8", "handle")
    ),
    *(
        supplied(module, "build_config", "tvm.transform.PassContext", "tvm.adapters.build_config")
        for module in ("tvm", "tvm.driver.build_module")
    ),
    adapted("tvm", "build", "tvm.build(runtime=)", "relay.build.tvm_build"),
    # Devices and arrays
    Change("tvm", "context", "tvm.device"),
    Change("tvm", "TVMContext", "tvm.runtime.Device"),
    Change("tvm.runtime", "context", "tvm.device"),
    Change("tvm.runtime", "TVMContext", "tvm.runtime.Device"),
    Change("tvm", "TVMType", "tvm.DataType"),
    Change("tvm", "gpu", "tvm.cuda", replaces=True),
    Change(_NDARRAY, "gpu", "tvm.cuda", replaces=True),
    Change(_NDARRAY, "context", "tvm.device"),
    Change(_NDARRAY, "TVMContext", "tvm.runtime.Device"),
    Change("tvm._ffi.runtime_ctypes", "TVMContext", "tvm.runtime.Device"),
    Change("tvm._ffi.runtime_ctypes", "TVMType", "tvm.DataType"),
    Change("tvm._ffi.runtime_ctypes", "TypeCode", "tvm.DataTypeCode"),
    *(supplied(module, "opengl", "", "tvm.devices.opengl") for module in ("tvm", _NDARRAY)),
    *takes_ctx(_NDARRAY, "array empty"),
    Change(_NDARRAY, "NDArray.ctx", "tvm.nd.NDArray.device"),
    Change(_NDARRAY, "NDArray.context", "tvm.nd.NDArray.device"),
    Change(_NDARRAY, "NDArray.asnumpy", "tvm.nd.NDArray.numpy", replaces=True),
    # Libraries
    *takes_ctx("tvm.runtime.module", "Module.time_evaluator", "dev"),
    adapted(
        "tvm.runtime.module",
        "Module.export_library",
        "fcompile=",
        "runtime.library_export.export_library",
    ),
    adapted("tvm.runtime._ffi_api", "ModuleSaveToFile", "", "runtime.library_export.saving_whole"),
    adapted("tvm.contrib.cc", "_linux_compile", "", "runtime.library_export.needing_compiler"),
    Change("tvm.contrib.cc", "build_create_shared_func", "", value=OWN + "tvm.adapters.linker"),
    # Errors
    adapted("tvm._ffi.base", "c2pyerror", "", "tvm.device_errors.advising"),
    adapted(
        "tvm.rpc.client", "TrackerSession._connect", "", "tvm.device_errors.advising_on_failure"
    ),
    adapted(
        "tvm.relay.backend.te_compiler",
        "select_implementation",
        "",
        "workarounds.quick_calls.selecting",
    ),
    # Targets
    adapted("tvm.target.target", "Target.__init__", "-mtriple=", "tvm.targets.reading_old_text"),
    supplied(
        "tvm.target.target", "Target.target_name", "Target.kind.name", "tvm.targets.target_name"
    ),
    supplied("tvm.target", "create", "tvm.target.Target", "tvm.targets.create", replaces=True),
    supplied(
        "tvm.target", "current_target", "tvm.target.Target.current", "tvm.targets.current_target"
    ),
    *(
        adapted("tvm.target.target", f"Target.{name}", "", "tvm.targets.checking_llvm")
        for name in ("canon_multi_target_and_host", "canon_target_map_and_host")
    ),
    supplied("tvm.target.target", "Target.options", "", "tvm.targets.options"),
    *(
        adapted("tvm.target", name, "options=", "tvm.targets.options_first")
        for name in ("cuda", "intel_graphics", "mali", "rocm")
    ),
    Change("tvm.target", "intel_gpu", "tvm.target.intel_graphics"),
    supplied("tvm.target", "opengl", "", "tvm.targets.opengl"),
    supplied("tvm.target", "vta", "", "tvm.targets.vta"),
    # The graph runtime
    supplied(
        _RUNTIME,
        "create",
        "tvm.contrib.graph_executor.create",
        "runtime.graph_runtime.create",
        replaces=True,
    ),
    supplied(
        _RUNTIME,
        "GraphModule",
        "tvm.contrib.graph_executor.GraphModule",
        "runtime.graph_runtime.GraphModule",
    ),
    adapted("tvm.contrib.graph_executor", "create", "device=", "tvm.adapters.taking_graphs"),
    adapted(
        "tvm.contrib.debugger.debug_executor", "create", "device=", "tvm.adapters.taking_graphs"
    ),
    supplied(
        "tvm.contrib.debugger.debug_runtime",
        "create",
        "tvm.contrib.debugger.debug_executor.create",
        "runtime.graph_runtime.create_debug",
        replaces=True,
    ),
    Change(
        "tvm.contrib.debugger.debug_runtime",
        "GraphModuleDebug",
        "tvm.contrib.debugger.debug_executor.GraphModuleDebug",
    ),
    adapted("tvm", "get_global_func", "", "tvm.adapters.finding_old_executor"),
    Change(_RUNTIME, "get_device_ctx", "tvm.contrib.graph_executor.get_device"),
    # RPC
    supplied("tvm.rpc.client", "RPCSession.opengl", "", "tvm.devices.remote_opengl"),
    adapted("tvm.rpc.server", "Server.__init__", "", "tvm.adapters.without_use_popen"),
    Change("tvm.rpc.client", "RPCSession.context", "tvm.rpc.RPCSession.device"),
    Change("tvm.rpc.client", "RPCSession.gpu", "tvm.rpc.RPCSession.cuda"),
    # VTA
    *(adapted(module, "ext_dev", "", "tvm.devices.cpu_for_vta") for module in ("tvm", _NDARRAY)),
    adapted("tvm.rpc.client", "RPCSession.ext_dev", "", "tvm.devices.cpu_for_vta"),
    # AutoTVM
    *(
        supplied(
            "tvm.autotvm.task",
            name,
            "tvm.autotvm.task.extract_from_program",
            f"tvm.autotvm.{name}",
        )
        for name in ("extract_from_graph", "extract_from_multiple_graph")
    ),
    adapted("tvm.autotvm.task", "create", "task_name=", "tvm.autotvm.create"),
    *(
        change
        for module in ("tvm.autotvm.task", "tvm.autotvm.task.task")
        for change in (
            supplied(module, "register", "tvm.autotvm.template", "tvm.autotvm.register"),
            adapted(module, "template", "template(name)", "tvm.autotvm.template"),
        )
    ),
    adapted("tvm.autotvm", "template", "template(name)", "tvm.autotvm.template"),
    *(
        adapted(module, "measure_option", "builder=, runner=", "tvm.autotvm.measure_option")
        for module in ("tvm.autotvm", _MEASURE)
    ),
    supplied(_MEASURE, "rpc", "tvm.autotvm.RPCRunner", "tvm.autotvm.rpc"),
    adapted(_MEASURE, "request_remote", "host=, port=", "tvm.autotvm.request_remote"),
    adapted(
        "tvm.autotvm", "LocalBuilder.__init__", "build_func=", "tvm.autotvm.build_function_third"
    ),
    *(
        adapted("tvm.autotvm", f"{runner}.__init__", "", "tvm.autotvm.without_checks")
        for runner in ("LocalRunner", "RPCRunner")
    ),
    adapted("tvm.autotvm.tuner", "XGBTuner.__init__", "'rank-binary'", "tvm.autotvm.ranking"),
    adapted("tvm.autotvm.record", "pick_best", "", "tvm.old_logs.pick_best"),
    *(
        adapted(module, f"register_topi_{kind}", "a task's name", _TEMPLATES)
        for module in ("tvm.autotvm", "tvm.autotvm.task", "tvm.autotvm.task.topi_integration")
        for kind in ("compute", "schedule")
    ),
    Change(_MEASURE, "check_remote", f"{_MEASURE}.measure_methods.check_remote"),
    *moved("tvm.autotvm.task", "tvm.autotvm.task.task", "deserialize_args"),
    *moved("tvm.autotvm.task.topi_integration", "tvm.autotvm.task.task", "deserialize_args"),
    *moved("tvm.autotvm.task", "tvm.autotvm.task.topi_integration", "TaskExtractEnv"),
    # TOPI
    adapted("tvm.topi.nn", "conv2d", "data_layout=", "tvm.topi.conv2d"),
    *(
        adapted("tvm.topi.nn", name, "dilation=", "tvm.topi.undilated_by_default")
        for name in """conv2d_nchw conv2d_nhwc conv2d_hwcn depthwise_conv2d_nchw
        depthwise_conv2d_nhwc""".split()
    ),
    adapted("tvm.topi.nn", "conv2d_alter_layout", "out_type", "tvm.topi.alter_layout"),
    adapted("tvm.topi.nn", "conv2d_transpose_nchw", "output_padding=", "tvm.topi.transposed"),
    adapted("tvm.topi.nn", "dilate", "name=", "tvm.topi.dilate"),
    adapted("tvm.topi.nn", "upsampling", "scale_h=, scale_w=", "tvm.topi.upsampling"),
    adapted("tvm.topi", "take", "mode=", "tvm.topi.take"),
    adapted("tvm.topi.generic", "schedule_pool", "layout=", "tvm.topi.schedule_pool"),
    *(
        Change("tvm.topi", f"broadcast_{old}", f"tvm.topi.{new}")
        for old, new in {
            "add": "add",
            "sub": "subtract",
            "mul": "multiply",
            "div": "divide",
            "maximum": "maximum",
            "minimum": "minimum",
        }.items()
    ),
    supplied("tvm.topi.nn", "pool", "tvm.topi.nn.pool2d", "tvm.topi.pool"),
    supplied("tvm.topi.nn.pooling", "pool", "tvm.topi.nn.pool2d", "tvm.topi.pool"),
    supplied("tvm.topi.nn", "l2_normalize", "", "tvm.topi.l2_normalize"),
    supplied("tvm.topi.image", "resize", "tvm.topi.image.resize2d", "tvm.topi.resize", True),
    Change("tvm.topi.nn", "dense_default", "tvm.topi.nn.dense"),
    Change("tvm.topi.nn", "batch_matmul_default", "tvm.topi.nn.batch_matmul"),
    *(
        Change(module, "schedule_global_pool", f"{module}.schedule_adaptive_pool")
        for module in ("tvm.topi.generic", "tvm.topi.x86", "tvm.topi.cuda")
    ),
    Change("tvm.topi.generic", "schedule_concatenate", "tvm.topi.generic.schedule_injective"),
    Change("tvm.topi.generic", "schedule_l2_normalize", "tvm.topi.generic.schedule_lrn"),
    supplied(
        "tvm.topi.testing",
        "bilinear_resize_python",
        "tvm.topi.testing.resize2d_python",
        "tvm.topi.bilinear_resize_python",
    ),
    supplied(
        "tvm.topi.testing",
        "upsampling_python",
        "tvm.topi.testing.resize2d_python",
        "tvm.topi.upsampling_python",
    ),
    adapted(
        "tvm.topi.testing",
        "conv2d_transpose_nchw_python",
        "output_padding=",
        "tvm.topi.without_output_padding",
    ),
    *relay_names.CHANGES,
    *signatures.CHANGES,
    # Today's also compares shapes, so a scalar no longer matches an array.
    Change(
        "tvm.testing",
        "assert_allclose",
        "numpy.testing.assert_allclose",
        value=OWN + "tvm.testing.assert_allclose",
        replaces=True,
        changes_behaviour=True,
    ),
)
