import sys

import numpy
import pytest
import torch

import gnnkit as gk
from gnnkit import layers, plot
from gnnkit.base.errors import InputError
from gnnkit.training._fitted import Fitted
from tests.hetero import shop

pyplot = pytest.importorskip("matplotlib.pyplot")
NAN = float("nan")
PATH = gk.Graph([[0, 1, 1, 2], [1, 0, 2, 1]], 3)
CORNER = [[0, 0], [1, 0], [1, 1]]


@pytest.fixture(autouse=True)
def _every_figure_renders():
    pyplot.switch_backend("agg")
    yield
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
    pyplot.close("all")
    for figure in figures:
        figure.canvas.draw()


def dots(ax):
    return numpy.asarray(ax.collections[-1].get_offsets())


def faces(ax):
    return [tuple(face) for face in ax.collections[-1].get_facecolors()]


def key(ax):
    legend = ax.get_legend()
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): tuple(mark.get_color()) for text, mark in entries}


def lone(count):
    return gk.Graph([[], []], count)


def test_each_node_has_the_colour_of_its_class_and_shows_its_id():
    data = gk.Data(PATH, {"y": torch.tensor([2, -1, 0])}, None, {"classes": list("abc")}, ["007", "$^$", 5])
    ax = plot.graph(data)
    assert list(key(ax)) == ["a", "c", "no value"] and len(set(faces(ax))) == 3
    assert faces(ax) == [key(ax)[name] for name in ("c", "no value", "a")]
    assert [text.get_text() for text in ax.texts] == ["007", r"\$^\$", "5"]
    assert key(plot.graph(PATH, [2, 2, 2])) == {"2": key(ax)["c"]}
    assert plot.graph(data, False).get_legend() is None


@pytest.mark.parametrize(
    ("color", "names"),
    [
        (["b", None, "a"], ["b", "no value", "a"]),
        (torch.tensor([True, False, True]), ["True", "False", "True"]),
    ],
)
def test_texts_and_masks_are_classes(color, names):
    ax = plot.graph(PATH, color)
    assert faces(ax) == [key(ax)[name] for name in names]


@pytest.mark.parametrize("value", [torch.tensor([3, NAN, -1]).bfloat16().requires_grad_(), [3, None, -1]])
def test_numbers_get_a_colour_bar(value):
    ax = plot.graph(gk.Data(PATH, {"age": value}), "age")
    bar, shades = ax.figure.axes[1], pyplot.get_cmap("viridis")
    assert bar.get_ylabel() == "age" and bar.get_ylim() == (-1, 3)
    assert faces(ax) == [shades(1.0), key(ax)["no value"], shades(0.0)]


