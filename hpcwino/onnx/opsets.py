"""Brings a model of an older opset to one that the rest of the package reads."""

from typing import Any

import numpy as np

OLDEST_OPSET = 11
FIRST_CONVERTIBLE_OPSET = 7  # onnx's converter lacks steps from those before
STANDARD_DOMAINS = ("", "ai.onnx")
DROPPED_ATTRIBUTES = ("broadcast", "consumed_inputs", "is_test")


def opset_of(proto: Any) -> int:
    """Files from before opsets were named have the first."""
    return max((entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS), default=1)


def upgraded(proto: Any) -> Any:
    """Without functions of its own, too. It may change `proto`."""
    from onnx import helper, inliner, version_converter

    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    if (opset := opset_of(proto)) >= OLDEST_OPSET:
        return proto
    graph = proto.graph
    if opset < FIRST_CONVERTIBLE_OPSET:
        _respell_early_nodes(graph)
        proto.ClearField("opset_import")
        proto.opset_import.append(helper.make_opsetid("", FIRST_CONVERTIBLE_OPSET))
    # Early files list their weights among the inputs, and declare types that the converter rejects.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    for field in "input", "value_info":
        graph.ClearField(field)
    graph.input.extend(inputs)
    for value in graph.output:
        value.type.tensor_type.elem_type = value.type.tensor_type.elem_type or inputs[0].type.tensor_type.elem_type
    proto.ir_version = max(proto.ir_version, 6)
    try:
        proto = version_converter.convert_version(proto, OLDEST_OPSET)
    except Exception as error:  # its classes have no common base
        raise ValueError(
            f"the model uses ONNX opset {opset}, and onnx cannot convert it: {error}. "
            f"Export it again with opset_version={OLDEST_OPSET} or later."
        ) from error
    # Some releases of the converter leave Resize with the new defaults, which shift the image.
    for node in proto.graph.node:
        if node.op_type == "Resize":
            old_ways = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            given = {entry.name for entry in node.attribute}
            node.attribute.extend(helper.make_attribute(*pair) for pair in old_ways.items() if pair[0] not in given)
    return proto


def _respell_early_nodes(graph: Any) -> None:
    from onnx import helper, numpy_helper

    weights = {tensor.name: tensor for tensor in graph.initializer}
    rank = next((len(each.type.tensor_type.shape.dim) for each in graph.input if each.name not in weights), 0)
    for node in graph.node:
        attributes = {entry.name: _early_value(entry) for entry in node.attribute}
        second = None
        if node.op_type == "Reshape" and "shape" in attributes:
            second = np.array(list(attributes.pop("shape")), np.int64)
        elif node.op_type == "Upsample" and "width_scale" in attributes:
            attributes["scales"] = [1.0, 1.0, attributes.pop("height_scale"), attributes.pop("width_scale")]
            attributes["mode"] = attributes.get("mode", b"nearest").removeprefix(b"bi")
        elif node.op_type == "PRelu" or (attributes.get("broadcast") and "axis" in attributes):
            if node.input[1] not in weights:
                raise ValueError(
                    f"the model's {node.op_type} broadcasts as only the first opsets did. Export it again."
                )
            second = numpy_helper.to_array(weights[node.input[1]])
            second = second.reshape(*second.shape, *[1] * (rank - attributes.pop("axis", 1) - second.ndim))
        if second is not None:
            graph.initializer.append(numpy_helper.from_array(second, f"{node.output[0]}, second input"))
            node.input[1:] = [graph.initializer[-1].name]
        node.ClearField("attribute")
        node.attribute.extend(
            helper.make_attribute(*pair) for pair in attributes.items() if pair[0] not in DROPPED_ATTRIBUTES
        )


def _early_value(attribute: Any) -> Any:
    """The first files do not name an attribute's type. Only one of its fields is set."""
    values = [value for field, value in attribute.ListFields() if field.name not in ("name", "type", "doc_string")]
    return values[0] if values else 0
