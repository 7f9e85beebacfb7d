"""A formula's names as plain values and arrays, and back."""

from collections.abc import Callable, Iterable
from typing import Any

from hpcwino.operations import arguments
from hpcwino.operations.conv import Conv
from hpcwino.operations.formula.things import Things
from hpcwino.operations.kernel import Kernel, KernelBank
from hpcwino.operations.lines import OuterProduct
from hpcwino.operations.network import Network
from hpcwino.operations.protocol import UNKNOWN_CODE, Recipe


def recipe_of(options: dict[str, Any], things: Things, weights: Iterable[str]) -> Recipe:
    """Data is not among the arrays, since it is an input."""
    arrays = {name: things.data[name] for name in sorted(weights)}
    operations, codes = {}, []
    for name, operation in sorted(things.operations.items()):
        recipe = operation.recipe()
        operations[name] = {"kind": recipe.kind, "options": recipe.options}
        codes += [recipe.code] if recipe.code else []
        arrays |= {f"{name}.{key}": array for key, array in recipe.arrays.items()}
    # JSON has no NaN.
    numbers = {name: each if isinstance(each, bool) else repr(each) for name, each in sorted(things.numbers.items())}
    options = {**options, "numbers": numbers, "data": sorted(things.data), "operations": operations}
    code = UNKNOWN_CODE if UNKNOWN_CODE in codes else " ".join(codes) or None
    return Recipe("formula", arguments.as_json(options), arrays, code=code)


def restored_names(recipe: Recipe, formula_from: Callable[[Recipe], Any]) -> dict[str, Any]:
    """Data that is not among the weights has an empty address."""
    options = recipe.options
    names = {name: each if isinstance(each, bool) else float(each) for name, each in options["numbers"].items()}
    names |= {name: recipe.arrays.get(name, "") for name in options["data"]}
    for name, stored in options["operations"].items():
        arrays = {key.partition(".")[2]: each for key, each in recipe.arrays.items() if key.startswith(f"{name}.")}
        own = Recipe(stored["kind"], stored["options"], arrays)
        names[name] = formula_from(own) if own.kind == "formula" else _operation(name, own)
    return names


def _operation(name: str, recipe: Recipe) -> Any:
    arrays, options = recipe.arrays, recipe.options
    if recipe.kind == "conv":
        return Conv(arrays["filters"], arrays.get("bias"), **options)
    if recipe.kind == "network":
        return Network(arrays["model"].tobytes(), **options)
    if recipe.kind != "kernel":
        raise ValueError(f"the formula calls {name}, a Python {recipe.kind}, whose code a result does not hold.")
    if "kernels" in arrays:
        return KernelBank(arrays["kernels"], **options)
    return Kernel(arrays["kernel"] if "kernel" in arrays else OuterProduct.from_arrays(arrays), **options)
