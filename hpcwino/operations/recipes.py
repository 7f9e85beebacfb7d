"""Builds an operation again from its recipe."""

from hpcwino.operations.conv import Conv
from hpcwino.operations.kernel import Kernel
from hpcwino.operations.lines import OuterProduct
from hpcwino.operations.network import Network
from hpcwino.operations.protocol import Operation, Recipe


def from_recipe(recipe: Recipe, threads: int | None = None) -> Operation:
    if recipe.kind == "conv":
        return Conv(recipe.arrays["filters"], recipe.arrays.get("bias"), **recipe.options, threads=threads)
    if recipe.kind == "kernel":
        kernel = recipe.arrays["kernel"] if "kernel" in recipe.arrays else OuterProduct.from_arrays(recipe.arrays)
        return Kernel(kernel, **recipe.options, threads=threads)
    if recipe.kind == "network":
        return Network(recipe.arrays["model"].tobytes(), **recipe.options, threads=threads)
    raise ValueError(f"unknown kind of operation {recipe.kind!r}.")
