"""Modelled, not measured: a whole float32 3×3 layer on the twelve cores of an A64FX core group.

python benchmarks/a64fx_layer.py [CHANNELS ...] [--tile M] [--mca llvm-mca-19]    after `make test-a64fx`

QEMU runs the real SVE kernels on a strip of the layer, with the team's groups, and logs each block. llvm-mca times
samples of each stage's instructions, with every load from L1 and every branch foreseen. The team's idle time and
handovers are added, and each stage takes at least as long as its traffic with L2 and with memory.
"""

import argparse
import bisect
import collections
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from hpcwino import Conv
from hpcwino.engine.machine import MACHINES
from hpcwino.planning.boxes import ceil_div, round_up
from hpcwino.planning.teams import HANDOVER

BUILD = Path(os.environ.get("HPCWINO_CROSS_BUILD", Path(__file__).parents[1] / "build"))
ENGINE = BUILD / "a64fx/lib/hpcwino/engine/sve512_float32.so"
A64FX = MACHINES["a64fx"]
CORES, LANES, CLOCK, SIDE = A64FX.cache_cores, 16, 2e9, 1024
L2_READS, L2_WRITES = 512 / CORES, 256 / CORES  # bytes a cycle for each core, when all are at work
WANTED = {256: 0.6, 64: 0.4}
SAMPLES, SAMPLE = 4, 12_000  # for each stage, of so many instructions
# By the names of the engine's functions.
STAGES = {
    "multiply": "multiply|accumulate|prefetch_some|start_fetching|find_lines",
    "tables": "find_sources|find_targets|aim_",
    "load": "read_",
    "transform": "transform_lines",
    "guard": "judge_|amplify|squared_errors|add_chunk|pixel_sums",
    "restore": "restore_lines",
    "store": "restore_|store_|finish_tiles",
    "other": "",
}
PROGRAM = """
import numpy as np, hpcwino, hpcwino.engine.threads
hpcwino.engine.threads.CYCLES_PER_THREAD = 1
rng = np.random.default_rng(0)
x = np.resize(rng.standard_normal(10007, np.float32), {shape})
filters = rng.standard_normal(({channels}, {channels}, 3, 3), np.float32)
conv = hpcwino.Conv(filters, algorithm={algorithm!r}, blocking={groups}, threads={size})
plan = conv.plan(({shape}[0], {channels}, {side}, {side}))
print(next(line for line in open("/proc/self/maps") if "sve512_float32" in line).split("-")[0], flush=True)
if {runs}:
    region = {region}
    plan.apply(x, region, np.empty((1, {channels}, *map(len, region)), np.float32))
"""


def disassembly() -> tuple[list[int], list[str], list[str]]:
    """Each instruction's address, text for llvm-mca, and stage."""
    listing = subprocess.check_output(["llvm-objdump", "-d", "--no-show-raw-insn", "--mcpu=a64fx", ENGINE], text=True)
    addresses, texts, stages, stage = [], [], [], "other"
    for name, address, text in re.findall(r"^\w+ <(.*)>:$|^ +(\w+):\s+(.*)$", listing, re.M):
        if name:
            stage = next(stage for stage, pattern in STAGES.items() if re.search(pattern, name))
            stage = "start" if "convolve_q_groups" in name and "omp" not in name else stage
        else:
            addresses.append(int(address, 16))
            texts.append(re.sub(r"^(blr?|br|ret)\b.*", "b .", re.sub(r"0x\w+ <.*", ".", text)))
            stages.append(stage)
    return addresses, texts, stages


def executed_blocks(fields: dict[str, object], end: int) -> list[int]:
    """The addresses, within the engine, of the blocks that QEMU runs."""

    def emulate(runs: bool, **settings: str) -> int:
        command = [BUILD / "arm/python", "-c", PROGRAM.format(runs=runs, **fields)]
        settings |= {"PYTHONPATH": str(BUILD / "a64fx/lib"), "PYTHONSAFEPATH": "1", "PYTHONHASHSEED": "0"}
        settings["OMP_THREAD_LIMIT"] = "1"  # so the leader does all parts, each as a member would
        return int(subprocess.check_output(command, env=os.environ | settings), 16)

    base = emulate(False)
    with tempfile.NamedTemporaryFile("r") as log:
        moved = emulate(True, QEMU_LOG="exec,nochain", QEMU_LOG_FILENAME=log.name, QEMU_DFILTER=f"{base:#x}+{end:#x}")
        if moved != base:
            raise SystemExit("QEMU loaded the engine at another address the second time.")
        return [int(line.split("/")[1], 16) - base for line in log]


