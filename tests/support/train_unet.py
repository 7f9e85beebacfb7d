"""Trains a small U-Net. As a script, it is one of two processes: its arguments are its rank and a folder."""

import sys
from pathlib import Path

import torch
from support.torch_models import UNet, group_norm

from hpcwino.torch import accelerate

STEPS = 12


def new_model():
    return UNet(2, (8, 16), norm=group_norm).double().train()


def train(model, images=slice(None)):
    """Returns each step's loss, on discs in noise."""
    generator = torch.Generator().manual_seed(1)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.8), []
    for _ in range(STEPS):
        centres = 24 * torch.rand(2, 4, 1, 1, generator=generator)
        labels = torch.hypot(torch.arange(24)[:, None] - centres[0], torch.arange(24) - centres[1]) < 8
        x = labels[:, None] + 0.5 * torch.randn(4, 1, 24, 24, generator=generator, dtype=torch.float64)
        loss = torch.nn.functional.nll_loss(model(x[images]).log(), labels[images].long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.float64)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(accelerate(new_model(), always=True))
    torch.save((train(model, slice(rank, None, 2)), model.module.state_dict()), folder / f"{rank}.pt")
    del model  # its reducer would keep Gloo's threads alive, and those can abort Python as it ends
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
