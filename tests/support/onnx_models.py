"""Small ONNX models, written node by node, and ONNX Runtime as the judge of what they mean."""

import itertools

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

TOLERANCE = 1e-4  # of the output's range


class ModelWriter:
    """`writer.Conv("x", weights, pads=[1, 1, 1, 1])` adds a node and gives the name of its output."""

    def __init__(self, channels, space, opset=20, channels_last=False):
        """`space` has None for each dynamic size."""
        self.shape, self.opset = [None, *space, channels] if channels_last else [None, channels, *space], opset
        self.nodes, self.constants = [], []

    def __getattr__(self, operator):
        def add(*inputs, results=1, **attributes):
            name = f"{operator.lower()}{len(self.nodes)}"
            outputs = [name, *(f"{name}.{index}" for index in range(1, results))]
            self.nodes.append(helper.make_node(operator, list(map(self.name_of, inputs)), outputs, name, **attributes))
            return name if results == 1 else outputs

        return add

    def name_of(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def content(self, *outputs):
        """The model's file; by default, its output is the last node's."""
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)]
        results = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs or self.nodes[-1].output
        ]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])
        return model.SerializeToString()


def onnx_runtime(model, x):
    return onnx_runtime_outputs(model, x)[0]


def onnx_runtime_outputs(model, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model if isinstance(model, bytes) else str(model), options)
    return session.run(None, {"x": np.ascontiguousarray(x, np.float32)})


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_close(result, expected, tolerance=TOLERANCE):
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= tolerance * (np.ptp(expected) or np.abs(expected).max())


def poisoned_call(network, x):
    """Neither the output nor the network's buffers hold right values beforehand."""
    out = network(np.full_like(x, np.nan))
    out[...] = np.nan
    return network(x, out=out)


def by_hand(apply, x, block, halo, scale=1):
    """Patches as a user would cut them. `block` and `halo` count input values."""
    result, patch = None, block + 2 * halo
    for starts in itertools.product(*(range(0, size, block) for size in x.shape[2:])):
        corner = [max(min(start - halo, size - patch), 0) for start, size in zip(starts, x.shape[2:], strict=True)]
        y = apply(x[..., *(slice(first, first + patch) for first in corner)])
        if result is None:
            result = np.empty((*y.shape[:2], *(size * scale for size in x.shape[2:])))
        kept = y[..., *(slice(skip * scale, (skip + block) * scale) for skip in np.subtract(starts, corner))]
        result[..., *(slice(start * scale, (start + block) * scale) for start in starts)] = kept
    return result


def reference_of(network, x, region=None):
    plan = network.plan(x.shape, x.dtype)
    region = region or tuple(map(range, plan.output_shape[2:]))
    return plan.reference(x[..., *(slice(part.start, part.stop) for (part,) in plan.needs(region))], region)[0]
