"""Compiles a benchmark's own Cython file as setup.py compiles the engine."""

import contextlib
import importlib.util
import runpy
from pathlib import Path
from typing import Any

from setuptools import Distribution

from hpcwino.engine import current_isa

ROOT = Path(__file__).resolve().parents[1]


def compile_module(stem: str, precision: str = "float32", variant: int = 0) -> Any:
    """benchmarks/<stem>.pyx for the current ISA, with the macro VARIANT defined."""
    with contextlib.chdir(ROOT):
        build = runpy.run_path("setup.py")
        build["generate"]()
        translated = build["translate"](Path(f"benchmarks/{stem}.pyx"))
        name = f"{stem}_{variant}_{current_isa()}_{precision}"
        extension = build["specialise"](translated, name, build["toolchain"]().isas[current_isa()], precision)
        extension.extra_compile_args += [f"-DVARIANT={variant}", "-w"]
        command = build["BuildEngines"](Distribution({"ext_modules": [extension]}))
        command.build_lib = command.build_temp = "build/benchmarks"
        command.ensure_finalized()
        command.run()
        spec = importlib.util.spec_from_file_location(name, ROOT / command.get_ext_fullpath(extension.name))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
