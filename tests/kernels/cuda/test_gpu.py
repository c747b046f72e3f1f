"""What only a real GPU can show: races, synchronisation, capture, streams and device assertions."""

import pytest
import torch

import gnnkit as gk
from gnnkit import fn, ops
from tests.support import assert_matches, run_python, values
from tests.test_compile import Network

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.fixture(autouse=True)
def _on_a_gpu(request, backend):
    if backend != "triton" or not request.config.getoption("device").startswith("cuda"):
        pytest.skip("needs --backend triton --device cuda")


def star(nodes=5000, count=400_000):
    edge_index = torch.randint(nodes, (2, count))
    edge_index[1, ::2] = 7
    return gk.Graph(edge_index, nodes)


def training_step(graph):
    network, x = Network(), values(graph.num_nodes, 4).requires_grad_()
    weight = (torch.rand(graph.num_edges) + 0.5).requires_grad_()

    def step():
        out = network(x, graph, weight)
        return out.detach(), *torch.autograd.grad(out.square().sum(), (x, weight))

    return step


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [1, 7, 64])
def test_large_input_is_right_and_csr_routes_repeat_bit_for_bit(how, width, monkeypatch):
    graph, x = star(), values(5000, width).requires_grad_()
    index, src = graph.edge_index[1], values(graph.num_edges, width)

    def on_csr():
        out = gk.propagate(graph, fn.copy_src, src=x, reduce=how)
        return out, torch.autograd.grad(out, x, x.detach())[0], gk.edge_softmax(graph, src)

    first, scattered = on_csr(), ops.scatter(src, index, 0, reduce=how)
    assert all(all(map(torch.equal, on_csr(), first)) for _ in range(10))
    monkeypatch.setenv("GNNKIT_BACKEND", "reference")
    for found, expected in zip(
        (*first, scattered), (*on_csr(), ops.scatter(src, index, 0, reduce=how)), strict=True
    ):
        assert_matches(found, expected.detach().cpu())


def test_a_step_never_synchronises():
    step = training_step(star())
    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(result.isfinite().all() for result in results)


def test_a_step_on_a_side_stream_can_be_captured_and_replayed():
    step, side, recording = training_step(star()), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        expected = [step() for _ in range(3)][-1]
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(recording):
        results = step()
    for result in results:
        result.zero_()
    recording.replay()
    torch.testing.assert_close(results, expected, atol=1e-3, rtol=1e-3)


def test_a_first_call_inside_a_capture_takes_plain_torch(card):
    graph, x, recording = star(), values(5000, 5), torch.cuda.CUDAGraph()
    with pytest.warns(RuntimeWarning, match="before capturing"), torch.cuda.graph(recording):
        out = gk.propagate(graph, fn.copy_src, src=x)
    recording.replay()
    with gk.explain() as plan:
        torch.testing.assert_close(out, gk.propagate(graph, fn.copy_src, src=x), atol=1e-2, rtol=1e-3)
    assert [step.backend for step in plan.steps] == ["triton"]


def test_a_first_call_on_a_side_stream_is_checked_and_rings_no_alarm(card):
    graph, x, side = star(), values(5000, 5), torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(side):
            gk.propagate(graph, fn.copy_src, src=x)
            assert (torch.cuda.current_stream(), torch.cuda.get_sync_debug_mode()) == (side, 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert set(card.verdicts._problems.values()) == {""}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_device_that_is_not_current():
    graph, x = star(), values(5000, 64)
    out = gk.propagate(graph.to("cuda:1"), fn.copy_src, src=x.to("cuda:1"))
    assert torch.equal(out.cpu(), gk.propagate(graph, fn.copy_src, src=x).cpu())


def test_a_bad_index_under_compile_fires_a_device_assertion():
    # A device assertion ends the CUDA context, so it gets a process of its own.
    result = run_python(
        "-c",
        """
import torch
from gnnkit import ops
function = torch.compile(lambda x, i: ops.scatter_mean(x, i, dim_size=2), backend="aot_eager")
print(function(torch.ones(2).cuda(), torch.tensor([0, 1]).cuda()).tolist(), flush=True)
print(function(torch.ones(2).cuda(), torch.tensor([0, 9]).cuda()).tolist())
""",
    )
    assert (result.returncode != 0, result.stdout.splitlines()[0]) == (True, "[1.0, 1.0]")
    assert "assert" in result.stderr.lower()
