"""PyTorch's convolutions and their gradients, on hpcwino. See docs/training.md."""

from hpcwino.torch.functional import conv, conv_transpose
from hpcwino.torch.modules import accelerate

__all__ = ["accelerate", "conv", "conv_transpose"]
