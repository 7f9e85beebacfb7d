"""Which function turns each ONNX operator into layers, and the pass over a model's nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hpcwino.graph.layers import Tensor
from hpcwino.onnx import layout_nodes, reducing_nodes, shuffles, spatial_nodes, value_nodes
from hpcwino.onnx.builder import Builder
from hpcwino.onnx.constants import BLIND_TO_VALUES, fold
from hpcwino.onnx.layouts import Image
from hpcwino.onnx.model import OTHER_MODELS, Model, Node

ARITHMETIC = (*value_nodes.BINARY_OPERATORS, "Mean")
LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*value_nodes.PLAIN_STEPS, *value_nodes.SPELLINGS], value_nodes.activation),
    **dict.fromkeys(ARITHMETIC, value_nodes.arithmetic),
    **dict.fromkeys(["Cast", "CastLike"], value_nodes.cast),
    **dict.fromkeys(["Identity", "Dropout"], value_nodes.unchanged),
    "BatchNormalization": value_nodes.batch_norm,
    "Clip": value_nodes.clip,
    "PRelu": value_nodes.prelu,
    "Sign": value_nodes.sign,
    "Where": value_nodes.where,
    **dict.fromkeys(reducing_nodes.REDUCTIONS, reducing_nodes.reduction),
    **dict.fromkeys(["ArgMax", "ArgMin"], reducing_nodes.arg_extreme),
    **dict.fromkeys(["Gemm", "MatMul"], reducing_nodes.matrix_product),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], reducing_nodes.layer_norm),
    **dict.fromkeys(["Softmax", "LogSoftmax"], reducing_nodes.softmax),
    "GroupNormalization": reducing_nodes.group_norm,
    "InstanceNormalization": reducing_nodes.instance_norm,
    "Concat": layout_nodes.concat,
    "Expand": layout_nodes.expand,
    "Flatten": layout_nodes.flatten,
    "Gather": layout_nodes.gather,
    "Pad": layout_nodes.pad,
    "Reshape": layout_nodes.reshape,
    "Slice": layout_nodes.slice_,
    "Split": layout_nodes.split,
    "Squeeze": layout_nodes.squeeze,
    "Tile": layout_nodes.tile,
    "Transpose": layout_nodes.transpose,
    "Unsqueeze": layout_nodes.unsqueeze,
    "DepthToSpace": shuffles.depth_to_space,
    "SpaceToDepth": shuffles.space_to_depth,
    **dict.fromkeys(["MaxPool", "AveragePool"], spatial_nodes.pool),
    "Conv": spatial_nodes.convolution,
    "ConvTranspose": spatial_nodes.transposed,
    "Resize": spatial_nodes.resize,
}
JOINS_IMAGES = (*ARITHMETIC, "CastLike", "Concat", "Gemm", "MatMul", "Where")


def lower_nodes(builder: Builder, tensor: Tensor) -> None:
    """Fills the builder's values and layers, from the model's input."""
    model, values = builder.model, builder.values
    image = Image.plain(tensor, builder.batch, model.dtype, model.channel_place)
    values.update({**model.constants, model.input: image, "": None})
    for node in model.nodes:
        values.update(zip(filter(None, node.outputs), _results(builder, node), strict=False))


def refuse_unknown_operators(model: Model) -> None:
    """Those on images. On constants, onnx's evaluator knows all."""
    images, unknown = {model.input}, dict[str, Node]()
    for node in model.nodes:
        if not images.isdisjoint(_looked_at(node)):
            images.update(filter(None, node.outputs))
            if node.operator not in LOWERINGS:
                unknown.setdefault(node.operator, node)
    if unknown:
        names = ", ".join(f"{name} (node {node.name!r})" for name, node in sorted(unknown.items()))
        raise ValueError(f"the model has operators that are not supported on images: {names}. {OTHER_MODELS}")


def _looked_at(node: Node) -> tuple[str, ...]:
    return node.inputs[:-1] if node.operator in BLIND_TO_VALUES else node.inputs


def _results(builder: Builder, node: Node) -> list[Any]:
    if missing := [name for name in node.inputs if name not in builder.values]:
        raise node.refusal(f"reads {missing[0]!r}, which is not the first output of an earlier node.")
    inputs = [builder.values[name] for name in node.inputs]
    looked_at = enumerate(inputs[: len(_looked_at(node))])
    images = [place for place, value in looked_at if value is not None and not isinstance(value, np.ndarray)]
    if not images:
        return fold(node, inputs, builder.model.opset)
    if any(images) and node.operator not in JOINS_IMAGES:
        raise node.unsupported("has weights or sizes that depend on the image's values")
    try:
        result = LOWERINGS[node.operator](builder, node, *inputs)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        if isinstance(error, ValueError) and (type(error) is not ValueError or str(node) in str(error)):
            raise
        raise node.refusal(f"has inputs or attributes that ONNX does not allow: {error!r}.") from error
    return result if isinstance(result, list) else [result]
