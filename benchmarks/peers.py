"""PyTorch, ONNX Runtime, OpenVINO and ncnn, each set up in its best mode."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ncnn
import numpy as np
import onnxruntime
import openvino
import torch
from onnx import TensorProto, helper, numpy_helper
from shapes import Shape

from hpcwino.engine.machine import this_machine

Call = Callable[[], object]


class Case(NamedTuple):
    shape: Shape
    x: np.ndarray
    filters: np.ndarray
    bias: np.ndarray


def pytorch_modes(case: Case, threads: int) -> dict[str, Call]:
    torch.set_num_threads(threads)
    axes = case.x.ndim - 2
    x, filters, bias = map(torch.from_numpy, (np.ascontiguousarray(case.x), case.filters, case.bias))
    convolve = getattr(torch.nn.functional, f"conv{axes}d")
    modes = {"PyTorch/plain": lambda: convolve(x, filters, bias, **case.shape.options)}
    if axes > 1:
        order = torch.channels_last if axes == 2 else torch.channels_last_3d
        x_last, filters_last = (tensor.contiguous(memory_format=order) for tensor in (x, filters))
        modes["PyTorch/channels last"] = lambda: convolve(x_last, filters_last, bias, **case.shape.options)
    return modes


def onnx_runtime_call(model: bytes | str, x: np.ndarray, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # It spins between the nodes of a call, but not through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    inputs = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, inputs)[0]


def openvino_call(model: bytes | str, x: np.ndarray, threads: int) -> Call:
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(x.shape))
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # it would pin the calling thread, which all contenders share
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def onnx_model(case: Case) -> bytes:
    axes = case.x.ndim - 2
    node = helper.make_node(
        "Conv",
        ["x", "w", "b"],
        ["y"],
        strides=[case.shape.stride] * axes,
        dilations=[case.shape.dilation] * axes,
        pads=[case.shape.options["padding"]] * 2 * axes,
        group=case.shape.groups,
    )
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, case.x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(case.filters, "w"), numpy_helper.from_array(case.bias, "b")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def ncnn_call(case: Case, threads: int) -> Call:
    """It has no batches, so it takes the images in turn. Input and output are in its own packed layout."""
    channels, *space = case.x.shape[1:]
    layer = "Convolution" + "DepthWise" * (case.shape.groups > 1) + ("1D", "", "3D")[len(space) - 1]
    settings = {0: len(case.filters), 5: 1, 6: case.filters.size} | (
        {7: case.shape.groups} if case.shape.groups > 1 else {}
    )
    # The other axes default to the values of x.
    settings |= {
        1: case.shape.taps,
        2: case.shape.dilation,
        3: case.shape.stride,
        4: case.shape.options["padding"],
    }
    shape = [*space[::-1], channels]
    hint = shape if len(shape) == 4 else [*shape[:2], 1, channels if len(shape) == 3 else 1]
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    with tempfile.TemporaryDirectory() as folder:
        graph, weights = Path(folder, "layer.param"), Path(folder, "layer.bin")
        graph.write_text(
            f"7767517\n2 2\nInput x 0 1 x -23330=5,{len(shape)},{','.join(map(str, hint))}\n"
            f"{layer} c 1 1 x y {' '.join(f'{key}={value}' for key, value in settings.items())}\n"
        )
        weights.write_bytes(bytes(4) + case.filters.tobytes() + case.bias.tobytes())
        net.load_param(str(graph))
        net.load_model(str(weights))
    lanes = this_machine().lanes(4)
    pack = next(pack for pack in (lanes, 8, 4, 1) if pack <= lanes and channels % pack == 0)
    images = [ncnn.convert_packing(ncnn.Mat(image).clone(), pack) for image in np.ascontiguousarray(case.x)]

    def call(unpack: bool = False) -> list:
        outputs = [ncnn.Mat() for _ in images]
        for image, output in zip(images, outputs, strict=True):
            extractor = net.create_extractor()
            extractor.input("x", image)
            extractor.extract("y", output, int(not unpack))
        return outputs

    return call


def layer_peers(case: Case, threads: int, expected: np.ndarray) -> dict[str, Call]:
    """The peers that can run this layer, each checked against `expected`."""
    peers = pytorch_modes(case, threads)
    if case.x.dtype == np.float32:
        model, x = onnx_model(case), np.ascontiguousarray(case.x)
        peers["ONNX Runtime"] = onnx_runtime_call(model, x, threads)
        peers["OpenVINO"] = openvino_call(model, x, threads)
        peers["ncnn"] = ncnn_call(case, threads)
    for name, call in peers.items():
        with warnings.catch_warnings(action="ignore"):
            result = np.stack([np.array(mat) for mat in call(True)]) if name == "ncnn" else np.asarray(call())
        if not np.abs(result - expected).max() <= 1e-3 * np.abs(expected).max():
            raise RuntimeError(f"{name} and hpcwino disagree")
    return peers
