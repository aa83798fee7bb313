"""Draws each problem's speed-up over the fastest library on an H100. Needs matplotlib.

tilewright bench workloads/gemm-*.json workloads/conv-*.json --json | python bench/chart.py docs/speed.svg
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    ours = {(row["workload"], row["name"]): row["us"] for row in map(json.loads, sys.stdin)}
    suites = defaultdict(list)
    for row in csv.DictReader(Path(__file__).with_name("h100_libraries.csv").read_text().splitlines()):
        suites[row["workload"]].append(float(row["with_workaround_us"]) / ours[row["workload"], row["name"]])

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilewright", "font.family": "sans-serif"})
    figure, axes = pyplot.subplots(figsize=(8, 3.4), layout="constrained")
    for place, speed_ups in enumerate(suites.values()):
        heights = [place + (i % 3 - 1) * 0.14 for i in range(len(speed_ups))]
        colours = ["#1f6fb2" if each >= 1 else "#d1495b" for each in sorted(speed_ups)]
        axes.scatter(sorted(speed_ups), heights, s=20, c=colours, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks := [1, 1.5, 2, 3, 4], [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(suites)), list(suites))
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the fastest library with its workaround, one dot for each problem")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
