"""Imports run one way, and each large library has one door."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORDER = [
    "torch",
    "cli",
    "scaling",
    "batch",
    "results",
    "driver",
    "operations",
    "formula",
    "onnx",
    "graph",
    "algorithms",
    "storage",
    "planning",
    "engine",
    "version",
]
DOORS = {
    "h5py": "storage.hdf5",
    "hdf5plugin": "storage.hdf5",
    "mpi4py": "driver.cluster",
    "onnx": "onnx",
    "imagecodecs": "storage.codecs",
    "isal": "storage.codecs",
    "torch": "torch",
    "google_crc32c": "storage.codecs",
    "tifffile": "storage.tiff",
    "zarr": "storage.zarr.library",
}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("hpcwino/**/*.py")
}


def imports_of(module):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


IMPORTS = {module: set(imports_of(module)) for module in SOURCES}


def floor_of(module):
    package = module.split(".")[1:2]
    return ORDER.index(package[0]) if package not in ([], ["__main__"]) else -1


def test_imports_run_down_the_list():
    own = [(module, name) for module, names in IMPORTS.items() for name in names if name in SOURCES]
    assert len(own) > len(SOURCES)
    assert [(module, name) for module, name in own if floor_of(name) < floor_of(module)] == []


def test_no_modules_import_each_other():
    assert set(SOURCES) <= set(graphlib.TopologicalSorter(IMPORTS).static_order())


@pytest.mark.parametrize(("library", "door"), DOORS.items())
def test_each_library_has_one_door(library, door):
    users = {module for module, names in IMPORTS.items() if library in (name.partition(".")[0] for name in names)}
    assert users and all(module.startswith(f"hpcwino.{door}") for module in users), users


def test_the_driver_knows_no_format_and_no_kind_of_operation():
    particular = (
        *(f"hpcwino.storage.{name}" for name in ("hdf5", "zarr", "tiff", "npy")),
        "hpcwino.onnx",
        "hpcwino.graph",
        *(f"hpcwino.operations.{kind}" for kind in ("conv", "kernel", "network")),
    )
    known = {name for module, names in IMPORTS.items() if module.startswith("hpcwino.driver") for name in names}
    assert [name for name in known if name.startswith(particular)] == []


def test_importing_the_package_loads_none_of_those_libraries():
    program = f"import sys, hpcwino; sys.exit(sorted(set(sys.modules) & {set(DOORS)}) or 0)"
    subprocess.run([sys.executable, "-c", program], check=True)
