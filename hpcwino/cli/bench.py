"""`hpcwino bench`."""

import argparse
import json

from hpcwino.engine import current_isa
from hpcwino.engine.cores import default_threads
from hpcwino.engine.peaks import memory_bandwidth
from hpcwino.operations.arguments import thread_count
from hpcwino.scaling.kernel_speed import measure_speeds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, help="default: OMP_NUM_THREADS, else all cores")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(arguments: argparse.Namespace) -> int:
    threads = thread_count(arguments.threads) or default_threads()
    isa, bandwidth = current_isa(), memory_bandwidth(threads)
    if arguments.json:
        layers = [speed._asdict() for speed in measure_speeds(threads)]
        facts = {"isa": isa, "threads": threads, "copy_bytes_per_second": bandwidth, "layers": layers}
        print(json.dumps(facts, indent=2))
        return 0
    print(f"ISA {isa}, threads {threads}. A copy reads and writes {bandwidth / 1e9:.1f} GB/s. In GFLOP/s:\n")
    print(f"{'layer':<29}{'algorithm':<10}{'direct-equivalent':>18}{'executed':>10}{'FMA peak':>10}{'of peak':>9}")
    for name, algorithm, equivalent, executed, peak in measure_speeds(threads):
        figures = f"{equivalent:>18.0f}{executed:>10.0f}{peak:>10.0f}{executed / peak:>9.0%}"
        print(f"{name:<29}{algorithm:<10}{figures}", flush=True)
    return 0
