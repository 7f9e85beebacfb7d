"""What a Network cannot run is named when it is made."""

import numpy as np
import pytest
from support.onnx_models import ModelWriter, noise

from hpcwino import Network

CASES = {
    r"Cos \(node 'cos1'\), Sin \(node 'sin0'\).*hpcwino\.Function": lambda model: model.Cos(model.Sin("x")),
    r"'matmul0'.*as attention does.*hpcwino\.Function": lambda model: model.MatMul("x", "x"),
    r"is \(1, 2 channels, x, y\), not a batch of images": lambda model: model.Transpose("x", perm=[0, 1, 3, 2]),
    "axes differ": lambda model: model.Add("x", model.Transpose("x", perm=[0, 1, 3, 2])),
    "has been rearranged": lambda model: model.MaxPool(model.Transpose("x", perm=[0, 2, 1, 3]), kernel_shape=[2, 2]),
    "antialias=1": lambda model: model.Resize("x", None, [1, 1, 0.5, 0.5], mode="linear", antialias=1),
    "resizes the channel axis": lambda model: model.Resize("x", None, [1.0, 2, 2, 2]),
    "over the channels alone": lambda model: model.Softmax("x"),
    "join images along the channels": lambda model: model.Concat("x", "x", axis=3),
    r"constant of shape \(8, 8\)": lambda model: model.Add("x", noise((8, 8))),
    "reverses a space axis": lambda model: model.Slice("x", [-1], [-9], [2], [-1]),
    "not along space": lambda model: model.Tile("x", [1, 1, 2, 1]),
    "cannot be told apart": lambda model: model.Reshape(model.Pad("x", [0, 0, 0, 0, 0, 0, 1, 0]), [0, 2, 8, 9]),
    "some space axes": lambda model: model.ReduceMean("x", [2]),
    "over the batch axis": lambda model: model.Sub("x", model.ReduceMean("x", [0])),
    r"'randomnormal0' .* is not supported": lambda model: model.Add("x", model.RandomNormal(shape=[1])),
    "not fully convolutional": lambda model: model.GlobalAveragePool("x"),
    "depend on the image's values": lambda model: model.Conv("x", "x"),
    "do not suit its input": lambda model: model.Conv("x", np.ones((2, 3, 3, 3))),
    "training mode": lambda model: model.BatchNormalization("x", *np.ones((4, 2)), training_mode=1),
    "ONNX does not allow": lambda model: model.MaxPool("x"),
}


@pytest.mark.parametrize("message", CASES)
def test_node_is_refused(message):
    CASES[message](model := ModelWriter(2, [8, 8]))
    with pytest.raises(ValueError, match=message):
        Network(model.content())


def test_constant_of_the_images_size_is_never_made():
    model = ModelWriter(2, [None] * 3)
    ones = model.Expand([1.0], model.Shape("x"))
    model.Add("x", ones)
    np.testing.assert_array_equal(Network(model.content())(x := noise((2, 3, 4, 5))), x + 1)
    model.Add("x", model.CumSum(ones, 2))
    with pytest.raises(ValueError, match="as large as an image"):
        Network(model.content())


def test_model_with_dynamic_channels_is_refused():
    (model := ModelWriter(None, [None, None])).Relu("x")
    with pytest.raises(ValueError, match="channels is dynamic"):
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
    for message, options in {
        "goes with --patch": {"overlap": 0.5},
        "from 0 to below 1": {"patch": 8, "overlap": 1},
        "Give one of them": {"patch": 8, "block": 8, "halo": 8},
        "keeps the image's size": {"boundary": "reflect"},
    }.items():
        with pytest.raises(ValueError, match=message):
            Network(path, **options)
    with pytest.raises(ValueError, match=r"\(1, 3, 8, 8\), but the model takes \(batch, 1, \*space\)"):
        Network(path)(noise((1, 3, 8, 8)))


def test_size_that_a_fixed_resize_cannot_reach_is_refused():
    model = ModelWriter(1, [7, 7])
    model.Add("x", model.Resize(model.MaxPool("x", kernel_shape=[2, 2], strides=[2, 2]), None, None, [1, 1, 7, 7]))
    with pytest.raises(ValueError, match=r"resize 3 values to 7\. Export it with dynamic sizes"):
        Network(model.content())(noise((1, 1, 20, 20)))
