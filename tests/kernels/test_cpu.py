"""What only large inputs or other processors reach: threads, long sums and wide registers."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gnnkit as gk
from gnnkit import fn, layers, ops
from gnnkit.kernels.cpu import generated, launch, tiling
from gnnkit.runtime import planned, reductions
from tests.support import assert_matches, by_group, edges, values

pytestmark = pytest.mark.usefixtures("numba_only")


@pytest.fixture(autouse=True)
def set_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield torch.set_num_threads
    torch.set_num_threads(before)


def star(nodes=500, count=200_000):
    edge_index = torch.randint(nodes, (2, count))
    edge_index[1, ::2] = 7
    return edge_index, nodes


def test_results_do_not_depend_on_the_thread_count(set_threads):
    edge_index, nodes = star()
    x, weight, wide = values(nodes, 4, 4), values(200_000, 4), values(200_000, 16)

    def everything():
        graph, index, results = gk.Graph(edge_index, nodes), edge_index[1], []
        for how in ("sum", "mean", "max"):
            results += [ops.scatter(src, index, 0, reduce=how) for src in (wide, weight, weight[:, 0])]
        results.append(ops.scatter_softmax(weight, index, 0))
        a, w = x.clone().requires_grad_(), weight.clone().requires_grad_()
        outs = (
            gk.propagate(graph, fn.src_mul_edge, src=a, edge=w),
            gk.attend(graph, lambda s, d, e: (s * d * w[0]).sum(-1) + e, a, src=a, dst=a, edge=w),
            gk.propagate(graph, lambda s, d, e: s * d, src=a, dst=a, reduce="max"),
        )
        return [*results, *outs, *torch.autograd.grad(outs, (a, w), (x, x, x))]

    set_threads(1)
    expected = everything()
    for how, out in zip(("sum", "mean", "max"), expected[1:9:3], strict=True):
        assert_matches(out, by_group(weight, edge_index[1], nodes, how))
    for threads in (2, 3, 7):
        set_threads(threads)
        assert all(map(torch.equal, everything(), expected))


@pytest.mark.parametrize("last", [0, 1], ids=["unsorted", "sorted"])
def test_a_long_float32_sum_stays_accurate(last):
    index = torch.ones(20_000_000, dtype=torch.int32)
    index[-1] = last
    assert ops.scatter_sum(torch.full(index.shape, 0.1), index)[1].item() == pytest.approx(2e6, rel=2e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(1, 30_000, 3), (1, 2000, 100), (3, 5000, 16)], ids=str)
def test_a_large_sum_by_an_index_for_each_column(set_threads, shape, dtype):
    src, index, size = values(*shape, dtype=dtype), torch.randint(shape[1], shape), shape[1] + 5
    expected = torch.zeros(shape[0], size, shape[2], dtype=torch.float64).scatter_add(1, index, src.double())
    found = []
    for threads in (1, 2, 5):
        set_threads(threads)
        found.append(ops.scatter_sum(src, index, 1, dim_size=size))
    assert_matches(found[0], expected, dtype)
    assert all(torch.equal(out, found[0]) for out in found)


def test_the_gradient_of_neighbour_max_on_a_large_graph_with_isolated_nodes():
    edge_index, x = torch.randint(3000, (2, 6000)), torch.randperm(3000 * 40).view(3000, 40) + 1.0
    x.requires_grad_()
    expected = torch.zeros_like(x).scatter_reduce(
        0, edge_index[1, :, None].expand(-1, 40), x[edge_index[0]], "amax", include_self=False
    )
    out, seed = gk.propagate(edge_index, fn.copy_src, src=x, reduce="max"), values(3000, 40)
    assert_matches(*(torch.autograd.grad(result, x, seed)[0] for result in (out, expected)))


@pytest.mark.parametrize("message", [fn.copy_src, fn.src_mul_edge])
def test_the_gradient_of_max_stays_accurate_at_a_hub(message):
    targets = torch.arange(1_000_000)
    graph, x = (
        gk.Graph(torch.stack([0 * targets, targets]), (1, len(targets))),
        torch.ones(1, requires_grad=True),
    )
    (0.1 * gk.propagate(graph, message, src=x, edge=torch.ones(len(targets)), reduce="max")).sum().backward()
    assert x.grad.item() == pytest.approx(1e5, rel=2e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_tables_and_outputs_too_large_for_the_cache(dtype):
    edge_index, nodes = star(20_000, 250_000)
    x, weight = values(nodes, 256, dtype=dtype), values(250_000, dtype=dtype)
    matrix = torch.sparse_coo_tensor(
        edge_index.flip(0), weight.double(), (nodes, nodes), check_invariants=True
    )
    assert_matches(gk.propagate(edge_index, fn.src_mul_edge, src=x, edge=weight), matrix @ x.double())


def test_fused_attention_on_a_large_graph():
    (edge_index, nodes), conv = star(9000, 50_000), layers.GATConv(4, 32, heads=4)
    x = values(nodes, 4).requires_grad_()
    fused, unfused = conv(x, edge_index), conv(x, edge_index, return_attention_weights=True)[0]
    for pair in ([fused, unfused], [torch.autograd.grad(out.sin().sum(), x)[0] for out in (fused, unfused)]):
        torch.testing.assert_close(*pair, atol=1e-4, rtol=1e-4)


def test_more_than_two_billion_elements():
    rows, width = 2**15 + 2, 2**16
    src = torch.zeros(rows, width, dtype=torch.uint8)
    src[-1, -1] = 3
    index = torch.zeros(rows, dtype=torch.int64)
    assert ops.segment_sum_csr(src, torch.tensor([0, rows]))[0, -2:].tolist() == [0, 3]
    assert ops.scatter_sum(src, index.index_fill(0, torch.tensor(0), 1), 0)[0, -1] == 3
    assert ops.scatter_max(src, index, 0)[1][0, -1] == rows - 1
    del src
    assert ops.gather_coo(torch.full((1, width), 5, dtype=torch.uint8), index)[-1, -1] == 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_exp_is_accurate_over_its_whole_range(dtype):
    info = torch.finfo(dtype)
    gaps = torch.linspace(math.log(info.tiny) + 1, 0, 100_001, dtype=dtype)
    out = ops.segment_softmax_csr(torch.stack([gaps, 0 * gaps]), torch.tensor([0, 2]))[0]
    torch.testing.assert_close(out.double(), gaps.double().sigmoid(), rtol=4 * info.eps, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_round_as_torch_does(dtype):
    every_value = torch.arange(-(2**15), 2**15).short().view(dtype)
    pairs = torch.stack([every_value, every_value[torch.randperm(2**16)]])
    out = ops.segment_sum_csr(pairs, torch.tensor([0, 2]))[0]
    torch.testing.assert_close(out, pairs.float().sum(0).to(dtype), rtol=0, atol=0, equal_nan=True)


def forget_tilings():
    for cached in (tiling.cut_row, planned, reductions._launcher):
        cached.cache_clear()


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("shape", [[100], [300], [4, 32], [8, 4]], ids=str)
def test_tiles_for_either_size_of_register(monkeypatch, shape, size):
    monkeypatch.setattr(tiling, "register_bytes", lambda: size)
    monkeypatch.setattr(generated, "register_bytes", lambda: size)
    forget_tilings()
    try:
        (edge_index, (nodes, _)), x = edges("hubs"), values(6, *shape)
        scores = gk.edgewise(edge_index, fn.src_dot_dst, src=x, dst=x)
        assert_matches(scores, (x[edge_index[0]].double() * x[edge_index[1]]).sum(-1))
        out = gk.propagate(edge_index, fn.src_mul_edge, src=x, edge=scores)
        assert_matches(
            out, by_group(fn.src_mul_edge(x[edge_index[0]], None, scores), edge_index[1], nodes, "sum")
        )
        fused = gk.propagate(edge_index, lambda s, d, e: s * (s * d).sum(-1, True), src=x, dst=x)
        assert_matches(fused, out)
    finally:
        forget_tilings()


@pytest.mark.parametrize("is_zen", [False, True])
@pytest.mark.parametrize("width", [16, 64])
def test_prefetching_for_either_make_of_processor(monkeypatch, width, is_zen):
    monkeypatch.setattr(generated, "is_zen", lambda: is_zen)
    monkeypatch.setattr(generated, "register_bytes", lambda: 32)
    x, dst = values(8000, width), torch.arange(8000) // 5
    assert_matches(ops.segment_sum_csr(x, torch.arange(0, 8001, 5)), by_group(x, dst, 1600, "sum"))
    src = torch.arange(8000) * 7 % 8000
    out = gk.propagate(gk.Graph(torch.stack([src, dst]), 8000), fn.copy_src, src=x)
    assert_matches(out, by_group(x[src], dst, 8000, "sum"))


def test_without_torchs_thread_pool_kernels_run_on_one_thread_and_warn_once(monkeypatch):
    monkeypatch.setattr(launch, "_LIBRARIES", ("missing.so",))
    launch._parallel_for.cache_clear()
    try:
        (edge_index, nodes), src = star(), values(200_000, 16)
        with pytest.warns(RuntimeWarning, match="one thread") as caught:
            out = ops.scatter_sum(src, edge_index[1], 0)
        assert len(caught) == 1
        assert_matches(out, by_group(src, edge_index[1], nodes, "sum"))
    finally:
        launch._parallel_for.cache_clear()


def neighbour_sum(problem):
    return gk.propagate(problem[0], fn.copy_src, src=problem[1])


def test_python_threads_may_share_an_edge_index():
    problem = star()[0], values(500, 16)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(neighbour_sum, [problem] * 12))
    assert all(torch.equal(result, neighbour_sum(problem)) for result in results)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_kernels_survive_a_data_loaders_fork():
    problem = star()[0], values(500, 16)
    expected = neighbour_sum(problem)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    (found,) = torch.utils.data.DataLoader([problem], batch_size=None, collate_fn=neighbour_sum, **options)
    assert torch.equal(found, expected)
