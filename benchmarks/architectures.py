"""Architectures of the field, as their own packages build them, with random weights; and their ONNX files.

pip install --no-deps monai segmentation-models-pytorch timm torchvision einops 'cellpose<4' \\
    dynamic-network-architectures
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import published_kinds, torch_models


class Architecture(NamedTuple):
    make: Callable[[], nn.Module] | None  # None for a file that does not stem from PyTorch
    channels: int
    small: tuple[int, ...]  # the size for the check
    usual: tuple[int, ...]  # and for timing


def monai(name: str, **options) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        from monai.networks import nets

        return getattr(nets, name)(spatial_dims=3, in_channels=1, out_channels=2, **options)

    return make


def smp(decoder: str, encoder: str) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        _declare_torchvisions_operators()
        import segmentation_models_pytorch

        return getattr(segmentation_models_pytorch, decoder)(encoder, encoder_weights=None, classes=2)

    return make


@functools.cache
def _declare_torchvisions_operators() -> None:
    """Its compiled part does not load beside a CPU build of PyTorch, and only its Python models are needed."""
    try:
        import torchvision  # noqa: F401
    except RuntimeError:
        for name in [name for name in sys.modules if name.startswith("torchvision")]:
            del sys.modules[name]
        for name in "nms", "qnms":
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")


def nnunet() -> nn.Module:
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    layers = {"norm_op": nn.InstanceNorm3d, "norm_op_kwargs": {"affine": True}, "nonlin": nn.LeakyReLU}
    widths = [32, 64, 128, 256, 320]
    return PlainConvUNet(1, 5, widths, nn.Conv3d, 3, [1, 2, 2, 2, 2], 2, 2, 2, True, nonlin_kwargs={}, **layers)


class Cellpose(nn.Module):
    """Its flows and cell probabilities. The network also returns its style vector and its encoder's planes."""

    def __init__(self) -> None:
        from cellpose.resnet_torch import CPnet

        super().__init__()
        self.network = CPnet([2, 32, 64, 128, 256], 3, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)[0]


CUBE, PLANE = ((32, 32, 32), (64, 64, 64)), ((64, 64), (512, 512))
ARCHITECTURES = {
    "monai-unet": Architecture(
        monai("UNet", channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2), 1, CUBE[0], (96, 96, 96)
    ),
    "dynunet": Architecture(
        monai("DynUNet", kernel_size=[3] * 5, strides=[1, 2, 2, 2, 2], upsample_kernel_size=[2] * 4), 1, *CUBE
    ),
    "segresnet": Architecture(monai("SegResNet", init_filters=16), 1, *CUBE),
    "vnet": Architecture(monai("VNet"), 1, *CUBE),
    "highresnet": Architecture(monai("HighResNet"), 1, (16, 16, 16), (48, 48, 48)),
    "mednext": Architecture(monai("MedNeXt", kernel_size=3, use_residual_connection=True), 1, *CUBE),
    "nnunet": Architecture(nnunet, 1, *CUBE),
    "unet-resnet": Architecture(smp("Unet", "resnet34"), 3, *PLANE),
    "unet-mobilenet": Architecture(smp("Unet", "tu-mobilenetv3_large_100"), 3, *PLANE),
    "unet-convnext": Architecture(smp("Unet", "tu-convnext_tiny"), 3, *PLANE),
    "fpn": Architecture(smp("FPN", "resnet34"), 3, *PLANE),
    "deeplabv3plus": Architecture(smp("DeepLabV3Plus", "resnet34"), 3, *PLANE),
    "cellpose": Architecture(Cellpose, 2, (64, 64), (224, 224)),
    "real-esrgan": Architecture(published_kinds.RealEsrgan, 3, (16, 16), (128, 128)),
    "nafnet-block": Architecture(published_kinds.NafBlock, 32, *PLANE),
    "care": Architecture(None, 1, *PLANE),
    "espcn": Architecture(lambda: torch_models.espcn(64), 1, *PLANE),
}


def built(name: str) -> nn.Module:
    """One pass in training mode gives BatchNorm real statistics, without which the activations die."""
    architecture = ARCHITECTURES[name]
    torch.manual_seed(0)
    model = architecture.make()
    norms = [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1
    if norms:
        with torch.no_grad():
            model.train()(torch.randn(4, architecture.channels, *architecture.small))
    return model.eval()


def file_of(name: str, space: tuple[int, ...], folder: Path, *, dynamo: bool = False) -> Path:
    """Exports take long, so the folder keeps them."""
    architecture = ARCHITECTURES[name]
    path = folder / f"{name}-{'x'.join(map(str, space))}{'-dynamo' * dynamo}.onnx"
    if path.exists():
        return path
    if architecture.make is None:
        path.write_bytes(published_kinds.keras_care(space))
    else:
        torch_models.export(built(name), (1, architecture.channels, *space), path, dynamo=dynamo)
    return path
