"""The compiler."""

from nnvm.compiler import build_module, graph_attr, graph_util
from nnvm.compiler.build_module import build, build_config, optimize
from nnvm.compiler.compile_engine import engine, graph_key
from nnvm.compiler.param_dict import load_param_dict, save_param_dict
from nnvm_compat.restore.forwarding import submodules_on_demand

__all__ = [
    "build",
    "build_config",
    "build_module",
    "engine",
    "graph_attr",
    "graph_key",
    "graph_util",
    "load_param_dict",
    "optimize",
    "save_param_dict",
]

__getattr__ = submodules_on_demand(__name__)
