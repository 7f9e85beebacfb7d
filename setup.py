"""Compiles the one Cython engine for each ISA of the target CPU family, in both precisions."""

import os
import runpy
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

GENERATED = Path("build/generated")
PRECISIONS = {"float32": 4, "float64": 8}
ISA_FLAGS = {
    "x86_64": {"avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"], "avx2": ["-mavx2", "-mfma"]},
    "aarch64": {"neon": []},
    "arm64": {"neon": []},
}
# Only the kernels' own vfma may fuse, so that the bits do not depend on how a loop was unrolled.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-wrapv"]
DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def isas() -> dict[str, list[str]]:
    """The ISAs to build, with their flags. HPCWINO_BUILD_ISAS, a comma-separated list, narrows them."""
    family = sysconfig.get_platform().rsplit("-", 1)[-1]
    known = {**ISA_FLAGS.get(family, {}), "portable": []}
    return {isa: known[isa] for isa in os.environ.get("HPCWINO_BUILD_ISAS", ",".join(known)).split(",")}


def translate(module: str) -> Extension:
    extension = Extension(f"hpcwino.kernels.{module}", [f"pyx/{module}.pyx"], include_dirs=["pyx"])
    paths = ["pyx", str(GENERATED)]
    return cythonize(
        [extension], build_dir=str(GENERATED), include_path=paths, compiler_directives=DIRECTIVES
    )[0]


def engines() -> list[Extension]:
    """One module per ISA and precision, each a few defines around the same translated C file."""
    engine = Path(translate("engine").sources[0])
    modules = []
    for isa, flags in isas().items():
        for precision, size in PRECISIONS.items():
            name = f"{isa}_{precision}"
            source = GENERATED / f"{name}.c"
            write_if_changed(
                source,
                f'#define ISA_HEADER "simd/{isa}.h"\n#define REAL_BYTES {size}\n'
                f"#define PyInit_engine PyInit_{name}\n"
                f'#include "{engine.relative_to(GENERATED).as_posix()}"\n',
            )
            modules.append(
                Extension(
                    f"hpcwino.kernels.{name}",
                    [str(source)],
                    include_dirs=["pyx", str(GENERATED)],
                    depends=[
                        str(path) for path in (engine, *Path("pyx").rglob("*.h"), *GENERATED.glob("*.h"))
                    ],
                    extra_compile_args=FLAGS + flags,
                )
            )
    return modules


class BuildEngines(build_ext):  # type: ignore[misc]
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = min(os.cpu_count() or 1, 8)

    def build_extensions(self) -> None:
        if self.links_with("-fopenmp"):
            for extension in self.extensions:
                extension.extra_compile_args.append("-fopenmp")
                extension.extra_link_args.append("-fopenmp")
        else:
            self.warn("this compiler has no OpenMP: hpcwino will use one thread per rank")
        super().build_extensions()

    def links_with(self, flag: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "openmp.c")
            source.write_text("#include <omp.h>\nint main(void) { return omp_get_thread_num(); }\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=[flag])
                self.compiler.link_executable(objects, "openmp", folder, extra_postargs=[flag])
            except (CompileError, LinkError):
                return False
        return True


GENERATED.mkdir(parents=True, exist_ok=True)
for generated in (GENERATED / "transforms.pxi", GENERATED / "log_table.h"):
    write_if_changed(generated, runpy.run_path(f"pyx/generators/{generated.stem}.py")["source"]())
write_if_changed(
    GENERATED / "specialised.pxi", runpy.run_path("pyx/generators/transforms.py")["specialised_source"]()
)
setup(ext_modules=[translate("probe"), *engines()], cmdclass={"build_ext": BuildEngines})
