"""The register tile's loops in the cross-built SVE engines, under LLVM's model of the A64FX."""

import re
import subprocess

import pytest
from support.cross_builds import built_file

from hpcwino.planning.machine import MACHINES

pytestmark = pytest.mark.cross_built

A64FX = MACHINES["a64fx"]
FMA_PIPES = 2
FMA = re.compile(r"fml[as]|fmad")


def instructions_of(library, function):
    listing = subprocess.check_output(["llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+sve", library], text=True)
    bodies = re.findall(rf"^\w+ <\w+{function}[\w.]*>:\n(.*?)\n\n", listing, re.M | re.S)
    lines = re.findall(r"^ *(\w+):\s+(.*)$", "\n".join(bodies), re.M)
    return [(int(address, 16), text) for address, text in lines]


def innermost_loops(instructions):
    """Stretches that end in a branch to their own start, and hold no other branch."""
    straight = []
    for address, text in instructions:
        straight.append((address, text))
        if branch := re.match(r"(?:b|b\.\w+|[ct]bn?z)\s.*0x(\w+) <", text):
            start = int(branch[1], 16)
            if straight[0][0] <= start <= address:
                body = [line for place, line in straight if place >= start]
                yield [re.sub(r"0x\w+ <.*", ".", line) for line in body]
            straight = []


def fmas_in(loop):
    return sum(bool(FMA.match(line)) for line in loop)


def share_of_peak(loop, turns=300):
    command = ["llvm-mca", "-mtriple=aarch64", "-mcpu=a64fx", f"-iterations={turns}"]
    report = subprocess.run(command, input="\n".join(loop), text=True, capture_output=True, check=True)
    assert "error" not in report.stderr
    return turns * fmas_in(loop) / FMA_PIPES / int(re.search(r"Total Cycles:\s+(\d+)", report.stdout)[1])


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("function", ["multiply_packed", "multiply_scattered"])
def test_inner_loop_has_no_spills_and_nears_the_peak(function, precision):
    instructions = instructions_of(built_file(f"a64fx/lib/hpcwino/kernels/sve512_{precision}.so"), function)
    loop = max(innermost_loops(instructions), key=fmas_in)
    listing = "\n".join(loop)
    terms, rest = divmod(fmas_in(loop), A64FX.panel_vectors * A64FX.panel_filters)
    assert terms >= 1 and rest == 0, listing
    assert not re.search(r"^st|\b(sp|x29)\b", listing, re.M), listing
    vector_loads = len(re.findall(r"^(ld1\w+\s+\{ ?|ldr\s+)z", listing, re.M))
    assert vector_loads == terms * (A64FX.panel_vectors + A64FX.panel_filters), listing
    share = share_of_peak(loop)
    print(f"{function}, {precision}: {share:.1%} of the FMA peak")
    assert share >= 0.95, listing


def test_the_model_sees_a_slow_loop():
    assert share_of_peak(["fmla z0.s, p0/m, z1.s, z2.s"] * 24) < 0.1
