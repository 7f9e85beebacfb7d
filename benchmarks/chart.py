"""Draws the README's chart from the results of layers.py: python benchmarks/chart.py results.json docs/layers.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

COLOURS = {
    "hpcwino": "#c2410c",
    "ncnn": "#1e3a5f",
    "PyTorch": "#4f7cac",
    "ONNX Runtime": "#94b3d1",
    "OpenVINO": "#c9d3dc",
}


def main(results: str, chart: str) -> None:
    rows = json.loads(Path(results).read_text())["nine/1"]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "hpcwino", "font.size": 9}
    figure, axes = plt.subplots(figsize=(9, 3.3), layout="constrained")
    places, width = np.arange(len(rows)), 0.84 / len(COLOURS)
    for number, (name, colour) in enumerate(COLOURS.items()):
        bars = axes.bar(places + number * width, [row["rates"][name] for row in rows], width, label=name, color=colour)
        if name == "hpcwino":
            axes.bar_label(bars, fmt="%.0f")
    labels = ["{1}\n{0} × {2}²".format(*row["layer"].partition("×")[0].split(", ")) for row in rows]
    axes.set_xticks(places + width * (len(COLOURS) - 1) / 2, labels)
    axes.set(xlabel="float32 3×3 layers: channels, and batch × image", ylabel="direct-equivalent GFLOP/s, one core")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    figure.savefig(chart, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
