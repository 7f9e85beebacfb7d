import functools

import pytest
from support import torch_models
from support.torch_models import UNet

# For each: the model, the shape that it is exported at, and another shape that its pooling allows.
MODELS = {
    "dncnn": (lambda: torch_models.dncnn(32, 5), (1, 1, 16, 16), (2, 1, 45, 67)),
    "espcn": (lambda: torch_models.espcn(32), (1, 1, 16, 16), (2, 1, 23, 37)),
    "unet2d": (lambda: UNet(2, (16, 32, 32)), (2, 1, 16, 16), (2, 1, 76, 92)),
    "unet2d linear": (lambda: UNet(2, (16, 32, 32), "to_skip"), (2, 1, 16, 16), (2, 1, 76, 92)),
    "unet3d": (lambda: UNet(3, (16, 16)), (2, 1, 8, 8, 8), (1, 1, 22, 24, 30)),
    "unet3d linear": (lambda: UNet(3, (16, 16), "linear"), (2, 1, 8, 8, 8), (1, 1, 22, 24, 30)),
    "groupnorm": (
        lambda: UNet(3, (4, 8), "nearest", torch_models.group_norm),
        (2, 1, 8, 8, 8),
        (1, 1, 12, 20, 26),
    ),
    "cropping": (torch_models.CroppingUNet, (2, 1, 28, 28), (2, 1, 46, 60)),
    "assorted": (torch_models.Assorted, (2, 1, 16, 16), (2, 1, 26, 38)),
}


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives a model's ONNX file, the PyTorch model, and a shape of data for it."""

    @functools.cache
    def export(name, *, dynamo=False, dynamic=False):
        make, export_shape, shape = MODELS[name]
        model, path = make(), tmp_path_factory.mktemp("model") / "net.onnx"
        return torch_models.export(model, export_shape, path, dynamo=dynamo, dynamic=dynamic), model, shape

    return export
