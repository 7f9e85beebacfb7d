"""The generated C, as Fujitsu's compiler sees it after preprocessing."""

import re
import subprocess

import pytest
from support.cross_builds import ROOT, built_file

pytestmark = pytest.mark.cross_built

ORDER = ["scache_isolate_way", "scache_isolate_assign", "end_scache_isolate_assign", "end_scache_isolate_way"]


def preprocessed(compiler, source):
    folders = [ROOT / "pyx/core", *map(built_file, ["generated", "arm/include"])]
    options = [
        "-E",
        "-P",
        *(f"-I{folder}" for folder in folders),
        "-idirafter",
        built_file("arm/root/usr/include"),
    ]
    return subprocess.check_output([compiler, *options, built_file(f"generated/{source}")], text=True)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_pragmas_are_balanced_and_name_declared_pointers(precision):
    text = preprocessed(ROOT / "tests/builds/fcc", f"sve512_{precision}_plain.c")
    assert not re.search(r"vector_size|svfloat", text)
    pragmas = list(re.finditer(r"^ *#pragma statement (\w+) *(.*)$", text, re.M))
    assert pragmas and [pragma[1] for pragma in pragmas] == ORDER * (len(pragmas) // 4)
    for first in range(0, len(pragmas), 4):
        ways, assign, end, _ = pragmas[first : first + 4]
        assert 0 < int(re.fullmatch(r"L2=(\d+)", ways[2])[1]) <= 14
        signature = re.findall(r"^static [^;{}\n]*\) \{$", text[: assign.start()], re.M)[-1]
        names = [name.strip() for name in assign[2].split(",")]
        assert names == ["__pyx_v_filters", "__pyx_v_tiles", "__pyx_v_sums"]
        assert all(re.search(rf"real (const )?\*{name}\b", signature) for name in names), signature
        inside = text[assign.end() : end.start()]
        assert inside.count("{") == inside.count("}") and not re.search(r"\b(goto|return)\b", inside)
        assert "for (" in inside and "channel_groups" in inside and all(name in inside for name in names)


def test_other_compilers_see_no_pragma():
    assert "scache_isolate" not in preprocessed("aarch64-linux-gnu-gcc", "neon_float32_neon.c")
