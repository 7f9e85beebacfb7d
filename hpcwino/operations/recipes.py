"""Builds an operation again from its recipe."""

from hpcwino.operations.conv import Conv
from hpcwino.operations.kernel import Kernel
from hpcwino.operations.network import Network
from hpcwino.operations.protocol import Operation, Recipe


def from_recipe(recipe: Recipe, threads: int | None = None) -> Operation:
    if recipe.kind == "conv":
        return Conv(recipe.arrays["filters"], recipe.arrays.get("bias"), **recipe.options, threads=threads)
    if recipe.kind == "kernel":
        return Kernel(recipe.arrays["kernel"], **recipe.options, threads=threads)
    if recipe.kind == "network":
        return Network(recipe.arrays["model"].tobytes(), **recipe.options, threads=threads)
    raise ValueError(f"unknown kind of operation {recipe.kind!r}.")
