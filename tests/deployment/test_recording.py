"""What `deploy` records and refuses. Nothing here is compiled."""

import zipfile

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers, ops
from gnnkit.deployment import _deploy, _entry, _inductor
from gnnkit.deployment._example import Example
from gnnkit.deployment._export import export, undisturbed
from gnnkit.deployment._sizes import conditions

from .models import SIZES, Calling, Molecules, edited, graph, molecules


def recorded(model, inputs, axes=None):
    with undisturbed(model):
        return export(model, Example(model, inputs, axes))


def runner(program):
    return program.module(check_guards=False)


def signatures(program):
    count = len(program.graph_signature.user_inputs)
    return _entry.signatures(program, list("abcd"[:count]))


def typed(nodes, edges):
    return *graph(nodes, edges), torch.randint(3, (edges,))


CASES = {
    "molecules": (Molecules, molecules),
    "minimum": (lambda: layers.SAGEConv(4, 4, "min"), graph),
    "relations": (lambda: layers.RGCNConv(4, 4, 3), typed),
    "recurrent": (lambda: layers.GatedGraphConv(4, 1), graph),
    "winners": (
        lambda: Calling(lambda _, x, e: ops.scatter_max(x[e[0]], e[1], 0, dim_size=x.shape[0])),
        graph,
    ),
    "pointers": (
        lambda: Calling(lambda _, x, ptr: ops.segment_csr(x, ptr, reduce="mean")),
        lambda nodes, edges: (torch.randn(edges, 4), torch.linspace(0, edges, nodes + 1).long()),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_program_takes_any_size_though_the_examples_sizes_are_all_equal(name):
    build, inputs = CASES[name]
    model = build().eval()
    program = recorded(model, inputs(4, 4))
    assert "gnnkit" not in {getattr(node.target, "namespace", "") for node in program.graph.nodes}
    assert conditions(program) == []
    run = runner(program)
    for sizes in SIZES:
        other = inputs(*sizes)
        torch.testing.assert_close(run(*other), model(*other))


def test_a_maximum_keeps_nan_and_infinity_and_gives_0_for_an_empty_group():
    model = Calling(lambda _, x, batch: layers.global_max_pool(x, batch, 4))
    inputs = torch.tensor([[1.0], [torch.nan], [-torch.inf], [-2.0]]), torch.tensor([0, 0, 1, 3])
    torch.testing.assert_close(runner(recorded(model, inputs))(*inputs), model(*inputs), equal_nan=True)


LOOKUPS = {
    "embedding": lambda x, ids: nn.functional.embedding(ids, x),
    "embedding_bag": lambda x, ids: nn.functional.embedding_bag(ids[None], x),
    "index_select": lambda x, ids: torch.index_select(x, dim=-2, index=ids),
    "gather": lambda x, ids: x.gather(0, ids[:, None]),
    "index_add_": lambda x, ids: x.clone().index_add_(0, ids, x),
    "one_hot": lambda x, ids: nn.functional.one_hot(ids, 3),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_torchs_own_lookups_keep_their_checks(name):
    inputs = torch.randn(3, 4), torch.tensor([2, 0, 1])
    run = runner(recorded(Calling(lambda _, x, ids: LOOKUPS[name](x, ids)), inputs))
    torch.testing.assert_close(run(*inputs), LOOKUPS[name](*inputs))
    for wrong in (-1, 3):
        with pytest.raises(RuntimeError, match=f"gnnkit: an index given to {name} is out of range"):
            run(*edited(inputs, 1, wrong))


def test_a_graph_takes_its_node_counts_from_the_inputs_that_the_model_holds_it_to():
    def call(_, weight, x_dst, links, x_src):
        out = gk.propagate(links, gk.fn.src_mul_edge, src=x_src, edge=weight, dst=x_dst)
        return out * links.in_degree()[:, None]

    def inputs(sources, targets, edges):
        pairs = torch.stack([torch.randint(sources, (edges,)), torch.randint(targets, (edges,))])
        links = gk.Graph(pairs, (sources, targets))
        return torch.rand(edges), torch.randn(targets, 4), links, torch.randn(sources, 4)

    run, (weight, x_dst, links, x_src) = runner(recorded(Calling(call), inputs(4, 4, 4))), inputs(7, 3, 9)
    torch.testing.assert_close(
        run(weight, x_dst, links.edge_index, x_src), call(None, weight, x_dst, links, x_src)
    )


def test_a_graph_whose_node_count_no_input_tells():
    links = gk.Graph(graph(5, 8)[1], 5)
    with pytest.raises(gk.InputError, match="no other input tells how many nodes"):
        recorded(Calling(lambda _, links: links.in_degree()), links)
    fixed = Calling(
        lambda table, links: gk.propagate(links, gk.fn.copy_src, src=table.weight), nn.Embedding(5, 2)
    )
    assert signatures(recorded(fixed, links)) == ["int64 [2, a.size(1)]"]


def test_a_graph_that_the_model_holds_is_left_intact():
    x, edge_index = graph(5, 8)
    links = gk.Graph(edge_index, 5)
    model = Calling(lambda conv, x: conv(x, links), layers.GCNConv(4, 4))
    run = runner(recorded(model, x, {"inputs[0]": []}))
    torch.testing.assert_close(run(2 * x), model(2 * x))


def test_keywords_nests_and_constants():
    class Nested(nn.Module):
        def forward(self, rows, scale, other=None, unused=None):
            return {"sum": rows["a"] + rows["b"] * scale, "none": None, "other": other.T}

    x = torch.randn(3, 4)
    given = {"other": x, "scale": 2.0, "rows": {"a": x, "b": x}, "unused": None}
    assert [entry.name for entry in Example(Nested(), given, None).inputs] == [
        "other",
        "rows['a']",
        "rows['b']",
    ]
    other, a, b = torch.randn(2, 4), torch.randn(5, 4), torch.randn(5, 4)
    found = runner(recorded(Nested(), given))(other, a, b)
    torch.testing.assert_close(found, (a + 2 * b, other.T))
    assert found[1].is_contiguous()


def test_axes_are_guessed_or_chosen():
    model = Calling(lambda lin, x, ids: (lin(x), lin(ids.float())), nn.Linear(3, 3))
    inputs = torch.randn(3, 3, 3), torch.zeros(2, 3, dtype=torch.int64)
    guessed = ["float32 [a.size(0), a.size(1), 3]", "int64 [b.size(0), 3]"]
    assert signatures(recorded(model, inputs)) == guessed
    chosen = {"inputs[0]": [-2], "inputs[1]": []}
    assert signatures(recorded(model, inputs, chosen)) == ["float32 [3, a.size(1), 3]", "int64 [2, 3]"]
    with pytest.raises(gk.InputError, match=r"fixes axis 2 of inputs\[0\] at 3"):
        recorded(model, inputs, {"inputs[0]": [0, 2]})


def test_a_branch_on_a_size_becomes_a_condition_and_a_warning():
    program = recorded(Calling(lambda _, x: x + 1 if x.shape[0] != 1 else x), torch.ones(3, 2))
    with pytest.warns(UserWarning, match=r"refuse inputs unless x.size\(0\) != 1 \(from .*test_recording.py"):
        _deploy._warn_of_limits(program, ["x"])


X, EDGES = torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
CONV = layers.GraphConv(4, 4)


@pytest.fixture
def _no_compiler_needed(monkeypatch):
    monkeypatch.setattr(_inductor, "check_compiler", lambda: None)


@pytest.mark.usefixtures("_no_compiler_needed")
@pytest.mark.parametrize(
    ("model", "inputs", "axes", "message"),
    [
        (torch.relu, X, None, "model is of type builtin_function_or_method"),
        (layers.GCNConv(-1, 4), (X, EDGES), None, "call the model once first"),
        (nn.Linear(4, 4, device="meta"), X, None, r"pass model.cpu\(\)"),
        (CONV, (X.to("meta"), EDGES), None, "x is on meta"),
        (CONV, (X.to_sparse(), EDGES), None, r"pass x.to_dense\(\)"),
        (CONV, X, None, "missing a required argument: 'edge_index'"),
        (CONV, (X, EDGES.numpy()), None, "edge_index is of type ndarray"),
        (CONV, (None, 3), None, "holds no tensor"),
        (CONV, (X, EDGES + 1), None, "out of range"),
        (CONV, (X, EDGES[:, :1]), None, r"edge_index has shape \[2, 1\].* at least 2"),
        (CONV, (X, EDGES), [0], "expected a dict"),
        (CONV, (X, EDGES), {"y": [0]}, "names 'y', but the inputs are x, edge_index"),
        (CONV, (X, EDGES), {"x": [2]}, "expected a list of its axes"),
        (Calling(lambda _, x: x / len(x)), X, None, r"fixes axis 0 .* not len\(x\)"),
        (Calling(lambda _, x: x if x.sum() > 0 else -x), X, None, "Calling cannot be exported"),
        (Calling(lambda _, x: gk.transforms.knn_graph(x, 1)), X, None, "Search beforehand"),
        (Calling(lambda _, x: x.shape[0]), X, None, "each result of the model must be a torch.Tensor"),
    ],
)
def test_mistakes_are_named_and_write_nothing(model, inputs, axes, message, tmp_path):
    with pytest.raises(gk.InputError, match=message):
        gk.deploy(model, inputs, tmp_path / "model.pt2", dynamic_axes=axes)
    assert not list(tmp_path.iterdir())


def test_an_operator_that_libtorch_lacks_is_refused():
    exported = torch.export.export(CONV, (X, EDGES)).module()
    model = Calling(lambda _, x, edges: exported(x, edges))
    with pytest.raises(gk.InputError, match="operator gnnkit::run, which libtorch does not have"):
        recorded(model, (X, EDGES), {"inputs[0]": [], "inputs[1]": []})


def test_a_file_of_another_kind_is_kept(tmp_path):
    (tmp_path / "notes.pt2").write_text("notes")
    with zipfile.ZipFile(tmp_path / "exported.pt2", "w") as archive:
        archive.writestr("exported/models/model.json", "{}")
    (tmp_path / "folder.pt2").mkdir()
    for path in list(tmp_path.iterdir()):
        with pytest.raises(gk.FileError, match="exists and is not an AOTInductor package"):
            gk.deploy(CONV, (X, EDGES), path)
    assert (tmp_path / "notes.pt2").read_text() == "notes"
    with pytest.raises(gk.InputError, match=r"ends in \.pt2"):
        gk.deploy(CONV, (X, EDGES), tmp_path / "model.pt")


def test_without_a_compiler(tmp_path, monkeypatch):
    from torch._inductor import config

    monkeypatch.setenv("CXX", missing := str(tmp_path / "no-compiler"))
    with config.patch({"cpp.cxx": (missing,)}), pytest.raises(RuntimeError, match=r"needs a C\+\+ compiler"):
        gk.deploy(CONV, (X, EDGES), tmp_path / "model.pt2")


@pytest.fixture
def interpreted(monkeypatch, _no_compiler_needed):
    """The recorded program stands in for its package."""
    programs = []

    def compile_package(program, names, path):
        programs.append(program)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data/aotinductor/model/number", str(len(programs)))

    monkeypatch.setattr(_inductor, "compile_package", compile_package)
    monkeypatch.setattr("torch._inductor.aoti_load_package", lambda path: runner(programs[-1]))


@pytest.mark.usefixtures("interpreted")
def test_the_model_the_example_and_the_random_state_are_left_as_they_were(tmp_path):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4), nn.Dropout().eval())
    x, state = -X, torch.get_rng_state()
    gk.deploy(Calling(lambda m, x: m(x) + torch.rand_like(x), model), x, tmp_path / "model.pt2")
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert model[1].num_batches_tracked == 0 and (x == -1).all() and torch.equal(state, torch.get_rng_state())
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt2"]


@pytest.mark.usefixtures("interpreted")
def test_a_package_is_replaced_only_by_one_that_agrees_with_its_model(tmp_path):
    gk.deploy(nn.Tanh(), X, path := tmp_path / "model.pt2")
    first = path.read_bytes()
    with pytest.raises(RuntimeError, match="differs from the model's"):
        gk.deploy(Calling(lambda _, x: x + int(torch.compiler.is_exporting())), X, path)
    assert path.read_bytes() == first
    gk.deploy(nn.Tanh(), X, path)
    assert path.read_bytes() != first


def test_a_fitted_model_is_recorded_with_its_preparation(tmp_path, monkeypatch):
    class Compared(Exception):
        pass

    def compare(program, *_):
        torch.testing.assert_close(
            runner(program)(data.x, data.edge_index), gk.training.predict(fitted, data)
        )
        raise Compared

    data = gk.transforms.split_nodes(gk.datasets.load("karate"))
    data.x = 3 * data.x
    fitted = gk.training.fit(gk.models.GCN(34, 4, 2, 2), data, epochs=2, normalize_features=True)
    monkeypatch.setattr(_inductor, "check_compiler", lambda: None)
    monkeypatch.setattr(_inductor, "compile_package", compare)
    with pytest.raises(Compared):
        gk.deploy(fitted, (data.x, data.edge_index), tmp_path / "model.pt2")
