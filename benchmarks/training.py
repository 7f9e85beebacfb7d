"""Training, beside PyTorch in its better layout: single layers, and whole steps on their own gradients.

python benchmarks/training.py [layers sparse models others] [--threads 1,2] [--tiny]
"""

import timing  # isort: skip

import argparse
import copy
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from hpcwino.engine import current_isa
from hpcwino.torch import accelerate

MODELS = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/torch_models.py"))
UNet = MODELS["UNet"]
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# The batch, the channels, the filters and the space of each.
LAYERS = [
    (8, 32, 32, (128, 128)),
    (8, 64, 64, (64, 64)),
    (32, 64, 64, (40, 40)),
    (8, 128, 128, (56, 56)),
    (8, 256, 256, (28, 28)),
    (16, 512, 512, (14, 14)),
    (1, 32, 32, (48, 48, 48)),
    (2, 64, 64, (24, 24, 24)),
    (2, 128, 128, (16, 16, 16)),
]
# What is left of a dense gradient.
SPARSE = {
    "after a ReLU": lambda g: g * (torch.rand_like(g) < 0.5),
    "after a pooling": lambda g: g * (torch.rand_like(g) < 0.125),
    "half masked": lambda g: g * (torch.arange(g.shape[-1]) < g.shape[-1] // 2),
    "5% of the pixels": lambda g: g * (torch.rand_like(g[:, :1]) < 0.05),
}


def separable_blocks() -> nn.Module:
    def block(first: int, last: int, stride: int) -> list[nn.Module]:
        depthwise = nn.Conv2d(first, first, 3, stride, 1, groups=first)
        return [depthwise, nn.BatchNorm2d(first), nn.ReLU(), nn.Conv2d(first, last, 1), nn.BatchNorm2d(last), nn.ReLU()]

    return nn.Sequential(nn.Conv2d(1, 32, 3, 2, 1), *block(32, 64, 1), *block(64, 128, 2), *block(128, 128, 1))


NETWORKS = {
    "models": {
        "DnCNN, 17 layers of 64": (lambda: MODELS["dncnn"](64, 17), (16, 1, 40, 40)),
        "2-D U-Net, 64 to 512": (lambda: UNet(2, (64, 128, 256, 512)), (4, 1, 128, 128)),
        "3-D U-Net, 32 to 128": (lambda: UNet(3, (32, 64, 128)), (1, 1, 48, 48, 48)),
    },
    "others": {
        "2-D U-Net, 32 to 128, without norms": (lambda: UNet(2, (32, 64, 128), norm=nn.Identity), (4, 1, 96, 96)),
        "2-D U-Net, 8 to 32": (lambda: UNet(2, (8, 16, 32)), (4, 1, 96, 96)),
        "ESPCN, 64": (lambda: MODELS["espcn"](64), (8, 1, 64, 64)),
        "Separable blocks": (separable_blocks, (8, 1, 128, 128)),
    },
}
Step = Callable[..., Callable[[], object]]
TARGETS = {"layers": 2.5, "sparse": 1.8, "models": 1.8, "others": 0.97}  # the last is 1, less the noise


def ratio(label: str, model: nn.Module, step_of: Step, tensors: list[torch.Tensor], *, in_each_layout: bool) -> float:
    """PyTorch's time over hpcwino's: its best over the plain one, or else the worse of those in the same layout."""
    contenders = {}
    for name, layout in (("plain", torch.contiguous_format), ("channels last", CHANNELS_LAST[tensors[0].ndim])):
        laid_out, own = [tensor.to(memory_format=layout) for tensor in tensors], model.to(memory_format=layout)
        contenders[f"PyTorch, {name}"] = step_of(copy.deepcopy(own), *laid_out)
        if in_each_layout or name == "plain":
            contenders[f"hpcwino, {name}"] = step_of(accelerate(copy.deepcopy(own)), *laid_out)
    seconds = timing.race(contenders, rounds=2, turn=0.05)
    pairs = [
        (seconds[f"PyTorch, {name}"], seconds.get(f"hpcwino, {name}", seconds["hpcwino, plain"]), name)
        for name in ("plain", "channels last")
    ]
    theirs, ours, name = min(pairs, key=lambda pair: pair[0] / pair[1])
    print(f"| {label} | {name} | {theirs * 1e3:.1f} | {ours * 1e3:.1f} | {theirs / ours:.2f} |", flush=True)
    return theirs / ours


def three_passes(layer: nn.Module, x: torch.Tensor, gradient: torch.Tensor) -> Callable[[], object]:
    x = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(layer(x), [x, *layer.parameters()], gradient)


def training_step(model: nn.Module, x: torch.Tensor, target: torch.Tensor) -> Callable[[], object]:
    optimizer = torch.optim.SGD(model.train().parameters(), 1e-3, momentum=0.9, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), target).backward()
        optimizer.step()

    return step


def layer_ratio(sizes: tuple, thinning: str | None, shrink: int) -> float:
    batch, channels, filters, space = sizes
    space = [side // shrink for side in space]
    layer = (nn.Conv2d if len(space) == 2 else nn.Conv3d)(channels, filters, 3, padding=1)
    x, gradient = torch.randn(batch, channels, *space).relu(), torch.randn(batch, filters, *space)
    label = f"{batch}, {channels}→{filters}, {'×'.join(map(str, space))}" + (f", {thinning}" if thinning else "")
    return ratio(
        label, layer, three_passes, [x, SPARSE[thinning](gradient) if thinning else gradient], in_each_layout=False
    )


def network_ratio(label: str, make: Callable[[], nn.Module], shape: tuple[int, ...], shrink: int) -> float:
    model, x = make(), torch.randn(*shape[:2], *(side // shrink for side in shape[2:]))
    with torch.no_grad():
        target = torch.rand_like(model(x)).round()
    return ratio(label, model, training_step, [x, target], in_each_layout=label in NETWORKS["others"])


def run_suite(name: str, threads: int, shrink: int) -> bool:
    torch.manual_seed(1)
    torch.set_num_threads(threads)
    print(f"\n{name}, {threads} thread(s), {current_isa()}: milliseconds\n")
    print("| Case | Layout | PyTorch | hpcwino | Ratio |\n|---|---|---|---|---|")
    if name in NETWORKS:
        ratios = [network_ratio(label, *case, shrink) for label, case in NETWORKS[name].items()]
        return timing.verdict("\nworst model", min(ratios), TARGETS[name])
    cases = [(LAYERS[1], each) for each in SPARSE] if name == "sparse" else [(sizes, None) for sizes in LAYERS]
    return timing.verdict("\nmean", timing.geometric_mean(layer_ratio(*case, shrink) for case in cases), TARGETS[name])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(TARGETS))
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--tiny", action="store_true", help="only to see that it runs")
    arguments = parser.parse_args()
    threads, shrink = list(map(int, arguments.threads.split(","))), 4 if arguments.tiny else 1
    met = [run_suite(name, count, shrink) for name in arguments.suites for count in threads]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
