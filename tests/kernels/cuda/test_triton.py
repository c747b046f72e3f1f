"""What is particular to the Triton back end. It runs on a GPU or under the interpreter."""

import itertools

import pytest
import torch
from torch.overrides import TorchFunctionMode

import gnnkit as gk
from gnnkit import _checks, fn, layers, ops
from gnnkit.kernels import choice as kernels
from gnnkit.kernels.spec import REDUCTIONS
from tests.support import assert_matches, by_group, edges, grouping, values


@pytest.fixture
def cuda(backend, monkeypatch):
    if backend != "triton":
        pytest.skip("run by `make test-triton`")
    from gnnkit.kernels import cuda

    monkeypatch.setattr(cuda.launch, "WARP", 32)
    return cuda


@pytest.fixture
def launched(cuda, monkeypatch):
    names, run = [], cuda.launch.run
    monkeypatch.setattr(cuda.verdicts, "require", lambda *_: None)  # on a card, trials launch kernels too
    monkeypatch.setattr(
        cuda.launch, "run", lambda function, *rest: (names.append(function.fn.__name__), run(function, *rest))
    )
    return names


@pytest.mark.parametrize("how", ["mean", "max", "softmax"])
def test_a_hub_of_longer_blocks_is_merged(launched, how):
    sizes = torch.tensor([3, 128 * 256 + 129, 0, 128 * 256, 200])
    index = torch.arange(5).repeat_interleave(sizes)
    src = values(len(index)).clamp(max=2)  # ties in many blocks
    out = getattr(ops, f"scatter_{how}")(src, index)
    if how == "max":
        out, arg = out
        assert_matches(arg, by_group(src, index, 5, "argmax"))
    assert_matches(out, by_group(src, index, 5, how))
    assert launched.count("merge") == 1


@pytest.mark.parametrize("start", [0, 1, 63, 64])
def test_blocks_at_every_alignment(cuda, start):
    ptr = start + torch.tensor([0, 65, 64, 127, 0, 128, 129, 1, 65, 65]).cumsum(0)
    src = torch.arange(int(ptr[-1]) + 130).double()
    assert ops.segment_sum_csr(src, ptr).tolist() == [
        sum(range(a, b)) for a, b in itertools.pairwise(ptr.tolist())
    ]


@pytest.mark.parametrize("name", _checks.FAMILIES)
def test_every_family_at_the_real_program_size(cuda, monkeypatch, name):
    if name == "message MLP" and cuda.INTERPRETED:  # its many kernels are of the kinds that the others have
        monkeypatch.setattr(cuda.launch, "WARP", 512)
    found = _checks.check(name, torch.empty(0).device)
    assert (found["backend"], found["problem"]) == ("triton", None)


@pytest.mark.parametrize("width", [3, 1100])
def test_a_full_trial_reaches_the_merging_of_a_hub(card, monkeypatch, width):
    run = card.launch.run

    def wrongly(function, programs, args, constants):
        run(function, programs, args, constants)
        if function.fn.__name__ == "merge":
            args[4].mul_(1.001)

    src, ptr = torch.ones(70, width), torch.arange(0, 71, 10)
    assert ops.segment_sum_csr(src, ptr).unique().tolist() == [10]
    assert not kernels._abandoned
    card.forget_verdicts(src.device)
    monkeypatch.setattr(card.launch, "run", wrongly)
    with pytest.warns(RuntimeWarning, match="failed its check"):
        assert ops.segment_sum_csr(src, ptr).unique().tolist() == [10]


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize("message", [fn.copy_src, fn.src_mul_edge, lambda s, d, e: s * d])
def test_a_step_on_a_graph_uses_no_atomics(launched, message, how):
    graph = gk.Graph(*edges("ragged", "shuffled"))
    x, weight = values(10, 4).requires_grad_(), values(54).requires_grad_()
    gk.propagate(graph, message, src=x, dst=x, edge=weight, reduce=how).square().sum().backward()
    assert "program" in launched
    assert "_scatter" not in launched


def test_the_gradient_of_max_counts_a_repeated_edge_once(cuda):
    x = torch.tensor([[2.0], [1]], requires_grad=True)
    gk.propagate(
        torch.tensor([[0, 1, 0, 0, 0], [1, 1, 0, 1, 0]]), fn.copy_src, src=x, reduce="max"
    ).sum().backward()
    assert x.grad.tolist() == [[2], [0]]


@pytest.mark.parametrize("shape", [[54], [54, 3]])
def test_deterministic_mode_sorts_instead_of_adding_atomically(launched, shape):
    src, index = values(54, 3), torch.randint(5, shape)
    expected = ops.scatter_mean(src, index, 0)
    assert launched == ["_summarise", "_scatter"]
    torch.use_deterministic_algorithms(True)
    try:
        assert_matches(ops.scatter_mean(src, index, 0), expected.cpu())
    finally:
        torch.use_deterministic_algorithms(False)
    assert (launched.count("program"), launched.count("_scatter")) == (1, 1)


