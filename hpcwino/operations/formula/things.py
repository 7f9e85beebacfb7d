"""What a formula's names stand for: numbers, data, kernels, banks, models and operations."""

import ast
import difflib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcwino.formula.functions import KERNEL_KEYWORDS
from hpcwino.formula.text import Text
from hpcwino.formula.values import SOURCE, Names
from hpcwino.operations import arguments
from hpcwino.operations.conv import Conv
from hpcwino.operations.network import Network
from hpcwino.operations.protocol import Operation
from hpcwino.planning.boxes import Array, whole
from hpcwino.planning.precision import compute_dtype

OPTIONS = ("axes", "threads", "overlap", "patch", "block", "halo", *KERNEL_KEYWORDS)


def load_names(text: str, names: Mapping[str, Any]) -> dict[str, Any]:
    """With the contents of the files of kernels, banks and models in place of their paths. Data stays where it is."""
    called: set[str] = set()
    kernels: set[str] = set()
    for name, call in Text(text).calls():
        called.add(name)
        if name == "convolve":
            given = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "k")]
            kernels.update(node.id for node in given if isinstance(node, ast.Name))
    paths = {name: os.fspath(thing) for name, thing in names.items() if isinstance(thing, str | os.PathLike)}
    return {**names, **{name: _load(path, name in called) for name, path in paths.items() if name in called | kernels}}


def _load(path: str, is_called: bool) -> Any:
    from hpcwino.storage.hdf5.bank import is_bank, read_bank
    from hpcwino.storage.sources import parse_selection
    from hpcwino.storage.weights import read_array

    address = (selection := parse_selection(path)).address
    if is_called and address.file.suffix.lower() == ".onnx":
        from hpcwino.onnx.model import read_content

        return read_content(path)
    if is_called and address.name is None and is_bank(address.file):
        return read_bank(address.file)
    return read_array(selection)


def described(data: str | Array) -> Any:
    """Something with a shape."""
    from hpcwino.storage.sources import open_source

    return open_source(data) if isinstance(data, str) else data


def loaded(data: str | Array, dtype: np.dtype[Any]) -> Array:
    if not isinstance(data, str):
        return data
    source = described(data)
    array = np.empty(source.shape, dtype)
    with source.open() as reader:
        reader.read(whole(source.shape), array)
        reader.check_unchanged()
    return array


class Things:
    def __init__(self, text: Text, names: Mapping[str, Any], model_options: dict[str, Any]) -> None:
        self.numbers: dict[str, float] = {}
        self.data: dict[str, Any] = {}
        self.operations: dict[str, Operation] = {}
        called = {name for name, _ in text.calls()}
        for name, thing in names.items():
            if name == SOURCE:
                raise ValueError("x is the source, so it cannot be the name of anything else.")
            try:
                self._add(name, thing, name in called)
            except (TypeError, ValueError) as error:
                raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from None
        if model_options:
            self.operations = self.in_blocks(**model_options)

    @property
    def names(self) -> Names:
        return Names(self.numbers, self.data, {name: each.outputs for name, each in self.operations.items()})

    def keep(self, used: set[str], weights: set[str]) -> None:
        """Drops the others, unless one looks like a misplaced option. Weights become private copies."""
        self.data |= {name: self.data[name].copy() for name in weights}
        for table in self.numbers, self.data, self.operations:
            for name in set(table) - used:
                for option in difflib.get_close_matches(name, OPTIONS, 1, cutoff=0.8):
                    where = f"give it to a kernel, as in gaussian(x, 2, {option}=...)"
                    advice = f"did you mean {option}" if option != name else where
                    advice = "give it to hpcwino.run" if name in ("block", "halo") else advice
                    raise TypeError(f"the formula does not use the name {name!r}. If it is an option, {advice}.")
                del table[name]

    def in_blocks(self, block: Any = None, halo: Any = None, **patches: Any) -> dict[str, Operation]:
        """The operations, of which the models take these sizes."""
        if (block or halo or patches) and not any(isinstance(each, Network) for each in self.operations.values()):
            raise ValueError("--patch, --overlap, --block and --halo go with a model, and this formula calls none.")
        return {
            name: each.in_blocks(block, halo, **patches) if isinstance(each, Network) else each.in_blocks(None, None)
            for name, each in self.operations.items()
        }

    def _add(self, name: str, thing: Any, is_called: bool) -> None:
        if hasattr(thing, "plan_for"):
            if thing.sources or thing.statistics:
                raise ValueError("a formula with named data or statistics cannot be a part of another.")
            self.operations[name] = thing
        elif isinstance(thing, bytes):
            self.operations[name] = Network(thing)
        elif isinstance(thing, str | os.PathLike):
            self.data[name] = os.fspath(thing)
        elif hasattr(thing, "transformed"):
            self.operations[name] = Conv.from_bank(thing)
        elif callable(thing):
            raise TypeError("a Python function must be wrapped, as in hpcwino.Function(function, halo=(2, 2)).")
        else:
            array = arguments.data_array(thing)
            compute_dtype(array.dtype, "an array")
            if not array.ndim:
                self.numbers[name] = bool(array) if array.dtype == np.bool_ else float(array)
            elif is_called and array.ndim >= 3:
                self.operations[name] = Conv(array)
            else:
                self.data[name] = array