def test_the_layout_is_seeded_and_keeps_neighbours_close_and_components_apart():
    club = gk.datasets.load("karate").graph
    both = gk.Batch([club, club, lone(2)])
    first, again, other = (dots(plot.graph(both, seed=seed)) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    apart = torch.cdist(torch.tensor(first), torch.tensor(first))
    assert apart[tuple(club.edge_index)].mean() < 0.6 * apart[:34, :34].mean()
    assert apart[both.batch[:, None] != both.batch].min() > 0.7 and apart.fill_diagonal_(1).min() > 0.2


def test_weights_add_up_and_only_unequal_directions_get_arrows():
    ax = plot.graph(PATH, weight=[4, 4, 1, 1], pos=CORNER)
    assert not ax.patches and [s.tolist() for s in ax.collections[0].get_segments()] == [
        CORNER[1:],
        CORNER[:2],
    ]
    light, heavy = ax.collections[0].get_linewidths()
    assert heavy > 2 * light and len(plot.graph(PATH, weight=[4, 3, 1, 1]).patches) == 4
    ax = plot.graph(gk.Data(gk.Graph([[0, 0], [1, 1]], 2), edges={"w": [2, 3]}), weight="w")
    assert len(ax.patches) == 1 and ax.figure.axes[1].get_xlim() == (0, 5)


def test_attention_comes_straight_from_a_layer():
    _, (edge_index, alpha) = layers.GATConv(2, 2, heads=3)(
        torch.randn(3, 2), PATH, return_attention_weights=True
    )
    ax, mean = plot.graph(PATH, attention=(edge_index, alpha), pos=CORNER), alpha.detach().mean(1)
    assert ax.figure.axes[1].get_xlim() == pytest.approx((0, mean.max().item()))
    rings = ax.collections[0]
    assert rings.get_offsets().tolist() == [CORNER[node] for node in mean[4:].argsort()]
    widths = [arrow.get_linewidth() for arrow in ax.patches]
    assert widths == pytest.approx((0.5 + 2.5 * mean[:4].sort().values / mean.max()).tolist())


def test_a_bipartite_graph_is_two_columns():
    data = gk.Data(gk.Graph([[0], [0]], (1, 2)), {"kind": (None, torch.tensor([1.0, 2.0]))})
    ax = plot.graph(data)
    assert faces(ax) == [key(ax)[side] for side in ("source", "destination", "destination")]
    assert len(ax.patches) == 1 and dots(ax)[0, 0] < dots(ax)[1, 0] == dots(ax)[2, 0]
    ax = plot.graph(data, "kind")
    assert faces(ax)[0] == key(ax)["no value"]


def test_arrows_are_straight_only_between_two_columns():
    assert plot.graph(gk.Graph([[0], [1]], (1, 2))).patches[0].get_connectionstyle().rad == 0
    assert plot.graph(gk.Graph([[0], [1]], 2)).patches[0].get_connectionstyle().rad > 0


def test_float_labels_are_short():
    ax = plot.graph(PATH, labels=torch.tensor([0.1, 2.0, 1 / 3]))
    assert [text.get_text() for text in ax.texts] == ["0.1", "2", "0.333333"]


def test_the_outermost_nodes_are_whole_in_a_small_figure():
    ax = pyplot.subplots(figsize=(2.5, 2.5))[1]
    plot.graph(PATH, pos=CORNER, ax=ax).figure.canvas.draw()
    centres = ax.transData.transform(dots(ax))
    radius = ax.collections[-1].get_sizes()[0] ** 0.5 / 2 * ax.figure.dpi / 72
    assert (centres - radius >= ax.bbox.min).all() and (centres + radius <= ax.bbox.max).all()


@pytest.mark.parametrize(
    "graph", [lone(0), lone(1), lone(5), gk.Graph([[0], [0]], 1), gk.Graph([[0], [1]], 2)]
)
def test_tiny_graphs(graph):
    points = dots(plot.graph(graph, torch.zeros(graph.num_nodes, dtype=torch.int64)))
    assert len(numpy.unique(points, axis=0)) == graph.num_nodes and numpy.isfinite(points).all()
    assert sum(bar.get_height() for bar in plot.degrees(graph).patches) == graph.num_nodes


def test_a_large_graph_needs_positions_and_drops_labels_and_arrows():
    graph = gk.Graph(torch.randint(6000, (2, 500)), 6000)
    with pytest.raises(InputError, match=r"6000 nodes.*pass pos"):
        plot.graph(graph)
    ax = plot.graph(graph, pos=torch.rand(6000, 2))
    assert len(dots(ax)) == 6000 and not ax.texts and not ax.patches


def epochs(metric):
    columns = zip([3, 2, 1], [2.0, 2.5, 1.5], [0.1, 0.9, 0.5], strict=True)
    return [{"epoch": i, "train_loss": a, "val_loss": b, metric: c} for i, (a, b, c) in enumerate(columns, 1)]


@pytest.mark.parametrize(("metric", "best"), [("val_accuracy", 2), ("val_rmse", 1), ("val_own", 3)])
def test_learning_curves_mark_the_best_epoch(metric, best):
    ax = plot.history(epochs(metric))
    train, val, mark = ax.lines
    assert train.get_xydata().tolist() == [[1, 3], [2, 2], [3, 1]] and val.get_ydata().tolist() == [
        2,
        2.5,
        1.5,
    ]
    assert ax.figure.axes[1].lines[0].get_ydata().tolist() == [0.1, 0.9, 0.5] and mark.get_xdata()[0] == best


def test_the_loss_breaks_a_tie_of_scores():
    rows = [{**row, "val_accuracy": 1.0} for row in epochs("val_accuracy")]
    assert plot.history(rows).lines[-1].get_xdata()[0] == 3


def test_a_fitted_knows_its_own_best_epoch_and_without_validation_there_is_none():
    fitted = Fitted(torch.nn.Identity(), "classification", "accuracy", 3, epochs("val_accuracy"))
    assert plot.history(fitted).lines[-1].get_xdata()[0] == 3
    assert len(plot.history([{"train_loss": torch.ones((), requires_grad=True)}]).lines) == 1


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_embeddings_keep_clusters_apart(method):
    y = torch.arange(24) % 2
    z = (torch.randn(24, 5) + 20 * y[:, None]).requires_grad_()
    ax = plot.embeddings(z, y, classes=["a", "b"], method=method)
    points = torch.tensor(dots(ax))
    assert y[torch.cdist(points, points).fill_diagonal_(1e9).argmin(1)].equal(y)
    assert faces(ax) == [key(ax)["a"], key(ax)["b"]] * 12
    assert dots(plot.embeddings(CORNER, method=method)).tolist() == CORNER


def test_a_schema_names_each_type_once_with_its_count():
    ax = plot.schema(shop(users=1200).with_reverses())
    boxes, arrows = ["user\n1,200", "item\n5", "shop\n3"], ["buys\n2,410", "sells\n16", "follows (4,800)"]
    assert sorted(text.get_text() for text in ax.texts) == sorted(boxes + arrows) and len(ax.patches) == 3
    with pytest.raises(InputError, match="expected a HeteroData"):
        plot.schema(gk.Graph([[0], [0]], 1))


@pytest.mark.parametrize("count", [1, 2, 12])
def test_no_labels_of_a_schema_overlap(count):
    kinds = [f"table_{i}" for i in range(count)]
    keys = [(kind, name, kinds[i // 3]) for i, kind in enumerate(kinds) for name in ("parent", "owner")]
    none = torch.zeros(2, 0, dtype=torch.int64)
    ax = plot.schema(gk.HeteroData(dict.fromkeys(keys, none), num_nodes=dict.fromkeys(kinds, 5)))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 3 * count - 1 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_degrees_count_every_node():
    star = gk.Graph([list(range(1, 100)), [0] * 99], 100)
    ax = plot.degrees(star)
    assert dots(ax).tolist() == [[0, 99], [99, 1]] and ax.get_xlim()[0] < 0 and ax.get_yscale() == "log"
    assert [bar.get_height() for bar in plot.degrees(star, direction="out").patches] == [1, 99]


CALLS = [
    (plot.graph, PATH),
    (plot.degrees, PATH),
    (plot.embeddings, CORNER),
    (plot.history, epochs("val_auc")),
]


def test_each_plot_draws_on_the_axes_given():
    for ax, (draw, subject) in zip(pyplot.subplots(2, 2)[1].flat, CALLS, strict=True):
        assert draw(subject, ax=ax) is ax and ax.has_data()
    assert len(pyplot.get_fignums()) == 1


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for draw, subject in CALLS:
        with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
            draw(subject)
    monkeypatch.undo()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.graph(PATH, "age"), "color is 'age'"),
        (lambda: plot.graph(PATH, torch.ones(3, 4)), "argmax"),
        (lambda: plot.graph(PATH, [0, 1, 2], classes=["a"]), "classes has 1"),
        (lambda: plot.graph(lone(26), list("abcdefghijklmnopqrstuvwxyz")), "26 different labels"),
        (lambda: plot.graph(PATH, labels=["a"]), "each of 3 nodes"),
        (lambda: plot.graph(PATH, pos=torch.ones(3, 3)), r"expected \[3, 2\]"),
        (lambda: plot.graph(PATH, weight=[1, 2, 3, NAN]), "NaN"),
        (lambda: plot.graph(PATH, attention=torch.ones(4)), r"expected \(edge_index, alpha\)"),
        (lambda: plot.graph(PATH, attention=(PATH.edge_index, torch.ones(7, 2))), "there are 4 edges"),
        (lambda: plot.graph(lone(10**9)), "draw a subgraph"),
        (lambda: plot.degrees(PATH, ax=[]), "one matplotlib Axes"),
        (lambda: plot.history([]), "no 'train_loss'"),
        (lambda: plot.history([0.5]), "dictionary for each epoch"),
        (lambda: plot.embeddings(torch.ones(5)), r"expected \[N, F\]"),
        (lambda: plot.embeddings(torch.ones(5, 3), method="tsne"), "rows of z are equal"),
        (lambda: plot.embeddings(torch.rand(20_001, 3), method="tsne"), "method='pca'"),
    ],
)
def test_errors_leave_no_empty_figure(call, message):
    with pytest.raises(InputError, match=message):
        call()
    assert not pyplot.get_fignums()


def test_importance_draws_a_nodes_field_and_rings_it():
    data = gk.Data(gk.Graph([[1, 2, 4], [3, 3, 0]], 5), node_ids=list("abcde"))
    found = gk.training.Importance(torch.tensor([0.9, 0.1, 0]), torch.ones(5, 2), data, 3, 1, "spam", "mask")
    pos = torch.arange(10.0).view(5, 2)
    for top, shown in ((None, "bcd"), (1, "bd"), (0, "d")):
        ax = plot.importance(found, top=top, pos=pos)
        assert "".join(text.get_text() for text in ax.texts) == shown
        assert dots(ax).tolist() == [[6, 7]] and ax.get_title() == "Node d: spam"
    found.node = None
    assert len(dots(plot.importance(found, [0, 1, 0, 1, 0]))) == 5
    with pytest.raises(InputError, match="expected the result of"):
        plot.importance(data)
