"""Tells a graph's format from its content, and reads params files."""

import contextlib
import io
import json
import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any

from nnvm_compat import files, limits
from nnvm_compat.diff import attributes, read_json
from nnvm_compat.diff.model import Model
from nnvm_compat.errors import NNVMError
from nnvm_compat.ir import dtypes, json_reader, json_writer, params_format
from nnvm_compat.toolchain import np

_RELAY_TEXT = re.compile(r"^\s*(#\[version|v0\.0\.\d|def @|fn ?\(|free_var )", re.MULTILINE)
_MXNET_PARAMS, _ZIP = b"\x12\x01\0\0", b"PK"


def load(source: Any, role: str) -> Model:
    """`source` is a path, a file's content, a Symbol, a Graph or a Relay module."""
    is_text = isinstance(source, str) and ("\n" in source or source.lstrip().startswith("{"))
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not is_text):
        label, source = os.fspath(source), files.read_bytes(source, limits.GRAPH_BYTES)
    else:
        label = role
    with files.naming(label):
        result = _from_content(source) if is_text or _is_bytes(source) else _from_object(source)
    result.label = label
    attributes.propagate_ranks(result.steps)
    return result


def _is_bytes(source: Any) -> bool:
    return isinstance(source, bytes | bytearray)


def _from_object(source: Any) -> Model:
    if type(source).__module__.startswith("tvm."):
        from nnvm_compat.diff import read_relay

        return read_relay.from_object(source)
    if hasattr(source, "tojson"):  # MXNet's Symbol
        return _from_content(source.tojson())
    from nnvm_compat.api.graph import unwrap

    return _from_content(json_writer.to_json(unwrap(source)))


def _from_content(content: str | bytes | bytearray) -> Model:
    if not isinstance(content, str):
        try:
            content = content.decode(json.detect_encoding(content))
        except UnicodeDecodeError as error:
            raise NNVMError(f"not a graph: it is not text ({error.reason})") from None
    text = content.removeprefix("\ufeff")
    if _is_relay(text):
        from nnvm_compat.diff import read_relay

        return read_relay.from_saved(text)
    return read_json.read(json_reader.parse_document(text))


def _is_relay(text: str) -> bool:
    if not text.lstrip().startswith("{"):
        return bool(_RELAY_TEXT.search(text))
    with contextlib.suppress(ValueError, RecursionError):
        return '"type_key"' in text and "root" in json.loads(text)
    return False


def load_arrays(source: Any) -> dict[str, Any]:
    """NumPy arrays by name, from a dict or from TVM's, MXNet's or NumPy's file format."""
    if source is None:
        return {}
    if isinstance(source, str | os.PathLike):
        content = files.read_bytes(source)
        with files.naming(source):
            return load_arrays(content)
    if _is_bytes(source):
        source = _decode_arrays(source)
    if not isinstance(source, Mapping):
        raise TypeError(f"expected arrays as a dict or a file, got {type(source).__name__}")
    return {re.sub("^(arg|aux):", "", name): _array(name, value) for name, value in source.items()}


def _decode_arrays(content: bytes) -> dict[str, Any]:
    if content.startswith(_MXNET_PARAMS):
        from nnvm_compat.frontends.mxnet import params_file

        return params_file.decode(content)
    if not content.startswith(_ZIP):
        return params_format.decode(content)
    try:
        return dict(np.load(io.BytesIO(content), allow_pickle=False))
    except (ValueError, EOFError, MemoryError, NotImplementedError, zipfile.BadZipFile) as error:
        raise NNVMError(f"not a readable .npz file: {error}") from None


def _array(name: str, value: Any) -> Any:
    array = np.asarray(value.asnumpy() if hasattr(value, "asnumpy") else value)
    if array.dtype.name not in dtypes.NAMES:
        raise NNVMError(f"{name!r} must be an array of numbers, not of {array.dtype.name}")
    return array
