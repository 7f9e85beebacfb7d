"""The networks that users train, at any width, and their export to ONNX."""

import warnings

import torch
from torch import nn
from torch.nn import functional


def dncnn(width, depth):
    class DnCNN(nn.Module):
        def __init__(self):
            super().__init__()
            layers = [nn.Conv2d(1, width, 3, padding=1), nn.ReLU()]
            for _ in range(depth - 2):
                layers += [
                    nn.Conv2d(width, width, 3, padding=1, bias=False),
                    nn.BatchNorm2d(width),
                    nn.ReLU(),
                ]
            self.noise = nn.Sequential(*layers, nn.Conv2d(width, 1, 3, padding=1))

        def forward(self, x):
            return x - self.noise(x)

    return trained(DnCNN())


def espcn(width, scale=3):
    return trained(
        nn.Sequential(
            nn.Conv2d(1, width, 5, padding=2),
            nn.Tanh(),
            nn.Conv2d(width, width // 2, 3, padding=1),
            nn.Tanh(),
            nn.Conv2d(width // 2, scale**2, 3, padding=1),
            nn.PixelShuffle(scale),
        )
    )


class UNet(nn.Module):
    """`up` is "transposed", "nearest", "linear", or "to_skip": linear, to the size of the skip connection."""

    def __init__(self, axes, widths, up="transposed", norm=None, classes=2):
        super().__init__()
        conv, self.pool = (nn.Conv2d, nn.MaxPool2d(2)) if axes == 2 else (nn.Conv3d, nn.MaxPool3d(2))
        norm = norm or (nn.BatchNorm2d if axes == 2 else nn.BatchNorm3d)
        transposed = nn.ConvTranspose2d if axes == 2 else nn.ConvTranspose3d
        self.up = up
        self.mode = "nearest" if up == "nearest" else "bilinear" if axes == 2 else "trilinear"

        def block(first, last):
            return nn.Sequential(
                *(conv(first, last, 3, padding=1), norm(last), nn.ReLU()),
                *(conv(last, last, 3, padding=1), norm(last), nn.ReLU()),
            )

        pairs = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.down = nn.ModuleList(block(a, b) for a, b in zip((1, *widths), widths, strict=False))
        self.enlarge = nn.ModuleList(transposed(a, b, 2, 2) for a, b in pairs if up == "transposed")
        self.join = nn.ModuleList(block(b + (b if up == "transposed" else a), b) for a, b in pairs)
        self.head = conv(widths[0], classes, 1)
        trained(self)

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = self.pool(skips[-1])
        x = self.down[-1](x)
        for level, block in enumerate(self.join):
            skip = skips.pop()
            if self.up == "transposed":
                x = self.enlarge[level](x)
            elif self.up == "to_skip":
                x = functional.interpolate(x, size=skip.shape[2:], mode=self.mode)
            else:
                x = functional.interpolate(x, scale_factor=2, mode=self.mode)
            x = block(torch.cat([skip, x], dim=1))
        return self.head(x).softmax(dim=1)


class CroppingUNet(nn.Module):
    """The original kind: no padding, and the skip connection is cropped to fit."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 8, 5)
        self.enlarge, self.last = nn.ConvTranspose2d(8, 8, 2, 2), nn.Conv2d(16, 2, 3)
        trained(self)

    def forward(self, x):
        skip = self.first(x).relu()
        y = self.enlarge(self.second(functional.max_pool2d(skip, 2)).relu())
        top, left = ((skip.shape[axis] - y.shape[axis]) // 2 for axis in (2, 3))
        return self.last(torch.cat([skip[:, :, top : top + y.shape[2], left : left + y.shape[3]], y], 1))


class Assorted(nn.Module):
    """Layers that the exporters spell in roundabout ways."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1, padding_mode="reflect"), nn.PReLU(4))
        self.coarse = nn.Sequential(
            *(nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"), nn.ELU(), nn.BatchNorm2d(4)),
            *(nn.AvgPool2d(2), nn.Dropout2d(), nn.ConvTranspose2d(4, 4, 4, 2, 1), nn.SiLU()),
        )
        self.last = nn.Sequential(nn.Conv2d(8, 4, 4, padding="same"), nn.LeakyReLU(0.1), nn.ReplicationPad2d(1))
        trained(self)

    def forward(self, x):
        skip = self.first(x)
        y = self.coarse(skip)
        rows, columns = skip.shape[2] - y.shape[2], skip.shape[3] - y.shape[3]
        y = functional.pad(y, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        y = self.last(torch.cat([skip, y], 1))
        return y.clamp(min=0.1).log() + functional.relu6(y) / 2


def group_norm(channels):
    return nn.GroupNorm(2, channels)


def in_pytorch(model, x):
    with torch.no_grad():
        return model(torch.from_numpy(x.copy())).numpy()


def trained(model):
    """Seeded weights that keep the signal's size from layer to layer, and statistics that are not 0 and 1."""
    generator = torch.Generator().manual_seed(1)
    for name, values in model.state_dict().items():
        if values.ndim > 2:
            nn.init.kaiming_normal_(values, generator=generator)
        elif name.endswith(("bias", "running_mean")):
            values.normal_(0, 0.1, generator=generator)
        elif values.is_floating_point():
            values.uniform_(0.7, 1.3, generator=generator)
    return model.eval()


def export(model, shape, path, *, dynamo, dynamic=False, **options):
    """`dynamic` leaves the batch and the space axes open."""
    open_axes = [0, *range(2, len(shape))]
    if dynamic and dynamo:
        options["dynamic_shapes"] = (dict.fromkeys(open_axes, torch.export.Dim.AUTO),)
    elif dynamic:
        options["dynamic_axes"] = {"x": {axis: f"axis{axis}" for axis in open_axes}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.zeros(shape),)
        torch.onnx.export(model, example, path, input_names=["x"], dynamo=dynamo, verbose=False, **options)
    return path
