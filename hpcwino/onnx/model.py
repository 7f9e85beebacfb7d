"""Reads an ONNX file into plain values. The only importer of `onnx`."""

import collections
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcwino.onnx.torch_pools import PoolKind, pool_kind
from hpcwino.planning.boxes import Array

OLDEST_OPSET = 11
STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True, eq=False)
class Node:
    operator: str
    name: str  # unique
    inputs: tuple[str, ...]  # "" where an optional one is left out
    output: str
    attributes: dict[str, Any]
    pool_kind: PoolKind

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.operator})"

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"the model's {self} {reason}")


@dataclass(frozen=True, eq=False)
class Model:
    content: bytes  # one self-contained ONNX file
    opset: int
    nodes: tuple[Node, ...]  # in order, and only those that the output depends on
    constants: dict[str, Array]
    input: str
    output: str
    channels: int
    dtype: np.dtype[Any]
    exported_batch: int | None
    exported_space: tuple[int | None, ...]  # None for a dynamic size


def read_model(source: str | os.PathLike[str] | bytes) -> Model:
    proto, content = _load(source)
    graph = proto.graph
    opset = max((entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS), default=0)
    if opset < OLDEST_OPSET:
        found = f"uses ONNX opset {opset}" if opset else "names no ONNX opset"
        raise ValueError(f"the model {found}. Export it again with opset_version={OLDEST_OPSET} or later.")
    constants = {tensor.name: _plain(tensor) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    for role, values in ("input", inputs), ("output", graph.output):
        if len(values) != 1:
            names = [value.name for value in values]
            raise ValueError(f"the model must have one {role}, but it has {len(names)}: {names}.")
    sizes = [axis.dim_value or None for axis in inputs[0].type.tensor_type.shape.dim]
    if not 3 <= len(sizes) <= 5:
        raise ValueError(f"the model's input has {len(sizes)} axes, not (batch, channel) and 1 to 3 of space.")
    if sizes[1] is None:
        raise ValueError("the model's number of input channels is dynamic. Export it with that axis fixed.")
    output = graph.output[0].name
    nodes = _nodes_behind(output, graph.node, proto.producer_name)
    dtype = _dtype(inputs[0].type.tensor_type.elem_type)
    return Model(content, opset, nodes, constants, inputs[0].name, output, sizes[1], dtype, sizes[0], tuple(sizes[2:]))


def read_content(path: str | os.PathLike[str]) -> bytes:
    """The model as one self-contained file, with the weights of its side file."""
    return _load(path)[1]


def _load(source: str | os.PathLike[str] | bytes) -> tuple[Any, bytes]:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise OSError("reading a model needs the onnx package: pip install onnx.") from error
    name = "the stored model" if isinstance(source, bytes) else os.path.expanduser(source)
    try:
        if isinstance(source, bytes):
            return onnx.load_from_string(source), source
        proto = onnx.load(name, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(f"{name} is not a whole ONNX file. Write one with torch.onnx.export.") from error
    if not proto.HasField("graph"):
        raise ValueError(f"{name} holds no ONNX graph. Write one with torch.onnx.export.")
    try:
        onnx.load_external_data_for_model(proto, os.path.dirname(os.path.abspath(name)))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise OSError(f"{name} keeps its weights in a side file, which must lie beside it: {error}") from error
    return proto, proto.SerializeToString(deterministic=True)


def _nodes_behind(output: str, protos: Any, producer: str) -> tuple[Node, ...]:
    from onnx.helper import get_attribute_value

    wanted, nodes = {output}, []
    uses = collections.Counter(proto.name for proto in protos)
    for proto in reversed(protos):
        if wanted.isdisjoint(proto.output):
            continue
        operator = proto.op_type if proto.domain in STANDARD_DOMAINS else f"{proto.domain}.{proto.op_type}"
        attributes = {entry.name: _plain(get_attribute_value(entry)) for entry in proto.attribute}
        if operator == "Cast":
            attributes["to"] = _dtype(attributes.get("to"))
        kind = pool_kind(operator, attributes, {note.key: note.value for note in proto.metadata_props}, producer)
        name = proto.name if proto.name and uses[proto.name] == 1 else f"{proto.name} -> {proto.output[0]}".lstrip()
        nodes.append(Node(operator, name, tuple(proto.input), proto.output[0], attributes, kind))
        wanted.update(filter(None, proto.input))
    return tuple(reversed(nodes))


def _dtype(number: Any) -> np.dtype[Any]:
    from onnx import helper

    if number not in helper.get_all_tensor_dtypes():
        raise ValueError(f"the model names the type {number}, which ONNX does not have. Export it again.")
    return np.dtype(helper.tensor_dtype_to_np_dtype(number))


def _plain(value: Any) -> Any:
    from onnx import TensorProto, numpy_helper

    if isinstance(value, TensorProto):
        return np.asarray(numpy_helper.to_array(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value
