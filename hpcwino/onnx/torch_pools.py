"""Tells adaptive pooling from plain pooling.

ONNX has no adaptive pooling. Both of PyTorch's exporters write a plain one in its place, whose window suits the
exported size alone, but each leaves traces.
"""

from typing import Any, Literal

PoolKind = Literal["adaptive", "plain", "unknown"]

CALLS = {"AveragePool": "avg_pool", "MaxPool": "max_pool"}
# Where only the arguments hint at adaptive pooling, windows up to these are taken for the usual plain ones.
USUAL_WINDOWS = {"AveragePool": 2, "MaxPool": 4}


def pool_kind(operator: str, attributes: dict[str, Any], notes: dict[str, str], producer: str) -> PoolKind:
    """`notes` are the node's metadata. "plain" is for a window that cannot stem from an image's shape."""
    if operator not in CALLS or producer != "pytorch":
        return "unknown"
    modules, trace, call = (notes.get(f"pkg.torch.onnx.{key}") for key in ("class_hierarchy", "stack_trace", "fx_node"))
    window = list(attributes.get("kernel_shape", [1]))
    if window != attributes.get("strides"):
        return "unknown"
    if not (modules and call):
        # The TorchScript exporter gives plain pooling a ceil_mode. In a file converted from opset 9, it has only pads.
        return "unknown" if "ceil_mode" in attributes or ("pads" in attributes and max(window) <= 2) else "adaptive"
    if "torch.nn.modules.pooling." in modules:
        return "adaptive" if "torch.nn.modules.pooling.Adaptive" in modules else "plain"
    # The trace ends with a line of `forward`, which may only call the function that pools.
    line, name = (trace or "").rpartition(", in ")[2], CALLS[operator]
    if name in line:
        return "adaptive" if f"adaptive_{name}" in line else "unknown"
    arguments = f"{window}, {window})" if operator == "AveragePool" else f"{window})"
    is_spelled_so = call.partition("args = (")[2].partition(", ")[2].startswith(arguments)
    return "adaptive" if is_spelled_so and max(window) > USUAL_WINDOWS[operator] else "unknown"
