"""The arithmetic that exporters do on shapes and weights, which onnx's evaluator works out before any data is seen.

It works in the graph's own types: 100 × 0.7 is 70 in float32, but just below it once 0.7 is widened.
"""

import dataclasses
import weakref
from typing import Any

import numpy as np

from hpcwino.onnx.model import Model, Node
from hpcwino.planning.boxes import Array

# These look only at the shape or the type of their last input, which may therefore be an image.
BLIND_TO_VALUES = ("Shape", "Size", "CastLike")
NOT_CONSTANT = ("Random", "Bernoulli", "Multinomial", "If", "Loop", "Scan")
MOST_VALUES = 2**28  # of a constant that is computed with; larger ones are images of the size of a trial
_EVALUATORS: weakref.WeakKeyDictionary[Node, Any] = weakref.WeakKeyDictionary()
TO_THE_END = 2**31 - 1  # as a slice's stop; exporters write the largest int32 or int64


def slices_of(starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> dict[int, slice]:
    """The arguments of Slice, by axis."""
    return {
        int(index if axes is None else axes[index]): slice(
            int(start), int(end), 1 if steps is None else int(steps[index])
        )
        for index, (start, end) in enumerate(zip(starts, ends, strict=True))
    }


def axes_of(node: Node, axes: Array | None) -> tuple[int, ...] | None:
    """Older opsets give the axes as an attribute."""
    given = node.attributes.get("axes", axes)
    return None if given is None else tuple(map(int, np.ravel(given)))


def without_repeats(constant: Array) -> Array:
    """With one value along each axis that a broadcast has made."""
    return np.asarray(constant[tuple(slice(None) if stride else slice(1) for stride in constant.strides)])


def fold(node: Node, inputs: list[Any], opset: int) -> list[Array]:
    """One array for each output."""
    if node.operator.startswith(NOT_CONSTANT):
        raise node.unsupported("is not supported")
    try:
        if (result := _without_evaluator(node, *inputs)) is not None:
            return [np.asarray(result)]
        if any(each is not None and each.size > MOST_VALUES for each in inputs):
            raise MemoryError("a constant as large as an image")
        with np.errstate(all="ignore"):
            results = evaluator_of(node, opset).run(None, dict(zip(node.inputs, inputs, strict=True)))
    except Exception as error:  # the evaluator raises whatever NumPy does
        raise node.refusal(f"cannot be worked out from its constant inputs: {error!r}.") from error
    return [np.asarray(each) for each in results]


def evaluator_of(node: Node, opset: int) -> Any:
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    if node not in _EVALUATORS:
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
            for names in (node.inputs, node.outputs)
        )
        _EVALUATORS[node] = ReferenceEvaluator(helper.make_graph([node.proto], "node", inputs, outputs), {"": opset})
    return _EVALUATORS[node]


def _without_evaluator(node: Node, *inputs: Any) -> Any:
    """What may be as large as an image stays a view. Most models need no more, and the evaluator loads slowly."""
    match node.operator:
        case "Constant":
            return node.attributes.get("value")
        case "Identity":
            return inputs[0]
        case "Shape":
            return np.array(inputs[0].shape[node.attributes.get("start", 0) : node.attributes.get("end")], np.int64)
        case "Size":
            return np.prod(inputs[0].shape, dtype=np.int64)
        case "CastLike":
            return np.broadcast_to(without_repeats(inputs[0]).astype(inputs[1].dtype), inputs[0].shape)
        case "ConstantOfShape":
            return np.broadcast_to(node.attributes.get("value", np.float32(0)).flat[0], inputs[0])
        case "Expand":
            return np.broadcast_to(inputs[0], np.broadcast_shapes(inputs[0].shape, tuple(inputs[1])))
    return None


def with_weights_folded(model: Model) -> Model:
    """Without the nodes that give the same at every size."""
    constants: dict[str, Any] = {**model.constants, "": None}
    for node in model.nodes:
        if all(name in constants for name in node.inputs):
            results = fold(node, [constants[name] for name in node.inputs], model.opset)
            constants.update(zip(filter(None, node.outputs), results, strict=False))
    nodes = tuple(node for node in model.nodes if node.output not in constants)
    read = {name for node in nodes for name in node.inputs if name in constants}
    return dataclasses.replace(model, nodes=nodes, constants={name: constants[name] for name in read})