def stage_cycles(fields: dict[str, object], mca: str) -> dict[str, float]:
    addresses, texts, stages = disassembly()
    branches = [i for i, text in enumerate(texts) if re.match(r"(b|b\.\w+|[ct]bn?z)\s", text)]
    index = {address: i for i, address in enumerate(addresses)}
    blocks = [index[address] for address in executed_blocks(fields, addresses[-1]) if address in index]
    blocks = blocks[next(i for i, block in enumerate(blocks) if stages[block] == "start") :]
    runs = collections.defaultdict(list)
    for block, following in zip(blocks, [*blocks[1:], 0], strict=True):
        stop = branches[bisect.bisect_left(branches, block)] + 1
        runs[stages[block].replace("start", "other")].append((block, following if block < following < stop else stop))

    def cycles(spans: list[tuple[int, int]]) -> float:
        ends = np.cumsum([stop - first for first, stop in spans])
        starts = np.linspace(0, max(0, ends[-1] - SAMPLE), SAMPLES if ends[-1] > SAMPLE else 1)
        taken = [spans[slice(*np.searchsorted(ends, [start, start + SAMPLE]))] for start in starts]
        sample = [text for part in taken for first, stop in part for text in texts[first:stop]]
        command = [mca, "-mtriple=aarch64", "-mcpu=a64fx", "-iterations=1", "-all-views=false", "-summary-view"]
        report = subprocess.run(command, input="\n".join(sample), text=True, capture_output=True)
        if report.returncode or "error" in report.stderr:
            raise SystemExit(report.stderr[:1000])
        return int(re.search(r"Total Cycles:\s+(\d+)", report.stdout)[1]) * ends[-1] / len(sample)

    return {stage: cycles(runs[stage]) if runs[stage] else 0 for stage in STAGES}


def model(channels: int, algorithm: str, mca: str) -> float:
    filters = np.random.default_rng(0).standard_normal((channels, channels, 3, 3), np.float32)
    plan = Conv(filters, algorithm=algorithm, threads=CORES).plan((1, channels, SIDE, SIDE), machine=A64FX)
    facts = plan.facts()
    (rows, columns), points, size = facts["tile"], math.prod(facts["points"]), facts["team_threads"]
    tiles, group_filters, group_channels = groups = tuple(facts["groups"].values())
    # One Q group, or one panel of a large one, away from the edges as nearly all are.
    traced = min(tiles, 3 * LANES)
    region = range(rows, 2 * rows), range(columns, columns * (1 + traced))
    shape = (1, channels, rows + 2, traced * columns + 2)
    fields = {"shape": shape, "channels": channels, "algorithm": algorithm, "groups": groups, "region": region}
    own = {
        stage: cycles * tiles / traced
        for stage, cycles in stage_cycles(fields | {"side": SIDE, "size": size}, mca).items()
    }

    # From here on, the cycles that a team takes for a Q group.
    def shared(cycles: float, units: int) -> float:
        return cycles * round_up(units, size) / units / size

    p_groups, panels, vectors = ceil_div(channels, group_filters), ceil_div(tiles, 3 * LANES), ceil_div(tiles, LANES)
    transformed, arrays = 4 * points * tiles * channels, 4 * rows * columns * tiles * channels
    all_filters, pace = 4 * points * channels**2, size * A64FX.bandwidth / CLOCK
    streamed = max(0, plan.traffic() * tiles / facts["tiles"] - 3 * arrays)
    chunks = ceil_div(channels, plan._tile_work.chunk_channels)
    reading = shared(own["load"] + own["transform"], min(3, vectors) * chunks)
    storing = shared(own["restore"] + own["store"], vectors * group_filters)
    from_l2 = (transformed * (p_groups + 1) + all_filters * panels) / L2_READS + transformed / L2_WRITES
    times = {
        "read": max(reading, (arrays + transformed) / L2_READS / size + transformed / L2_WRITES / size, arrays / pace),
        "guard": shared(own["guard"], min(3, vectors)),
        "multiply": max(shared(own["multiply"], points), from_l2 / size, streamed / pace),
        "write": max(storing, (arrays + transformed) / L2_READS / size + arrays / L2_WRITES / size, 2 * arrays / pace),
        "handovers": HANDOVER * (size > 1) * (2 * panels + p_groups * (1 + ceil_div(channels, group_channels))),
        "tables": own["tables"],  # at worst, each member makes them all
        "other": own["other"],
    }
    total = sum(times.values())
    share = vectors * points * channels**2 / 2 / size / total
    equivalent = 18 * channels**2 * rows * columns * tiles * CORES / size / total * CLOCK / 1e9
    print(f"\n{channels} channels: {rows}×{columns} tiles, groups {groups}, teams of {size}")
    print("  cycles for a channel of a vector:", {s: round(c / vectors / channels) for s, c in own.items()})
    print("  the team's time:", ", ".join(f"{stage} {cycles / total:.0%}" for stage, cycles in times.items()))
    print(f"  {share:.1%} of the FMA peak; {equivalent:.0f} GFLOP/s direct-equivalent", flush=True)
    return share


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("channels", nargs="*", type=int, default=list(WANTED))
    parser.add_argument("--tile", type=int, help="in place of the planner's choice")
    parser.add_argument("--mca", default="llvm-mca")
    options = parser.parse_args()
    algorithm = f"winograd:{options.tile}" if options.tile else "auto"
    shares = {channels: model(channels, algorithm, options.mca) for channels in options.channels}
    return 0 if all(share >= WANTED.get(channels, 0) for channels, share in shares.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
