"""Our own models in the manner of published ones, at any width, with the spellings that those use."""

import itertools

import numpy as np
import torch
from support.onnx_models import ModelWriter
from torch import nn
from torch.nn import functional


class DenseBlock(nn.Module):
    def __init__(self, width, growth):
        super().__init__()
        sizes = [(width + index * growth, growth if index < 4 else width) for index in range(5)]
        self.layers = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in sizes)

    def forward(self, x):
        seen = [x]
        for layer in self.layers[:-1]:
            seen.append(functional.leaky_relu(layer(torch.cat(seen, 1)), 0.2))
        return self.layers[-1](torch.cat(seen, 1)) * 0.2 + x


class RealEsrgan(nn.Module):
    """Enlarges by two: it folds 2 × 2 pixels into the channels, and then doubles the size twice."""

    def __init__(self, width=64, growth=32, depth=23):
        super().__init__()
        self.first, self.last = nn.Conv2d(12, width, 3, padding=1), nn.Conv2d(width, 3, 3, padding=1)
        self.body = nn.ModuleList(nn.Sequential(*(DenseBlock(width, growth) for _ in range(3))) for _ in range(depth))
        self.after, *up, self.fine = (nn.Conv2d(width, width, 3, padding=1) for _ in range(4))
        self.up = nn.ModuleList(up)

    def forward(self, x):
        batch, channels, rows, columns = x.size()
        x = x.view(batch, channels, rows // 2, 2, columns // 2, 2).permute(0, 1, 3, 5, 2, 4)
        x = y = self.first(x.reshape(batch, channels * 4, rows // 2, columns // 2))
        for block in self.body:
            y = block(y) * 0.2 + y
        y = x + self.after(y)
        for layer in self.up:
            y = functional.leaky_relu(layer(functional.interpolate(y, scale_factor=2)), 0.2)
        return self.last(functional.leaky_relu(self.fine(y), 0.2))


class ChannelNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        mean = x.mean(1, keepdim=True)
        y = (x - mean) / ((x - mean).pow(2).mean(1, keepdim=True) + 1e-6).sqrt()
        return self.weight.view(1, -1, 1, 1) * y + self.bias.view(1, -1, 1, 1)


class NafBlock(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        spatial = nn.Conv2d(2 * width, 2 * width, 3, padding=1, groups=2 * width)
        self.first = nn.Sequential(ChannelNorm(width), nn.Conv2d(width, 2 * width, 1), spatial)
        self.attention = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, width, 1))
        self.second = nn.Sequential(ChannelNorm(width), nn.Conv2d(width, 2 * width, 1))
        self.ends = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(2))
        self.gains = nn.ParameterList(torch.ones(1, width, 1, 1) / 2 for _ in range(2))

    def forward(self, x):
        y = torch.mul(*self.first(x).chunk(2, dim=1))
        x = x + self.ends[0](y * self.attention(y)) * self.gains[0]
        return x + self.ends[1](torch.mul(*self.second(x).chunk(2, dim=1))) * self.gains[1]


def keras_care(space, width=32, depth=2, taps=5):
    """The file of a residual U-Net with the channels last, and the nodes that tf2onnx writes for Keras's layers."""
    axes, rng = len(space), np.random.default_rng(0)
    model = ModelWriter(1, space, opset=13, channels_last=True)
    to_first, to_last = [0, axes + 1, *range(1, axes + 1)], [0, *range(2, axes + 2), 1]

    def wrapped(operator, x, *inputs, **attributes):
        return model.Transpose(operator(model.Transpose(x, perm=to_first), *inputs, **attributes), perm=to_last)

    def convolved(x, channels, filters, taps=taps):
        weights = rng.standard_normal((filters, channels, *[taps] * axes)) * np.sqrt(2 / channels / taps**axes)
        y = wrapped(model.Conv, x, weights, pads=[taps // 2] * 2 * axes)
        return model.Add(y, rng.standard_normal(filters) / 10)

    def block(x, *widths):
        for pair in itertools.pairwise(widths):
            x = model.Relu(convolved(x, *pair))
        return x

    y, channels, skips = "x", 1, []
    for level in range(depth):
        skips.append(block(y, channels, *[channels := width << level] * 2))
        y = wrapped(model.MaxPool, skips[-1], kernel_shape=[2] * axes, strides=[2] * axes)
    y = block(y, channels, 2 * channels, channels)
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for skip in reversed(skips):
        y = model.Concat(wrapped(model.Resize, y, None, [1.0, 1, *[2] * axes], **nearest), skip, axis=axes + 1)
        y = block(y, 2 * channels, channels, channels := max(channels // 2, width))
    model.Add(convolved(y, channels, 1, 1), "x")
    return model.content()


class ConvNextBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.spatial = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        return x + self.mix(self.spatial(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Styled(nn.Module):
    """Gated by pooled vectors, as MobileNetV3 and Cellpose are. Like Cellpose, it also returns the vector."""

    def __init__(self, width=8):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.Hardswish())
        self.gate = nn.Sequential(nn.Linear(width, 3), nn.Mish(), nn.Linear(3, width), nn.Hardsigmoid())
        self.full, self.last = nn.Linear(width, width), nn.Conv2d(2 * width, 3, 3, padding=1)

    def forward(self, x):
        y = self.first(x)
        y = y * self.gate(y.mean(3).mean(2))[:, :, None, None].expand_as(y)
        style = functional.avg_pool2d(y, (int(y.shape[2]), int(y.shape[3]))).flatten(1)
        style = style / style.pow(2).sum(1, keepdim=True) ** 0.5
        spread = self.full(style).unsqueeze(-1).unsqueeze(-1).expand_as(y)
        y = self.last(torch.cat([y, spread], 1))
        return y[:, :2], style, y[:, 2:].sigmoid()


class Volumetric(nn.Module):
    """Repeats its input as VNet does, pads channels as HighResNet does, and shuffles voxels as MONAI does."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv3d(1, 4, 3, padding=1), nn.Conv3d(4, 16, 3, padding=2, dilation=2)

    def forward(self, x):
        y = functional.elu(self.first(x) + x.repeat(1, 4, 1, 1, 1))
        y = functional.softplus(self.second(y)) + functional.pad(y, [0] * 6 + [6, 6])
        batch, _, *space = y.shape
        y = y.reshape(batch, 2, 2, 2, 2, *space).permute(0, 1, 5, 2, 6, 3, 7, 4)
        return y.reshape(batch, 2, *(2 * size for size in space))
