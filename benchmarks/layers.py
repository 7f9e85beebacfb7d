"""Conv, with default settings, beside PyTorch, ONNX Runtime, OpenVINO and ncnn.

python benchmarks/layers.py [nine random volumes five doubles others small] [--threads 1,2] [--json results.json]
"""

import timing  # isort: skip

import argparse
import json
import sys
from pathlib import Path

import peers
import shapes

from hpcwino import Conv
from hpcwino.engine import current_isa
from hpcwino.engine.peaks import fma_peak

PEERS = ("PyTorch", "ONNX Runtime", "OpenVINO", "ncnn")
# Against the best peer of each layer.
LEAST_RATIO = {"nine": 1.4, "random": 1.4, "volumes": 3, "five": 2.5, "doubles": 8, "others": 1, "small": 1}


def measure(shape: shapes.Shape, threads: int) -> dict:
    x, filters, bias = shape.arrays()
    conv = Conv(filters, bias, threads=threads, **shape.options)
    contenders = {
        "hpcwino": lambda: conv(x),
        **peers.layer_peers(peers.Case(shape, x, filters, bias), threads, conv(x)),
    }
    rates = {name: shape.flops / seconds / 1e9 for name, seconds in timing.race(contenders).items()}
    plan = conv.plan(x.shape, x.dtype)
    work = plan.work(shape.batch, plan.output_shape[2:])
    peak = fma_peak(current_isa(), x.dtype, threads) / 1e9
    best_peer = max(rate for name, rate in rates.items() if name != "hpcwino")
    return {
        "layer": str(shape),
        "tile": plan.facts()["tile"],
        "rates": rates,
        "ratio": rates["hpcwino"] / best_peer,
        "peer_share": best_peer / peak,
        "share": rates["hpcwino"] * work.executed_flops / work.direct_flops / peak,
    }


def run_suite(name: str, layers: list[shapes.Shape], threads: int) -> tuple[list[dict], bool]:
    print(f"\n{name}, {threads} thread(s), {current_isa()}: direct-equivalent GFLOP/s\n")
    print(f"| Layer | Tile | {' | '.join(PEERS)} | hpcwino | To best peer | Of FMA peak |\n{'|---' * 9}|")
    rows = []
    for shape in layers:
        rows.append(row := measure(shape, threads))
        rates = " | ".join(f"{row['rates'][peer]:.0f}" if peer in row["rates"] else "" for peer in (*PEERS, "hpcwino"))
        tile = "×".join(map(str, row["tile"] or ["direct"]))
        print(f"| {shape} | {tile} | {rates} | {row['ratio']:.2f} | {row['share']:.0%} |", flush=True)
    print()
    # Where a peer is near the peak and Winograd saves nothing, there is little left to win.
    worst = min(row["ratio"] / (0.9 if row["peer_share"] > 0.85 and not row["tile"] else 1) for row in rows)
    met = [timing.verdict("worst layer to its best peer", worst, LEAST_RATIO[name])]
    if name in ("nine", "random"):
        to_pytorch = timing.geometric_mean(row["rates"]["hpcwino"] / row["rates"]["PyTorch"] for row in rows)
        met.append(timing.verdict("mean to PyTorch", to_pytorch, 3.5))
        met.append(timing.verdict("mean to the best peer", timing.geometric_mean(row["ratio"] for row in rows), 2.25))
    return rows, all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["nine"])
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--seed", type=int, default=1, help="of the random layers")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    suites = shapes.suites(arguments.seed)
    results, all_met = {}, True
    for name in arguments.suites:
        for threads in map(int, arguments.threads.split(",")):
            results[f"{name}/{threads}"], met = run_suite(name, suites[name], threads)
            all_met &= met
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
