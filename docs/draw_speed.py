"""Draw speed.png from the table of layers in performance.md. Needs matplotlib."""

from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
table = (HERE / "performance.md").read_text("utf-8").partition("| Layer |")[2].partition("\n\n")[0]
names, _, routes, ratios = zip(*(line[2:-2].split(" | ") for line in table.splitlines()[2:]), strict=True)

figure = Figure(figsize=(8, 3.2), layout="constrained")
ax = figure.subplots()
bars = ax.barh(names, [*map(float, ratios)], color="teal")
ax.bar_label(bars, [f" {ratio}× {route}" for ratio, route in zip(ratios, routes, strict=True)])  # noqa: RUF001
ax.axvline(1, color="lightgrey", linewidth=1)
ax.set(xlim=(0, 1.35 * max(map(float, ratios))), xticks=[1], xticklabels=["PyG"])
ax.set_title("Speed of a training step on two CPU cores, against PyG's fastest route", loc="left")
ax.invert_yaxis()
ax.spines[["top", "right", "bottom"]].set_visible(False)
figure.savefig(HERE / "speed.png", dpi=110)
