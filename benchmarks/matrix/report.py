"""Tables and a chart of the cells."""

import numpy

NOISE = 0.95  # a cell loses if its ratio is below this
AXES = ("workload", "width", "dtype", "order")


def _mean(values):
    return float(numpy.exp(numpy.log(values).mean()))


def tables(cells):
    print(f"\n{len(cells)} cells; geometric mean {_mean(cells.ratio):.2f}")
    print("\n| Case | Forward | With backward | Worst cell | Time ÷ floor | Usual fastest peer |")
    print("|---|--:|--:|--:|--:|---|")
    for name, rows in cells.groupby("case", sort=False):
        both = " | ".join(f"{_mean(part.ratio):.1f}" for _, part in rows.groupby("direction", sort=False))
        slack = _mean(rows.seconds / rows.floor)
        print(f"| {name} | {both} | {rows.ratio.min():.2f} | {slack:.1f} | {rows.peer.mode()[0]} |")
    print("\n| Axis | Geometric mean of the ratio |\n|---|---|")
    for axis in AXES:
        means = (f"{value}: {_mean(rows.ratio):.1f}" for value, rows in cells.groupby(axis, sort=False))
        print(f"| {axis.capitalize()} | {', '.join(means)} |")
    lost = cells[cells.ratio < NOISE].sort_values("ratio")
    print(
        f"\n{len(lost)} cells are below {NOISE}\n\n"
        "| Cell | gnnkit, ms | Peer | Peer, ms | Ratio |\n|---|--:|---|--:|--:|"
    )
    for row in lost.itertuples():
        where = ", ".join(str(getattr(row, name)) for name in ("case", "direction", *AXES))
        print(
            f"| {where} | {1e3 * row.seconds:.3g} | {row.peer} "
            f"| {1e3 * row.peer_seconds:.3g} | {row.ratio:.2f} |"
        )


def chart(cells, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    ax, names, rng = figure.subplots(), list(cells["case"].unique()), numpy.random.default_rng(0)
    for direction, label, colour, shift in (
        ("forward", "Forward", "C0", -0.18),
        ("backward", "With backward", "C1", 0.18),
    ):
        rows = cells[cells.direction == direction]
        heights = rows["case"].map(names.index) + shift + rng.uniform(-0.12, 0.12, len(rows))
        ax.scatter(rows.ratio, heights, s=7, color=colour, alpha=0.5, linewidths=0, label=label)
        means = [_mean(rows[rows["case"] == name].ratio) for name in names]
        label = "Geometric mean" if shift > 0 else None
        ax.scatter(means, numpy.arange(len(names)) + shift, s=130, marker="|", color="black", label=label)
    ax.axvline(1, color="grey", linewidth=1)
    ticks = [0.5, 1, 2, 3, 5, 10, 20, 50, 100]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])  # noqa: RUF001
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="Speed relative to the fastest peer; each dot is one cell", ylim=(len(names) - 0.5, -0.5))
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)
