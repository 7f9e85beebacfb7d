"""The register tile's loops in the cross-built SVE engines, under LLVM's model of the A64FX."""

import re
import subprocess

import pytest
from support.cross_builds import built_file

from hpcwino.engine.machine import MACHINES

pytestmark = pytest.mark.cross_built

A64FX = MACHINES["a64fx"]
FMA_PIPES = 2
FMA, BROADCAST, VECTOR_LOAD = r"fmla|fmad", r"ld1r[wd]", r"ld1[bwd]|ldr\s+z"


def instructions_of(library):
    listing = subprocess.check_output(["llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+sve", library])
    return [(int(address, 16), text) for address, text in re.findall(r"^ +(\w+):\s+(.*)$", listing.decode(), re.M)]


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


def count(pattern, loop):
    return sum(bool(re.match(pattern, line)) for line in loop)


def terms_in(loop):
    """How many terms a loop adds to a whole register tile; 0 for any other loop."""
    terms, rest = divmod(count(FMA, loop), A64FX.panel_vectors * A64FX.panel_filters)
    return terms if rest == 0 and count(BROADCAST, loop) == terms * A64FX.panel_filters else 0


def share_of_peak(loop, turns=300):
    command = ["llvm-mca", "-mtriple=aarch64", "-mcpu=a64fx", f"-iterations={turns}"]
    report = subprocess.run(command, input="\n".join(loop), text=True, capture_output=True, check=True)
    assert "error" not in report.stderr
    return turns * count(FMA, loop) / FMA_PIPES / int(re.search(r"Total Cycles:\s+(\d+)", report.stdout)[1])


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_inner_loops_have_no_spills_and_near_the_peak(precision):
    instructions = instructions_of(built_file(f"a64fx/lib/hpcwino/engine/sve512_{precision}.so"))
    loops = [loop for loop in innermost_loops(instructions) if terms_in(loop)]
    assert sum(not count("st", loop) for loop in loops) >= 2  # Winograd's and the direct sum's
    for loop in loops:
        listing = "\n".join(loop)
        assert not count(r".*\bsp\b", loop), listing
        # The loop that packs a block stores each vector that it loads; no other stores anything.
        assert count("st", loop) in (0, count(VECTOR_LOAD, loop)), listing
        assert count(VECTOR_LOAD, loop) == terms_in(loop) * A64FX.panel_vectors, listing
        share = share_of_peak(loop)
        print(f"{precision}, {terms_in(loop)} terms in {len(loop)} instructions: {share:.1%} of the FMA peak")
        assert share >= 0.95, listing


def test_the_model_sees_a_slow_loop():
    assert share_of_peak(["fmla z0.s, p0/m, z1.s, z2.s"] * 24) < 0.1
