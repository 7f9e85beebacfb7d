"""Reads an ONNX file into plain values."""

import collections
import copy
import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hpcwino.onnx.opsets import STANDARD_DOMAINS, opset_of, upgraded
from hpcwino.onnx.torch_pools import PoolKind, pool_kind
from hpcwino.planning.boxes import Array

ChannelPlace = Literal["first", "last", "none"]  # among the axes after the batch
OTHER_MODELS = "To run any other model, wrap ONNX Runtime in hpcwino.Function, as docs/networks.md shows."


@dataclass(frozen=True, eq=False)
class Node:
    operator: str
    name: str  # unique
    inputs: tuple[str, ...]  # "" where an optional one is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    pool_kind: PoolKind
    proto: Any

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.operator})"

    @property
    def output(self) -> str:
        return self.outputs[0]

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"the model's {self} {reason}")

    def unsupported(self, what: str) -> ValueError:
        """For a node that is valid ONNX."""
        return self.refusal(f"{what}. {OTHER_MODELS}")


@dataclass(frozen=True, eq=False)
class Model:
    content: bytes  # one self-contained ONNX file
    opset: int
    nodes: tuple[Node, ...]  # in order, and only those that the outputs depend on
    constants: dict[str, Array]
    input: str
    outputs: tuple[str, ...]
    dtype: np.dtype[Any]
    exported_shape: tuple[int | None, ...]  # None for a dynamic size
    channel_place: ChannelPlace = "first"  # the file does not say; see `lowering.lowering_of`

    @property
    def channels(self) -> int:
        """0 if their number is dynamic."""
        return {"first": self.exported_shape[1], "last": self.exported_shape[-1], "none": 1}[self.channel_place] or 0

    @property
    def exported_batch(self) -> int | None:
        return self.exported_shape[0]

    @property
    def exported_space(self) -> tuple[int | None, ...]:
        return self.exported_shape[1 + (self.channel_place == "first") : -1 if self.channel_place == "last" else None]

    def readers(self, node: Node) -> list[Node]:
        return [other for other in self.nodes if node.output in other.inputs]


def read_model(source: str | os.PathLike[str] | bytes) -> Model:
    proto, content = _load(source)
    proto = upgraded(proto)
    graph = proto.graph
    constants = {tensor.name: _plain(tensor) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if len(inputs) != 1:
        names = [value.name for value in inputs]
        raise ValueError(f"the model must have one input, but it has {len(names)}: {names}. {OTHER_MODELS}")
    if not graph.output:
        raise ValueError("the model has no output.")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in inputs[0].type.tensor_type.shape.dim)
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"the model's input has {len(shape)} axes, not a batch, channels and 1 to 3 of space.")
    outputs = tuple(value.name for value in graph.output)
    nodes = _nodes_behind(outputs, graph.node, proto.producer_name)
    dtype = _dtype(inputs[0].type.tensor_type.elem_type)
    return Model(content, opset_of(proto), nodes, constants, inputs[0].name, outputs, dtype, shape)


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


def _nodes_behind(outputs: tuple[str, ...], protos: Any, producer: str) -> tuple[Node, ...]:
    from onnx.helper import get_attribute_value

    wanted, nodes = set(outputs), []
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
        # A copy, as a part of the file's message would keep all of it in memory.
        nodes.append(Node(operator, name, tuple(proto.input), tuple(proto.output), attributes, kind, copy.copy(proto)))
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
