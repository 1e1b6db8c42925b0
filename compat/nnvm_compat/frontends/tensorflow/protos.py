"""What TensorFlow itself knows about a NodeDef: its attributes' defaults, and its value."""

from collections.abc import Sequence
from typing import Any

from nnvm_compat import files
from nnvm_compat.errors import NNVMError
from nnvm_compat.frontends.common import UnsupportedError

# They choose kernels or checks, and never change a result.
_HINTS = ("grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "incompatible_shape_error")
# Added since Relay's importer was written, which therefore never reads them.
_UNREAD_BY_RELAY = ("bad_indices_policy",)


def parse(tf: Any, content: bytes) -> Any:
    from google.protobuf.message import DecodeError

    files.refuse_pointer(content)
    try:
        return tf.compat.v1.GraphDef.FromString(content)
    except DecodeError:
        raise NNVMError("not a binary GraphDef, or cut short") from None


def _definition(node: Any) -> Any:
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(node.op)


def attributes(tf: Any, node: Any, for_relay: bool = False) -> dict[str, Any]:
    """With defaults filled in, since exporters strip them. Relay wants its strings as bytes."""
    declared = {attr.name: attr for attr in _definition(node).attr}
    defaults = {k: a.default_value for k, a in declared.items() if a.HasField("default_value")}
    found = {}
    for key, value in (defaults | dict(node.attr)).items():
        is_default = key in defaults and value == defaults[key]
        if key.startswith("_") or key in _HINTS or (key in _UNREAD_BY_RELAY and is_default):
            continue
        plain = _plain(tf, value)
        if key in _UNREAD_BY_RELAY or (key not in declared and plain):
            raise UnsupportedError(f"{key}={plain!r}")
        if key in declared:  # one from a newer TensorFlow is taken to be off when it is empty
            found[key] = plain.decode() if isinstance(plain, bytes) and not for_relay else plain
    return found


def _plain(tf: Any, value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "list":
        return [item for _, items in value.list.ListFields() for item in items]
    return tf.as_dtype(value.type) if kind == "type" else getattr(value, kind) if kind else []


def evaluate(tf: Any, node: Any, arrays: Sequence[Any]) -> list[Any] | None:
    """The results for constant inputs, such as shapes. None where they are not constant."""
    definition = _definition(node)
    if definition is None or definition.is_stateful:
        return None
    alone = tf.compat.v1.GraphDef()
    alone.node.add(name="result", op=node.op, attr=node.attr)
    for position, array in enumerate(arrays):
        constant = alone.node.add(name=f"x{position}", op="Const")
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(array))
        constant.attr["dtype"].type = constant.attr["value"].tensor.dtype
        alone.node[0].input.append(constant.name)
    for key in [key for key in node.attr if key.startswith("_")]:
        del alone.node[0].attr[key]
    with tf.Graph().as_default():
        try:
            (operation,) = tf.compat.v1.import_graph_def(alone, return_elements=["result"])
            config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
            with tf.compat.v1.Session(config=config) as session:
                return list(session.run(operation.outputs))
        except (ValueError, tf.errors.OpError):
            return None
