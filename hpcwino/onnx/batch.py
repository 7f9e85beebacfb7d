"""Refuses a model that does not treat each entry of a batch by itself, since entries run apart."""

from typing import Any

import numpy as np

from hpcwino.onnx.constants import TO_THE_END, axes_of, fold, outline, slices_of
from hpcwino.onnx.model import Model, Node
from hpcwino.planning.boxes import Array

OTHER_BATCH = 1009


def refuse_use_of_the_batch(model: Model, values: dict[str, Any]) -> None:
    """Folds the constants again for another batch. `values` are those of a walk, whose batch is 1."""
    others = dict(values)
    for node in model.nodes:
        one, many = ([known[name] for name in node.inputs] for known in (values, others))
        if isinstance(values[node.output], np.ndarray):
            others[node.output] = fold(node, [outline(each, model, OTHER_BATCH) for each in many])
            continue
        pairs = zip(_arguments(model, node, one, 1), _arguments(model, node, many, OTHER_BATCH), strict=True)
        if not all(left is right or np.all(left == right) for left, right in pairs):
            raise node.refusal("depends on the size of the batch. Export a model that treats each image by itself.")


def _arguments(model: Model, node: Node, inputs: list[Any], batch: int) -> list[Any]:
    """Those of a node on images, without what they rightly say of the batch."""
    if node.operator not in ("Slice", "Reshape", "Resize"):
        return inputs
    rank, rest = len(model.exported_space) + 2, dict[int, Any]()
    if node.operator == "Slice":
        rest = {axis % rank: part for axis, part in slices_of(*inputs[1:]).items()}
        part = rest.pop(0, slice(0, batch, 1))
        is_kept = part.start in (0, -batch) and (part.stop == batch or part.stop >= TO_THE_END) and part.step == 1
    else:
        sizes: Array = next(each for each in reversed(inputs) if each is not None and each.size)
        rest = {axis % rank: size for axis, size in zip(axes_of(node, None) or range(rank), sizes, strict=False)}
        # A Resize to 1 stems from an export whose batch was declared dynamic later.
        same = (batch, model.exported_batch, *((1,) if node.operator == "Resize" else (0, -1)))
        is_kept = 0 not in rest or rest.pop(0) in ((1,) if sizes.dtype.kind == "f" else same)
    if not is_kept:
        raise node.refusal("changes the batch axis. Export a model that treats each image by itself.")
    return list(rest.values())
