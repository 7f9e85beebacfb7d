"""Compiles the one Cython engine for each ISA of the target CPU family, in both precisions."""

import importlib
import os
import shlex
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError


class Isa(NamedTuple):
    header: str
    flags: tuple[str, ...] = ()


class Toolchain(NamedTuple):
    isas: dict[str, Isa]
    compile_flags: list[str]
    link_flags: list[str]
    openmp_flag: str


GENERATED = Path("build/generated")
PRECISIONS = {"float32": 4, "float64": 8}
DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
ISAS_BY_FAMILY = {
    "x86_64": {
        "avx512": Isa("avx512.h", ("-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma")),
        "avx2": Isa("avx2.h", ("-mavx2", "-mfma")),
    },
    "aarch64": {"sve512": Isa("sve512.h", ("-mcpu=a64fx", "-msve-vector-bits=512")), "neon": Isa("neon.h")},
    "arm64": {"neon": Isa("neon.h")},
}
# Only the kernels' own vfma may fuse, so that the bits do not depend on how a loop was unrolled.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-wrapv"]
# A register tile stays in registers only if all of its loops are unrolled.
GCC_FLAGS = ["--param=max-completely-peeled-insns=2000", "--param=max-completely-peel-times=32"]
# Only trad mode obeys the sector pragmas, and it has neither vector types nor intrinsics.
FUJITSU = Toolchain(
    isas={"sve512": Isa("plain.h", ("-KSVE,simd_reg_size=512",))},
    compile_flags=["-Nnoclang", "-O3", "-x-", "-KA64FX,ocl,hpctag,noeval,fp_contract,nostrict_aliasing"],
    link_flags=["-Nnoclang", "-KA64FX,hpctag,nolargepage"],
    openmp_flag="-Kopenmp",
)


def toolchain() -> Toolchain:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    if any(Path(word).name in ("fcc", "fccpx", "mpifcc", "mpifccpx") for word in compiler):
        return FUJITSU
    family = sysconfig.get_platform().rsplit("-", 1)[-1]
    return Toolchain({**ISAS_BY_FAMILY.get(family, {}), "portable": Isa("portable.h")}, FLAGS, [], "-fopenmp")


def chosen_isas() -> list[str]:
    """HPCWINO_BUILD_ISAS, a comma-separated list, narrows them."""
    known = list(toolchain().isas)
    chosen = (os.environ.get("HPCWINO_BUILD_ISAS") or ",".join(known)).split(",")
    if not set(chosen) <= set(known):
        raise SystemExit(f"HPCWINO_BUILD_ISAS is {','.join(chosen)}, but the choices are {','.join(known)}.")
    return chosen


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def generate() -> None:
    GENERATED.mkdir(parents=True, exist_ok=True)
    sys.path.insert(0, "pyx")
    for generator in ("shared", "transforms", "stencils", "log_table"):
        for name, lines in importlib.import_module(f"generators.{generator}").sources().items():
            write_if_changed(GENERATED / name, "\n".join(lines) + "\n")


def translate(source: Path) -> Path:
    extension = Extension(f"hpcwino.engine.{source.stem}", [str(source)])
    paths = ["pyx", str(GENERATED)]
    done = cythonize([extension], build_dir=str(GENERATED), include_path=paths, compiler_directives=DIRECTIVES)
    return Path(done[0].sources[0])


def extension_of(name: str, source: Path, flags: list[str], depends: list[Path]) -> Extension:
    """HPCWINO_BUILD_FLAGS come last, where CFLAGS come first, so that they can override the others."""
    return Extension(
        f"hpcwino.engine.{name}",
        [str(source)],
        include_dirs=["pyx/core", str(GENERATED)],
        depends=[str(path) for path in (*depends, *Path("pyx").rglob("*.h"), *GENERATED.glob("*.h"))],
        extra_compile_args=[
            *toolchain().compile_flags,
            *flags,
            *shlex.split(os.environ.get("HPCWINO_BUILD_FLAGS", "")),
        ],
        extra_link_args=list(toolchain().link_flags),
    )


def specialise(translated: Path, name: str, isa: Isa, precision: str) -> Extension:
    """A module for one ISA and precision: a few defines around a C file that all such modules share."""
    source = GENERATED / f"{name}_{Path(isa.header).stem}.c"
    write_if_changed(
        source,
        f'#define ISA_HEADER "simd/{isa.header}"\n#define REAL_BYTES {PRECISIONS[precision]}\n'
        f"#define PyInit_{translated.stem} PyInit_{name}\n"
        f'#include "{translated.relative_to(GENERATED).as_posix()}"\n',
    )
    return extension_of(name, source, list(isa.flags), [translated])


def modules() -> list[Extension]:
    engine = translate(Path("pyx/engine.pyx"))
    return [
        extension_of("probe", translate(Path("pyx/probe.pyx")), [], []),
        *(
            specialise(engine, f"{isa}_{precision}", toolchain().isas[isa], precision)
            for isa in chosen_isas()
            for precision in PRECISIONS
        ),
    ]


class BuildEngines(build_ext):  # type: ignore[misc]
    extensions: list[Extension]

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = min(os.cpu_count() or 1, 8)

    def build_extensions(self) -> None:
        tools = toolchain()
        if "sve512" in tools.isas and tools is not FUJITSU and not self.builds_sve():
            self.warn("this compiler cannot build for the A64FX, which takes GCC 10.3 or Clang 11")
            self.extensions[:] = [module for module in self.extensions if ".sve512_" not in module.name]
        openmp = "#include <omp.h>\nint main(void) { return omp_get_thread_num(); }\n"
        if self.builds(openmp, [*tools.link_flags, tools.openmp_flag]):
            # The probe goes without: it notes the rank's cores before an OpenMP library narrows them.
            for module in self.extensions:
                if not module.name.endswith(".probe"):
                    module.extra_compile_args.append(tools.openmp_flag)
                    module.extra_link_args.append(tools.openmp_flag)
        else:
            self.warn("this compiler has no OpenMP: hpcwino will use one thread per rank")
        if tools is not FUJITSU and self.builds("int main(void) { return 0; }\n", ["-Werror", *GCC_FLAGS]):
            for module in self.extensions:
                module.extra_compile_args[:0] = GCC_FLAGS
        super().build_extensions()

    def builds_sve(self) -> bool:
        program = "#include <arm_sve.h>\nint main(void) { return __ARM_FEATURE_SVE_BITS; }\n"
        return self.builds(program, list(toolchain().isas["sve512"].flags))

    def builds(self, program: str, flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "trial.c")
            source.write_text(program)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=flags)
                self.compiler.link_executable(objects, "trial", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True


if __name__ == "__main__":
    generate()
    setup(ext_modules=modules(), cmdclass={"build_ext": BuildEngines})
