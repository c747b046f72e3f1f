"""Tables and a chart of the cells."""

import numpy

NOISE = 0.95  # a cell loses if its ratio is below this
AXES = ("width", "dtype", "order")


def _mean(values):
    return float(numpy.exp(numpy.log(values).mean()))


def _table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")


def _by(cells, *keys):
    return cells.groupby(list(keys) if len(keys) > 1 else keys[0], sort=False)


def _listed(values):
    return ", ".join(map(str, sorted(set(values))))


def tables(cells):
    print(f"\n{len(cells)} cells; geometric mean {_mean(cells.ratio):.2f}")
    workloads = dict(iter(_by(cells, "workload")))

    def both(rows):
        return " / ".join(f"{_mean(part.ratio):.1f}" for _, part in _by(rows, "direction"))

    def slack(rows):
        rows = rows[rows.workload != "small"]
        return f"{_mean(rows.seconds / rows.floor):.1f}" if len(rows) else ""

    rows = [
        [name, *(both(part) for _, part in _by(rows, "workload")), slack(rows)]
        for name, rows in _by(cells, "case")
    ]
    rows.append(["All", *(f"{_mean(part.ratio):.1f}" for part in workloads.values()), ""])
    rows.append(["Cells that lose", *((part.ratio < NOISE).sum() for part in workloads.values()), ""])
    _table(["Forward / with backward", *workloads, "Time ÷ floor"], rows)
    print()
    for axis in AXES:
        print(
            f"By {axis}:", ", ".join(f"{value}: {_mean(rows.ratio):.1f}" for value, rows in _by(cells, axis))
        )
    lost = cells.assign(is_small=cells.workload == "small")[cells.ratio < NOISE]
    _table(
        ["Cells that lose", "Count", "Workloads", "Widths", "Usual peer", "Worst ratio", "Median gap, µs"],
        [
            [
                f"{name}, {direction}", len(rows), _listed(rows.workload), _listed(rows.width),
                rows.peer.mode()[0], f"{rows.ratio.min():.2f}",
                f"{1e6 * (rows.seconds * (1 - rows.ratio)).median():.0f}",
            ]
            for (_, name, direction), rows in _by(lost, "is_small", "case", "direction")
        ],
    )  # fmt: skip


def chart(cells, path):
    from matplotlib.figure import Figure

    is_small = cells.workload == "small"
    parts = {"A batch of small graphs": cells[is_small], "The larger graphs": cells[~is_small]}
    parts = {title: rows for title, rows in parts.items() if len(rows)}
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.subplots(1, len(parts), sharex=True, sharey=True, squeeze=False)[0]
    for ax, (title, rows) in zip(axes, parts.items(), strict=True):
        _panel(ax, rows, list(cells["case"].unique()))
        ax.set_title(title)
    figure.supxlabel("Speed relative to the fastest peer; each dot is one cell", fontsize="medium")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def _panel(ax, cells, names):
    rng = numpy.random.default_rng(0)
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
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])  # noqa: RUF001
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.spines[["top", "right"]].set_visible(False)
