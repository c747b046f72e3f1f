"""Whole jobs on a GPU, with default settings, against the same jobs on the CPU."""

import copy

import pytest
import torch

import gnnkit as gk
from gnnkit import layers, loaders, models, transforms
from gnnkit.training import evaluate, fit, infer, predict
from tests.layers.cases import MAIN, Case
from tests.training.support import NODES, network, small_graphs

GPU = "cuda"
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:the edges have weights"),
    pytest.mark.filterwarnings("error:.*gnnkit uses plain torch"),
]
LAYERS = [*MAIN, Case("GCNConv", (4, 4), {}, ("weight",)), Case("GATConv", (4, 2, 2))]
LAYERS += [Case("SAGEConv", (4, 4, how)) for how in ("mean", "max")]


def assert_same(found, expected, **tolerance):
    torch.testing.assert_close(found, expected, check_device=False, **tolerance)


def hub_graph(nodes=2000, count=60_000):
    edge_index = torch.randint(nodes - 5, (2, count))
    edge_index[1, ::3], edge_index[0, 1::50] = 7, 9
    return edge_index


def layer_step(case, conv, x, graph, extra):
    x = x.detach().requires_grad_()
    out = case.call(conv, x, graph, *extra)
    return out, torch.autograd.grad(out.tanh().sum(), [x, *conv.parameters()], materialize_grads=True)


