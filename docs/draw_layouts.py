"""Draw layouts.png, for guides/replace-torch-scatter.md. Needs matplotlib: `python docs/draw_layouts.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch
from matplotlib.patches import Rectangle

from gnnkit import ops

SRC, INDEX = torch.tensor([5, 1, 7, 2, 3, 4]), torch.tensor([3, 0, 1, 0, 3, 0])
FILLS = ["#bcd9f2", "#fbd5a5", "#ececec", "#bfe5c6"]
LINES = ["#2b6ca3", "#c2700d", "#777777", "#2f8547"]
INK, HEIGHT = "#222222", 0.8
KEY_Y, SRC_Y, OUT_Y = 4.0, 2.7, 0.0


def cells(axes, name, values, fills, left, y):
    """A named row of boxes, one unit apart."""
    axes.text(-0.6, y + HEIGHT / 2, name, ha="right", va="center", family="monospace", color=INK)
    for position, (value, fill) in enumerate(zip(values.tolist(), fills, strict=True)):
        x = left + position + 0.5
        axes.add_patch(Rectangle((x - 0.5, y), 1, HEIGHT, facecolor=fill, edgecolor=INK, lw=0.8))
        axes.text(x, y + HEIGHT / 2, value, ha="center", va="center_baseline", size=12, color=INK)


def panel(axes, title, call, src, index, out):
    axes.set(xlim=(-2.1, 6.4), ylim=(-0.9, 6.4), aspect="equal")
    axes.axis("off")
    axes.text(3, 6.0, title, ha="center", size=13, weight="bold", color=INK)
    axes.text(3, 5.35, call, ha="center", family="monospace", color=INK)
    cells(axes, "src", src, [FILLS[group] for group in index], 0, SRC_Y)
    cells(axes, "sum", out, FILLS, 1, OUT_Y)
    axes.text(-0.6, OUT_Y - 0.45, "group", ha="right", va="center", family="monospace", color=LINES[2])
    for group, colour in enumerate(LINES):
        axes.text(group + 1.5, OUT_Y - 0.45, group, ha="center", va="center", color=colour)
    for position, group in enumerate(index.tolist()):
        start, end = position + 0.5, group + 1.5
        arrow = {"arrowstyle": "-|>", "color": LINES[group], "lw": 1.3, "shrinkA": 1, "shrinkB": 1}
        axes.annotate("", (end + 0.14 * (start - end) / 2, OUT_Y + HEIGHT), (start, SRC_Y), arrowprops=arrow)


def main():
    index, order = INDEX.sort(stable=True)
    src, indptr = SRC[order], ops.index_to_ptr(index)
    figure, (scatter, coo, csr) = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")

    panel(scatter, "Index in any order", "scatter(src, index)", SRC, INDEX, ops.scatter(SRC, INDEX))
    cells(scatter, "index", INDEX, ["white"] * len(INDEX), 0, KEY_Y)

    panel(coo, "Sorted index (COO)", "segment_coo(src, index)", src, index, ops.segment_coo(src, index))
    cells(coo, "index", index, ["white"] * len(index), 0, KEY_Y)

    panel(csr, "Pointers (CSR)", "segment_csr(src, indptr)", src, index, ops.segment_csr(src, indptr))
    cells(csr, "indptr", indptr, ["white"] * len(indptr), 0.5, KEY_Y)
    for position, pointer in enumerate(indptr.tolist()):
        csr.plot([position + 1, pointer, pointer], [KEY_Y, SRC_Y + HEIGHT, SRC_Y], color=INK, lw=1.6)

    figure.savefig(Path(__file__).with_name("layouts.png"), dpi=120, metadata={"Software": None})


if __name__ == "__main__":
    main()
