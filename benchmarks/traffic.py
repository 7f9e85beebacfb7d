"""Simulated, not measured: the memory traffic of the real kernels, with all cores of one shared cache at work.

python benchmarks/traffic.py [MACHINE ...] [--layers 3x3|3x3x3|direct] [--channels N ...]

Cachegrind, of Valgrind 3.23 or later, runs the threads in turn through one LRU cache. It hides AVX-512, and knows no
sectors, prefetches or streaming stores. Traffic is the lines read, and twice those written.
"""

import argparse
import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcwino import Conv
from hpcwino.engine.machine import MACHINES

SWITCH = """#include <valgrind/cachegrind.h>
void start(void) { CACHEGRIND_START_INSTRUMENTATION; }
void stop(void) { CACHEGRIND_STOP_INSTRUMENTATION; }
"""
# Cachegrind wants a power of two of sets, so 114 MiB has many ways.
WAYS = {"a64fx": 14, "epyc-9654": 16, "xeon-8480": 105, "grace": 57}
WANTED = {"a64fx": 60, "epyc-9654": 160}  # direct-equivalent FLOP a byte
MOST_OVER_ARRAYS = 1.4


class Layer(NamedTuple):
    channels: int
    sides: tuple[int, ...]
    taps: int = 3
    stride: int = 1

    def __str__(self) -> str:
        taps, sides = ("×".join(map(str, sizes)) for sizes in ([self.taps] * len(self.sides), self.sides))
        return f"{taps}{f', stride {self.stride}' * (self.stride > 1)}, {self.channels} channels, {sides}"


# Each array is about as large as a cache of 32 MiB, or larger.
LAYERS = {
    "3x3": [Layer(c, (side, side)) for c, side in ((64, 384), (96, 320), (128, 256), (192, 224), (256, 192))]
    + [Layer(384, (160, 160)), Layer(512, (144, 144))],
    "3x3x3": [Layer(c, (side,) * 3) for c, side in ((32, 64), (64, 48), (96, 44), (128, 40))],
    "direct": [Layer(16, (720, 720)), Layer(512, (128, 128), 1), Layer(512, (128, 128), 3, 2)],
}


def call(layer: Layer, threads: int, switch: str) -> None:
    """Under Cachegrind. Prints the FLOP, the traffic of the two arrays alone, and the plan's own estimate."""
    rng, shape = np.random.default_rng(0), (1, layer.channels, *layer.sides)
    filters = rng.standard_normal((layer.channels,) * 2 + (layer.taps,) * len(layer.sides), np.float32)
    conv = Conv(filters, stride=layer.stride, threads=threads)
    plan = conv.plan(shape)
    x = np.resize(rng.standard_normal(100_003, np.float32), shape)
    out, library = np.zeros(plan.output_shape, np.float32), ctypes.CDLL(switch)
    plan._operands()  # transforms the filters
    library.start()
    conv(x, out=out)
    library.stop()
    print(plan.work(1, out.shape[2:]).direct_flops, x.nbytes + 2 * out.nbytes, plan.traffic())


def simulate(name: str, layer: Layer, valgrind: str, switch: Path) -> bool:
    machine = MACHINES[name]
    cache = f"{machine.shared_cache >> 20 << 20},{WAYS[name]},{machine.line}"
    command = [valgrind, "--tool=cachegrind", "--cache-sim=yes", "--instr-at-start=no", "--fair-sched=yes"]
    command += ["--scheduling-quantum=2000", f"--LL={cache}", f"--D1=32768,8,{machine.line}"]
    command += [f"--cachegrind-out-file={os.devnull}", sys.executable, "-c"]
    command.append(f"from traffic import *; call({layer!r}, {machine.cache_cores}, {str(switch)!r})")
    settings = {"HPCWINO_MACHINE": name, "OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, env=os.environ | settings, cwd=Path(__file__).parent, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    flops, arrays, modelled = map(float, done.stdout.split())
    misses = re.search(r"LLd misses:.*\( *([\d,]+) rd +\+ +([\d,]+) wr", done.stderr)
    reads, writes = (int(count.replace(",", "")) for count in misses.groups())
    traffic = (reads + 2 * writes) * machine.line
    wanted = WANTED.get(name, 0) if layer.taps == 3 and layer.stride == 1 else 0
    is_met = flops / traffic >= wanted or traffic <= MOST_OVER_ARRAYS * arrays
    figures = f"{flops / traffic:.0f} | {flops / modelled:.0f} | {traffic / arrays:.2f}"
    print(f"| {name} | {layer} | {figures} |{' MISSED' * (not is_met)}", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("machines", nargs="*", default=list(MACHINES))
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--channels", nargs="+", type=int)
    options = parser.parse_args()
    layers = [layer for kind in options.layers for layer in LAYERS[kind]]
    layers = [layer for layer in layers if not options.channels or layer.channels in options.channels]
    if not (valgrind := shutil.which("valgrind")):
        raise SystemExit("This needs Valgrind 3.23 or later, which conda-forge has.")
    with tempfile.TemporaryDirectory() as folder:
        switch, headers = Path(folder, "switch.so"), Path(valgrind).resolve().parents[1] / "include"
        compiling = ["cc", "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", switch]
        subprocess.run(compiling, input=SWITCH, text=True, check=True)
        print(f"| Machine | Layer | FLOP a byte | The plan's estimate | Traffic over the arrays' |\n{'|---' * 5}|")
        results = [simulate(name, layer, valgrind, switch) for name in options.machines for layer in layers]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