@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_layers_on_a_plain_edge_index_with_hubs(case):
    conv, edge_index, x = case.build().double(), hub_graph(), torch.randn(2000, 4).double()
    extra = case.edge_data(edge_index.shape[1], torch.float64)
    moved = copy.deepcopy(conv).to(GPU), x.to(GPU), edge_index.to(GPU), [t.to(GPU) for t in extra]
    assert_same(layer_step(case, *moved), layer_step(case, conv, x, edge_index, extra), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_attention_stays_fused_under_autocast(name, dtype):
    conv, x = getattr(layers, name)(16, 8, heads=4).to(GPU), torch.randn(2000, 16, device=GPU)
    graph = gk.Graph(hub_graph(), 2000).to(GPU)
    with gk.explain() as plan:
        with torch.autocast(GPU, dtype):
            out = conv(x, graph)
        out.float().square().mean().backward()
    assert plan.steps and all(step.fused for step in plan.steps), plan
    assert_same(out.float(), conv(x, graph), rtol=0.05, atol=0.05)


def regression():
    data = network()
    return gk.Data(data.graph, {**data.nodes, "y": data.nodes["x"].sum(1)})


JOBS = {
    "nodes": (lambda: models.GCN(5, 4, 2, 3), network, {}),
    "attention": (lambda: models.GAT(5, 4, 2, 3, heads=2, edge_dim=2), network, {}),
    "sampled": (lambda: models.GCN(5, 4, 2, 3), network, {"fanout": [-1, -1]}),
    "regression": (lambda: models.GraphSAGE(5, 4, 2, 1), regression, {"standardize_targets": True}),
    "graphs": (lambda: models.GraphPredictor(models.GIN(5, 4, 2), 2), small_graphs, {}),
}


@pytest.mark.parametrize("job", JOBS)
def test_training_gives_the_model_of_the_cpu(job, tmp_path):
    make, data, options = JOBS[job]
    model, data = make().double(), data()
    there = fit(copy.deepcopy(model), data, epochs=3, seed=0, device=GPU, **options)
    here = fit(model, data, epochs=3, seed=0, **options)
    assert next(there.model.parameters()).device.type == GPU
    assert_same(predict(there, data), predict(here, data), rtol=1e-5, atol=1e-5)
    assert evaluate(there, data) == pytest.approx(evaluate(here, data), abs=1e-5)
    gk.save(there, tmp_path / "model.safetensors")
    assert_same(predict(gk.load(tmp_path / "model.safetensors"), data), predict(there, data))


@pytest.mark.parametrize("options", [{}, {"fanout": [3, 3]}])
def test_links_are_learned(options):
    split = transforms.split_links(gk.datasets.load("karate"))
    fitted = fit(models.GCN(-1, 8, 2, 8), split, epochs=20, seed=0, device=GPU, **options)
    assert fitted.history[-1]["train_loss"] < fitted.history[0]["train_loss"]
    assert_same(predict(fitted, split), predict(fitted.model.cpu(), split), rtol=1e-4, atol=1e-4)


def test_a_checkpoint_resumes_to_the_unbroken_run(tmp_path):
    model, data = models.GCN(5, 4, 2, 3, dropout=0.5).double(), network()
    options = {"seed": 0, "device": GPU}
    whole = fit(copy.deepcopy(model), data, epochs=6, **options)
    fit(copy.deepcopy(model), data, epochs=3, checkpoint=tmp_path / "run", **options)
    resumed = fit(model, data, epochs=6, checkpoint=tmp_path / "run", resume=True, **options)
    assert_same(resumed.model.state_dict(), whole.model.state_dict())


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_seed_leaves_the_generators_as_they_were(device):
    model, before = models.GCN(5, 4, 2, 3, dropout=0.5).double(), torch.cuda.get_rng_state_all()
    fit(model, network(), epochs=2, seed=5, device=device)
    assert all(map(torch.equal, torch.cuda.get_rng_state_all(), before))


def test_infer_moves_the_model():
    model, data = models.GraphSAGE(5, 4, 2, 3).double(), network()
    expected = infer(model, data)
    assert_same(infer(model, data, batch_size=16, device=GPU), expected)


def test_records_move_without_blocking():
    data = network()
    sample = next(iter(loaders.NeighborLoader(data, None, [2, 2], NODES)))
    for record in (data, data.graph, small_graphs(), sample):
        moved = record.to(GPU, non_blocking=True)
        graph = moved.blocks[0] if record is sample else getattr(moved, "graph", moved)
        assert graph.device.type == GPU


def test_loaders_take_data_that_is_on_the_gpu():
    data, graphs = network(), small_graphs()
    here, there = (
        next(iter(loaders.NeighborLoader(given, None, [2, 2], 8, seed=0))) for given in (data, data.to(GPU))
    )
    assert_same(there.blocks[0].edge_index, here.blocks[0].edge_index)
    here, there = (next(iter(loaders.DataLoader(given, 8))) for given in (graphs, graphs.to(GPU)))
    assert_same((there.graph.edge_index, there.batch), (here.graph.edge_index, here.batch))


@pytest.mark.parametrize(
    "make",
    [
        lambda x, cell: transforms.radius_graph(x, 0.2).edge_index,
        lambda x, cell: transforms.knn_graph(x, 5).edge_index,
        lambda x, cell: transforms.periodic_radius_graph(x, 0.2, cell)[0].edge_index,
        lambda x, cell: transforms.fps(x, random_start=False),
    ],
    ids=["radius", "knn", "periodic", "fps"],
)
def test_graphs_from_positions(make):
    x, cell = torch.rand(300, 3).double(), torch.eye(3).double()
    found = make(x.to(GPU), cell.to(GPU))
    assert found.device.type == GPU
    assert_same(found, make(x, cell))


@pytest.mark.parametrize("options", [{}, {"fullgraph": True}, {"mode": "reduce-overhead"}], ids=str)
def test_a_compiled_model(options):
    torch.compiler.reset()
    model, x = models.GAT(8, 8, 2, 4, heads=2).to(GPU), torch.randn(2000, 8, device=GPU)
    graph, compiled = gk.Graph(hub_graph(), 2000).to(GPU), torch.compile(model, **options)

    def step(network):
        out = network(x, graph)
        return out.detach().clone(), torch.autograd.grad(out.square().mean(), list(model.parameters()))

    expected = step(model)
    for _ in range(3):
        assert_same(step(compiled), expected, rtol=1e-3, atol=1e-4)


def test_the_command_line_trains_there(command):
    status, out, _ = command(f"train karate --epochs 5 --device {GPU}")
    assert status == 0 and "accuracy" in out
