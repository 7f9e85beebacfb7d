"""The 3×3 layers of a trained ResNet-18 over photographs, where the guard has work to do, beside the peers.

The weights are timm/resnet18.a1_in1k from huggingface.co; the photographs come with scikit-image.
"""

import timing  # isort: skip

import sys
from collections.abc import Iterator

import numpy as np
import peers
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from shapes import Shape
from skimage import data
from torch.nn import functional

from hpcwino import Conv


def resnet_layers() -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
    """The name, the input and the filters of the last layer of each residual block."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def layer(x: torch.Tensor, name: str, norm: str, stride: int = 1) -> torch.Tensor:
        filters = weights[f"{name}.weight"]
        statistics = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, filters, None, stride, filters.shape[-1] // 2), *statistics)

    photographs = np.stack([data.astronaut(), data.immunohistochemistry()]).transpose(0, 3, 1, 2)
    x = (torch.tensor(photographs / np.float32(255)) - 0.45) / 0.225
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        inner = layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        yield f"{block}.conv2", inner, weights[f"{block}.conv2.weight"]
        skip = x if stride == 1 else layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (skip + layer(inner, f"{block}.conv2", f"{block}.bn2")).relu()


def main() -> int:
    print(f"| Layer | Shape | Tile | Tiles redone | To PyTorch | To best peer |\n{'|---' * 6}|")
    ratios = []
    for name, inputs, weights in list(resnet_layers()):
        x, filters = np.ascontiguousarray(inputs), weights.numpy()
        shape, bias = Shape(len(x), x.shape[1], len(filters), x.shape[2:]), np.zeros(len(filters), np.float32)
        conv = Conv(filters, bias, threads=1)
        plan, y = conv.plan(x.shape), conv(x)
        counts = plan.apply(x, tuple(map(range, shape.space)), y)
        rivals = peers.layer_peers(peers.Case(shape, x, filters, bias), 1, y)
        times = timing.race({"hpcwino": lambda conv=conv, x=x: conv(x), **rivals})
        ours = times.pop("hpcwino")
        ratios.append((times["PyTorch"] / ours, min(times.values()) / ours))
        tile = "×".join(map(str, plan.facts()["tile"] or ["direct"]))
        redone = counts.redone_tiles / max(1, counts.tiles)
        print(f"| {name} | {shape} | {tile} | {redone:.1%} | {ratios[-1][0]:.2f} | {ratios[-1][1]:.2f} |", flush=True)
    to_pytorch, to_best = map(timing.geometric_mean, zip(*ratios, strict=True))
    met = [timing.verdict("\nmean to PyTorch", to_pytorch, 3.5), timing.verdict("mean to the best peer", to_best, 2.25)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
