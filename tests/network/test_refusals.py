"""What a Network cannot run is named when it is made."""

import numpy as np
import pytest
from support.onnx_models import ModelWriter, noise

from hpcwino import Network

CASES = {
    r"Erf \(node 'erf0'\), Gelu \(node 'gelu1'\)": lambda model: model.Gelu(model.Erf("x")),
    r"'transpose0' \(Transpose\) is not supported on images": lambda model: model.Transpose("x", perm=[0, 1, 3, 2]),
    "'cubic'": lambda model: model.Resize("x", None, [1.0, 1, 2, 2], mode="cubic"),
    "'antialias'": lambda model: model.Resize("x", None, [1, 1, 0.5, 0.5], mode="linear", antialias=1),
    "resizes the channel axis": lambda model: model.Resize("x", None, [1.0, 2, 2, 2]),
    "over the channels alone": lambda model: model.Softmax("x"),
    "join images along the channels": lambda model: model.Concat("x", "x", axis=3),
    r"constant of shape \(8, 8\)": lambda model: model.Add("x", np.ones((8, 8))),
    "pads the batch or the channels": lambda model: model.Pad("x", [0, 1, 0, 0, 0, 0, 0, 0]),
    "more than crop": lambda model: model.Slice("x", [0], [8], [2], [2]),
    "only as a part of GroupNorm": lambda model: model.Reshape("x", [0, -1]),
    "only as global pooling": lambda model: model.ReduceMean("x", [1]),
    "not fully convolutional": lambda model: model.GlobalAveragePool("x"),
    "depend on the image's values": lambda model: model.Conv("x", "x"),
    "do not suit its input": lambda model: model.Conv("x", np.ones((2, 3, 3, 3))),
    "training mode": lambda model: model.BatchNormalization("x", *np.ones((4, 2)), training_mode=1),
    "not a float": lambda model: model.Cast("x", to=7),
    "ONNX does not allow": lambda model: model.MaxPool("x"),
}


@pytest.mark.parametrize("message", CASES)
def test_node_is_refused(message):
    CASES[message](model := ModelWriter(2, [8, 8]))
    with pytest.raises(ValueError, match=message):
        Network(model.content())


def test_constant_of_the_images_size_is_refused_without_being_made():
    model = ModelWriter(2, [None] * 3)
    model.Add("x", model.ConstantOfShape(model.Shape("x")))
    with pytest.raises(ValueError, match="has a constant of shape"):
        Network(model.content())


def test_models_of_the_wrong_kind_are_refused():
    model = ModelWriter(2, [8, 8])
    with pytest.raises(ValueError, match=r"one output, but it has 2: \['relu0', 'tanh1'\]"):
        Network(model.content(model.Relu("x"), model.Tanh("x")))
    model.opset = 9
    with pytest.raises(ValueError, match="opset 9"):
        Network(model.content())


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 a checkpoint", "half"])
def test_file_that_is_no_model_is_named(content, exported, tmp_path):
    path = tmp_path / "weights.pt"
    path.write_bytes(exported("dncnn")[0].read_bytes()[:5000] if content == "half" else content)
    with pytest.raises(ValueError, match=r"weights\.pt.*torch\.onnx\.export"):
        Network(path)


def test_bad_arguments_are_named(exported, tmp_path):
    path, model, _ = exported("dncnn")
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        Network(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="not a DnCNN"):
        Network(model)
    with pytest.raises(ValueError, match="unknown pre step 'scale:2'"):
        Network(path, pre="scale:2")
    with pytest.raises(ValueError, match="block has 3 entries"):
        Network(path, block=(8, 8, 8))
    with pytest.raises(ValueError, match=r"\(1, 3, 8, 8\), but the model takes \(batch, 1, \*space\)"):
        Network(path)(noise((1, 3, 8, 8)))


def test_size_that_a_fixed_resize_cannot_reach_is_refused():
    model = ModelWriter(1, [7, 7])
    model.Add("x", model.Resize(model.MaxPool("x", kernel_shape=[2, 2], strides=[2, 2]), None, None, [1, 1, 7, 7]))
    with pytest.raises(ValueError, match=r"resize 3 values to 7\. Export it with dynamic sizes"):
        Network(model.content())(noise((1, 1, 20, 20)))
