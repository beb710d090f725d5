"""Draws docs/performance.svg from the ratios to DuckDB in docs/results.md."""

import pathlib
import re

import matplotlib
from matplotlib.figure import Figure

DOCS = pathlib.Path("docs")
# A row's workload, catalog, ratio and target.
ROW = re.compile(
    r"^\| [\w-]+ \| (.+?) \| (\w+) \| [^|]+ \| DuckDB[^|]* \| ([\d.,]+)x as fast \| (?:at least (\d+)x)?", re.MULTILINE
)
COLOURS = {"SQLite": "#2b7bba", "PostgreSQL": "#e08a1e"}


def main() -> None:
    rows = ROW.findall((DOCS / "results.md").read_text())
    workloads = [*dict.fromkeys(workload for workload, *_ in rows)]
    targets = {workloads.index(workload): int(target) for workload, *_, target in rows if target}
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rowlake", "font.size": 9})
    figure = Figure(figsize=(9, 0.42 * len(workloads) + 1), layout="constrained")
    axes = figure.subplots()
    for offset, (catalog, colour) in zip((-0.19, 0.19), COLOURS.items(), strict=True):
        own = [(workloads.index(workload) + offset, ratio) for workload, on, ratio, _ in rows if on == catalog]
        lengths = [float(ratio.replace(",", "")) - 1 for _, ratio in own]
        axes.barh([place for place, _ in own], lengths, height=0.36, left=1, color=colour, label=catalog)
        for (place, ratio), length in zip(own, lengths, strict=True):
            axes.text(1.08 * max(1 + length, targets.get(round(place), 1)), place, f"{ratio}x", va="center", fontsize=8)
    places = [*targets]
    axes.vlines([*targets.values()], [n - 0.45 for n in places], [n + 0.45 for n in places], "black", label="Target")
    axes.set(xscale="log", xlim=(0.05, 3000), xlabel="Times as fast as DuckDB's DuckLake")
    axes.set_xticks([0.1, 1, 10, 100, 1000], ["0.1x", "1x", "10x", "100x", "1,000x"])
    axes.set_yticks(range(len(workloads)), workloads)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


main()
