"""How hpcwino's own files say what they are: in HDF5's attributes, or in the fields of JSON."""

from collections.abc import Mapping
from typing import Any

from hpcwino.version import VERSION

FORMAT_VERSIONS = {"bank": 1, "result": 2, "report": 1, "study": 1, "study run": 1}


def format_of(kind: str) -> dict[str, Any]:
    return {"hpcwino_format": kind, "hpcwino_format_version": FORMAT_VERSIONS[kind]}


def mark_of(kind: str) -> dict[str, Any]:
    return format_of(kind) | {"hpcwino_version": VERSION}


def is_marked(fields: Mapping[str, Any], kind: str, path: object) -> bool:
    """A file of a later format is refused."""
    if str(fields.get("hpcwino_format")) != kind:
        return False
    if (version := fields.get("hpcwino_format_version")) not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise ValueError(
            f"{path} is a {kind} of format {version}, but hpcwino {VERSION} knows formats up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade hpcwino."
        )
    return True
