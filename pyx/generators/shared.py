"""Declares to Cython the constants and the structs that Python defines."""

import runpy
import typing
from enum import EnumType
from typing import Any

from generators import erf
from generators.specialising import table

# Not imported, since the package needs the engine that is being built.
CONSTANTS, STRUCTS = (runpy.run_path(f"hpcwino/engine/{name}.py") for name in ("constants", "structs"))
C_TYPES = {int: "ptrdiff_t", bool: "bint", float: "double"}


def field(name: str, kind: Any) -> str:
    if typing.get_origin(kind) is typing.Annotated:
        sequence, length = typing.get_args(kind)
        return field(f"{name}[{length}]", *typing.get_args(sequence))
    return f"{C_TYPES.get(kind) or kind.__name__} {name}"


def sources() -> dict[str, list[str]]:
    lines = ["cdef enum:", *(f"    {name} = {value}" for name, value in CONSTANTS.items() if type(value) is int)]
    for name, kind in CONSTANTS.items():
        if isinstance(kind, EnumType) and kind.__members__:
            lines += [f"cdef enum {name}:", *(f"    {member}" for member in kind.__members__)]
    for name, struct in STRUCTS.items():
        if typing.is_typeddict(struct):
            lines += [f"cdef struct {name}:", *(f"    {field(*each)}" for each in struct.__annotations__.items())]
    steps = [code.name for code in CONSTANTS["StepCode"]]
    specialised = table("map_step", "StepJob", steps)
    return {"shared.pxi": lines, "specialised_steps.pxi": specialised, "erf_table.h": erf.header()}
