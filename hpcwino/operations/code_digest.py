"""A digest of a Python function and of all that it reaches, so that a changed one is never taken for the old."""

import dis
import functools
import hashlib
import importlib
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcwino.operations.base import BaseOperation
from hpcwino.operations.protocol import UNKNOWN_CODE

PLAIN = (str, int, float, complex, bool, range, slice, type(None), type(...))
LIBRARY_FOLDERS = ("site-packages", "dist-packages")
OF_CLASSES = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl")
MOST_OBJECTS = 10**7


class Opaque(Exception):
    """An object does not show its state."""


def digest_of(function: object, version: str | None) -> str:
    """With a version, an object that does not show its state counts by its type."""
    walk = _Walk(trusts=version is not None)
    try:
        walk.add(version, function)
    except (Opaque, RecursionError):
        return UNKNOWN_CODE
    return walk.digest.hexdigest()


@functools.cache
def _is_library(module: str | None) -> bool:
    """Such code counts by its name, its version and the time of its installation."""
    top = (module or "").partition(".")[0]
    path = (
        getattr(sys.modules.get(module or ""), "__file__", None) or getattr(sys.modules.get(top), "__file__", "") or ""
    )
    is_standard = top in sys.stdlib_module_names and (not path or path.startswith(sysconfig.get_path("stdlib")))
    return top != "__main__" and (is_standard or top == "hpcwino" or any(name in path for name in LIBRARY_FOLDERS))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class _Walk:
    def __init__(self, trusts: bool) -> None:
        self.digest, self._trusts = hashlib.sha256(), trusts
        self._seen: dict[int, tuple[int, object]] = {}  # it holds the objects, or their ids could be used again

    def add(self, *things: Any) -> None:
        for thing in things:
            if type(thing) in PLAIN:
                self._write(repr(thing))
            elif type(thing) is tuple:
                self._write(f"tuple {len(thing)}")
                self.add(*thing)
            elif isinstance(thing, bytes | bytearray):
                self._write(hashlib.sha256(thing).hexdigest())
            elif id(thing) in self._seen:
                self._write(f"again {self._seen[id(thing)][0]}")
            elif len(self._seen) > MOST_OBJECTS:
                raise Opaque
            else:
                self._seen[id(thing)] = len(self._seen), thing
                self._write(type(thing).__qualname__)
                self.add(self._parts(thing))

    def _write(self, text: str) -> None:
        self.digest.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))

    def _parts(self, thing: Any) -> tuple[Any, ...]:
        match thing:
            case types.CodeType():
                counts = thing.co_argcount, thing.co_kwonlyargcount, thing.co_flags
                return (
                    thing.co_code,
                    thing.co_consts,
                    thing.co_names,
                    thing.co_varnames,
                    thing.co_exceptiontable,
                    counts,
                )
            case types.FunctionType():
                return self._of_function(thing)
            case types.ModuleType() if _is_library(thing.__name__):
                return _named(thing.__name__, "")
            case types.ModuleType():
                return tuple(item for item in vars(thing).items() if not item[0].startswith("__"))
            case type() if _is_library(thing.__module__):
                return _named(thing.__module__, thing.__qualname__)
            case type():
                return thing.__bases__, *(item for item in vars(thing).items() if item[0] not in OF_CLASSES)
            case BaseOperation() if hasattr(thing, "recipe"):  # whose plans and caches do not matter
                recipe = thing.recipe()
                if recipe.code == UNKNOWN_CODE:
                    return self._unknown(recipe.kind)
                return recipe.kind, recipe.options, recipe.arrays, recipe.code, dict(thing.sources)
            case types.MethodType():
                return thing.__func__, thing.__self__
            case staticmethod() | classmethod():
                return (thing.__func__,)
            case property():
                return thing.fget, thing.fset
            case set() | frozenset():  # whose order changes from run to run
                return tuple(sorted(self._alone(member) for member in thing))
        if type(thing) is dict:
            return tuple(thing.items())
        if type(thing) is list:
            return tuple(thing)
        return self._state(thing)

    def _alone(self, thing: Any) -> str:
        (walk := _Walk(self._trusts)).add(thing)
        return walk.digest.hexdigest()

    def _of_function(self, function: types.FunctionType) -> tuple[Any, ...]:
        cells = tuple(cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType())
        # A wrapper takes the module's name from what it wraps.
        if _is_library(home := function.__globals__.get("__name__")):
            is_local = "<locals>" in function.__code__.co_qualname
            return *_named(home, function.__code__.co_qualname), cells if is_local else ()
        steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
        names = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        used = tuple((name, function.__globals__[name]) for name in names if name in function.__globals__)
        imported = tuple(self._imported(step.argval) for step in steps if step.opname == "IMPORT_NAME")
        return function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells, used, imported

    def _imported(self, name: str) -> object:
        try:
            return importlib.import_module(name)
        except (ImportError, ValueError):
            return self._unknown(name)

    def _state(self, thing: Any) -> tuple[Any, ...]:
        """What pickling it would store."""
        try:
            is_tensor = hasattr(type(thing), "__array__") and hasattr(type(thing), "detach")
            array = np.asarray(thing.detach()) if is_tensor else thing  # a tensor's pickle holds an address
            if type(array) is np.ndarray and not array.dtype.hasobject:
                values = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
                return str(array.dtype), array.shape, hashlib.sha256(values.data).hexdigest()
            reduced = thing.__reduce_ex__(4)
        except Exception:
            reduced = None
        if isinstance(reduced, tuple):
            return *reduced[:3], *(tuple(items or ()) for items in reduced[3:5])
        # It goes by its name: compiled code, or a wrapper such as a cache.
        module = getattr(thing, "__module__", None) or type(thing).__module__
        if (reduced or isinstance(thing, np.ufunc)) and _is_library(module):
            return _named(module, reduced or thing.__name__)
        return (thing.__wrapped__,) if hasattr(thing, "__wrapped__") else self._unknown(type(thing).__qualname__)

    def _unknown(self, name: str) -> tuple[str]:
        if not self._trusts:
            raise Opaque
        return (name,)


def _named(module: str | None, name: str) -> tuple[Any, ...]:
    """A package that was installed anew may be another under the same version."""
    package = sys.modules.get((module or "").partition(".")[0])
    path = getattr(package, "__file__", None) or ""
    installed = int(os.path.getmtime(path)) if os.path.exists(path) else None
    return module, name, str(getattr(package, "__version__", "")), installed