@pytest.mark.parametrize("name", ["sum", "nanmax"])
def test_kernels_never_follow_an_index_that_is_out_of_range(cuda, name):
    index = torch.tensor([1, -1, 2**40, 2, -(2**40)]).view(1, -1, 1)
    assert cuda.scatter(index, 2, torch.ones(1, 5, 1), REDUCTIONS[name], None, 5)[0].flatten().tolist() == [
        0,
        1,
    ]
    assert cuda.gather(index, torch.ones(1, 2, 1)).flatten().tolist() == [1, 0, 0, 0, 0]


def test_minus_zero_ties_with_zero_in_an_atomic_max(cuda):
    assert ops.scatter_max(torch.tensor([5, -0.0, 0.0]), torch.tensor([1, 0, 0]))[1].tolist() == [1, 0]


def test_input_that_starts_off_a_16_byte_boundary(cuda):
    index, size = grouping("ragged")
    src = values(len(index) * 4 + 1)[1:].view(-1, 4)
    assert_matches(ops.scatter_sum(src, index, 0, dim_size=size), by_group(src, index, size, "sum"))


def test_offsets_beyond_two_billion_elements(cuda):
    nodes = 2**25 + 1
    x = torch.empty(nodes, 64, dtype=torch.float16)  # mostly never touched
    x[-1] = 0.5
    graph = gk.Graph(torch.tensor([[nodes - 1], [0]]), (nodes, 1))
    assert gk.propagate(graph, fn.copy_src, src=x).unique().tolist() == [0.5]
    assert gk.edgewise(graph, fn.src_dot_dst, src=x, dst=x[-1:]).tolist() == [16]
    assert ops.gather_coo(x, torch.tensor([nodes - 1], dtype=torch.int32)).unique().tolist() == [0.5]


class NoReading(TorchFunctionMode):
    """Fails at any call that would make the host wait for a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        assert name not in (
            "item",
            "tolist",
            "__bool__",
            "__int__",
            "__index__",
            "nonzero",
            "unique",
            "bincount",
            "tensor",
        )
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "build",
    [
        lambda: layers.GCNConv(4, 4),
        lambda: layers.SAGEConv(4, 4, "max"),
        lambda: layers.GATConv(4, 2, 2, dropout=0.5),
    ],
    ids=["gcn", "sage", "gat"],
)
def test_even_the_first_call_on_a_graph_reads_no_value(cuda, build):
    edge_index, (nodes, _) = edges("ragged", "shuffled")
    conv, graph, x = build(), gk.Graph(edge_index, nodes), values(nodes, 4)
    with NoReading(), gk.explain() as plan:
        conv(x, graph)
    assert {step.backend for step in plan.steps} == {"triton"}
    with NoReading(), pytest.raises(AssertionError):
        ops.scatter_sum(x, edge_index[1, :nodes], 0)


def assert_falls_back():
    graph, x = gk.Graph(torch.tensor([[0], [1]]), 2), torch.ones(2)
    with gk.explain() as plan:
        results = [gk.propagate(graph, fn.copy_src, src=x).tolist() for _ in range(2)]
    assert results == [[0, 1]] * 2
    assert {step.backend for step in plan.steps} == {"reference"}


def broken(*args):
    raise RuntimeError("ptxas failed")


@pytest.mark.usefixtures("card")
def test_a_kernel_that_fails_to_build_warns_once_and_falls_back(cuda, monkeypatch):
    monkeypatch.setattr(cuda.launch, "run", broken)
    with pytest.warns(RuntimeWarning, match="failed.*ptxas failed") as caught:
        assert_falls_back()
    assert len(caught) == 1


@pytest.mark.usefixtures("card")
def test_without_triton_it_warns_once_and_falls_back(monkeypatch):
    monkeypatch.setattr(kernels, "_triton", lambda: ImportError("no triton"))
    with pytest.warns(RuntimeWarning, match="Triton cannot be loaded") as caught:
        assert_falls_back()
    assert len(caught) == 1


@pytest.mark.usefixtures("card")
def test_a_device_assertion_is_not_taken_for_a_failed_build(cuda, monkeypatch):
    def asserted(*args):
        raise RuntimeError("Triton Error [CUDA]: device-side assert triggered")

    monkeypatch.setattr(cuda.launch, "run", asserted)
    with pytest.raises(RuntimeError, match="device-side assert"):
        ops.gather_coo(torch.ones(1), torch.tensor([0]))
    assert not kernels._abandoned


def test_a_forced_back_end_never_falls_back(cuda, monkeypatch):
    monkeypatch.setattr(cuda.launch, "run", broken)
    with pytest.raises(RuntimeError, match="ptxas failed"):
        ops.gather_coo(torch.ones(1), torch.tensor([0]))
