"""Pooling, GraphNorm, JumpingKnowledge and to_dense_batch, against slow and obvious oracles."""

import math

import pytest
import torch
from torch import nn, tensor

import gnnkit as gk
from gnnkit.layers import (
    AttentionalAggregation,
    GraphNorm,
    JumpingKnowledge,
    global_add_pool,
    global_max_pool,
    global_mean_pool,
    to_dense_batch,
)
from tests.support import assert_matches, by_group, check_derivatives, grouping, values

POOLS = {"sum": global_add_pool, "mean": global_mean_pool, "max": global_max_pool}
BATCHES = [("ragged", "sorted"), ("ragged", "shuffled"), ("empty", "sorted")]
every_batch = pytest.mark.parametrize(("kind", "order"), BATCHES)


def batch_of(kind, order="shuffled"):
    batch, size = grouping(kind)
    return (batch[torch.randperm(len(batch))] if order == "shuffled" else batch), size


def randomised(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module


def readers(dtype=torch.float32):
    """Everything that takes a batch vector, as a function of ``(x [N, 4], batch, size)``."""
    attention = AttentionalAggregation(nn.Linear(4, 1)).to(dtype)
    return {
        **POOLS,
        "attention": lambda x, batch, size: attention(x, batch, dim_size=size),
        "norm": randomised(GraphNorm(4)).to(dtype),
        "dense": lambda x, batch, size: to_dense_batch(x, batch, -1.0, 5, size)[0],
    }


every_reader = pytest.mark.parametrize("name", [*POOLS, "attention", "norm", "dense"])


@every_batch
@pytest.mark.parametrize("how", POOLS)
def test_pools_reduce_each_graph(how, kind, order, backend):
    batch, size = batch_of(kind, order)
    x = values(len(batch), 4)
    assert_matches(POOLS[how](x, batch, size), by_group(x, batch, size, how), torch.float32)


@pytest.mark.parametrize("name", [*POOLS, "attention"])
def test_a_graph_with_no_nodes_keeps_its_row(name):
    pool, x = readers()[name], -torch.ones(2, 4)
    assert pool(x, tensor([0, 0]), 2).ne(0).tolist() == [[True] * 4, [False] * 4]
    assert pool(x, tensor([1, 1]), None).ne(0).tolist() == [[False] * 4, [True] * 4]
    assert pool(x[:0], None, None).tolist() == [[0] * 4]
    assert pool(x[:0], tensor([], dtype=torch.int64), None).shape == (0, 4)


def test_pools_take_any_leading_axes_and_integers():
    x, batch = torch.arange(24.0).view(2, 3, 4), tensor([1, 0, 1])
    assert torch.equal(global_add_pool(x, batch), torch.stack([x[:, 1], x[:, 0] + x[:, 2]], 1))
    assert torch.equal(global_add_pool(x, None), x.sum(1))
    assert global_add_pool(tensor([1, 2, 4]), batch.int()).tolist() == [2, 5]


def test_a_sorted_batch_takes_the_csr_kernel():
    batch, size = batch_of("ragged", "sorted")
    with gk.explain() as plan:
        global_mean_pool(values(len(batch), 4), batch, size)
    assert [(step.route, step.backend) for step in plan.steps] == [("csr", "numba")]


@pytest.mark.parametrize(
    "greatest", [lambda x: global_max_pool(x, tensor([0, 0]))[0], lambda x: JumpingKnowledge("max")(list(x))]
)
def test_max_gives_a_tie_to_the_first_and_keeps_nan_and_infinity(greatest):
    x = tensor([[3, 1, -math.inf, -2], [3, math.nan, -math.inf, -1]], requires_grad=True)
    out = greatest(x)
    assert_matches(out, [3, math.nan, -math.inf, -1])
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[1, 0, 1, 0], [0, 1, 0, 1]]


@pytest.mark.parametrize("name", ["sum", "mean", "attention", "norm"])
def test_half_precision_accumulates_in_float32(name):
    x, batch = (values(3000, 4) + 3).bfloat16(), torch.arange(3000) // 1500
    if name == "attention":
        pool = AttentionalAggregation(lambda x: x[:, :1])
        out, expected = pool(x, batch), pool(x.double(), batch)
    elif name == "norm":
        out, expected = GraphNorm(4).bfloat16()(x, batch), GraphNorm(4).double()(x.double(), batch)
    else:
        out, expected = POOLS[name](x, batch), by_group(x, batch, 2, name)
    assert_matches(out, expected.detach(), torch.bfloat16)


@every_batch
@pytest.mark.parametrize("scores", [1, 4])
def test_attention_is_a_softmax_within_each_graph(scores, kind, order):
    batch, size = batch_of(kind, order)
    gate, inner, x = nn.Linear(4, scores), nn.Linear(4, 4), values(len(batch), 4)
    expected = by_group(by_group(gate(x), batch, size, "softmax") * inner(x), batch, size, "sum")
    pool = AttentionalAggregation(gate, inner)
    assert_matches(pool(x, batch, dim_size=size), expected)
    if order == "sorted":
        assert_matches(pool(x, ptr=gk.ops.index_to_ptr(batch, size)), expected)


def test_attention_gives_zero_to_a_fully_masked_graph():
    pool = AttentionalAggregation(lambda x: torch.where(x[:, :1] > 1, 0, -math.inf))
    assert pool(tensor([[1.0] * 4, [2.0] * 4, [1.0] * 4]), tensor([0, 1, 1])).tolist() == [[0] * 4, [2] * 4]


@every_batch
def test_graph_norm_follows_its_formula(kind, order, backend):
    batch, size = batch_of(kind, order)
    norm, x = randomised(GraphNorm(4, eps=0.1)), values(len(batch), 4)
    expected = torch.empty_like(x, dtype=torch.float64)
    for graph in batch.unique():
        own = x[batch == graph].double()
        centred = own - norm.mean_scale * own.mean(0)
        expected[batch == graph] = norm.weight * centred / (centred.square().mean(0) + 0.1).sqrt() + norm.bias
    assert_matches(norm(x, batch, size), expected.detach().cpu(), torch.float32)


def test_graph_norm_is_accurate_far_from_zero():
    x = tensor([[10000, 10000, 9999.7, 0], [10001, 10001, 9999.7, 0], [10002, 10001, 9999.7, 0]])
    x = x.repeat(30, 1)  # enough rows for the mean of the constant column to be rounded
    gaps = x.double() - x.double().mean(0)
    assert_matches(GraphNorm(4)(x), gaps / (gaps.square().mean(0) + 1e-5).sqrt())


@every_batch
@pytest.mark.parametrize("cap", [None, 0, 2, 50])
def test_dense_batch_lists_each_graph_in_order(cap, kind, order):
    batch, size = batch_of(kind, order)
    x = values(len(batch), 2, 2)
    dense, mask = to_dense_batch(x, batch, -math.inf, cap, size)
    slots = int(batch.bincount(minlength=1).max()) if cap is None else cap
    assert dense.shape == (size, slots, 2, 2) and mask.dtype == torch.bool
    for graph in range(size):
        kept = x[batch == graph][:slots]
        assert mask[graph].tolist() == [slot < len(kept) for slot in range(slots)]
        assert torch.equal(dense[graph, : len(kept)], kept)
    assert (dense[~mask] == -math.inf).all()


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool])
def test_dense_batch_keeps_the_dtype(dtype):
    dense, _ = to_dense_batch(tensor([1, 0, 1]).to(dtype), tensor([1, 0, 1]))
    assert dense.dtype == dtype and dense.tolist() == [[0, 0], [1, 1]]


def test_dense_batch_without_a_batch_is_one_graph():
    x = values(3, 4)
    dense, mask = to_dense_batch(x)
    assert torch.equal(dense, x[None]) and mask.tolist() == [[True] * 3]


def test_jumping_knowledge_joins_layers_of_any_width():
    assert JumpingKnowledge("cat")([tensor([[1.0]]), tensor([[2.0, 3]])]).tolist() == [[1, 2, 3]]


def test_jumping_knowledge_weighs_layers_with_torchs_lstm():
    jump, lstm = JumpingKnowledge("lstm", 4, 3), nn.LSTM(4, 6, bidirectional=True)
    lstm.load_state_dict(jump.lstm.state_dict())
    xs = values(3, 5, 4)
    torch.testing.assert_close(jump(list(xs)), (jump.att(lstm(xs)[0]).softmax(0) * xs).sum(0))


@every_reader
def test_first_and_second_derivatives(name):
    (batch, size), reader = batch_of("short"), readers(torch.float64)[name]
    check_derivatives(lambda x: reader(x, batch, size), values(len(batch), 4))


def test_all_compile_whole_once_for_any_batch():
    functions, jump = list(readers().values()), JumpingKnowledge("lstm", 4, 2)

    def run(x, batch, size):
        return torch.cat([function(jump([x, x.sin()]), batch, size).flatten() for function in functions])

    torch.compiler.reset()
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for order in ("sorted", "shuffled"):
            batch, size = batch_of("short", order)
            x = values(len(batch), 4).requires_grad_()
            outs = [candidate(x, batch, size) for candidate in (compiled, run)]
            torch.testing.assert_close(*[(out, *torch.autograd.grad(out.sin().sum(), x)) for out in outs])
        with pytest.raises(IndexError, match="out of range"):
            compiled(x, batch + 5, size)


@every_reader
@pytest.mark.parametrize(
    ("batch", "size", "message"),
    [
        (tensor([0, 3, 1]), 2, r"(batch|index)\[1\] is 3, but \w*size is 2"),
        (tensor([0, 0, -1]), None, r"(batch|index)\[2\] is -1; number the graphs from 0"),
        (tensor([0]), None, r"has shape \[1\] and x \[3, 4\]; expected \[3\]"),
        (tensor([[0], [0], [1]]), None, r"has shape \[3, 1\]"),
        (tensor([0.0, 0, 1]), None, r"Pass (batch|index).long\(\)"),
        ([0, 0, 1], None, "must be a torch.Tensor"),
        (tensor([0, 0, 1], device="meta"), None, "is on meta but x is on cpu"),
        (tensor([0, 0, 1]), -1, "size is -1"),
        (None, 2, "size is 2, but (batch|index) is None"),
    ],
)
def test_a_bad_batch_is_named(name, batch, size, message):
    with pytest.raises(ValueError, match=message):
        readers()[name](torch.ones(3, 4), batch, size)


SQUARE = torch.ones(4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: global_mean_pool(SQUARE.long(), None), r"torch.int64.*Pass x.float\(\)"),
        (lambda: global_add_pool(SQUARE.bool(), None), r"torch.bool.*Pass x.float\(\)"),
        (lambda: global_add_pool(SQUARE.to_sparse(), None), r"x.to_dense\(\)"),
        (lambda: global_add_pool(tensor(1.0), None), "x has no axes"),
        (lambda: AttentionalAggregation(4), "gate_nn is of type int"),
        (lambda: AttentionalAggregation(nn.Identity(), 4), "nn is of type int"),
        (lambda: AttentionalAggregation(lambda x: x[:, 0])(SQUARE), r"gate_nn gives shape \[4\]"),
        (lambda: AttentionalAggregation(nn.Linear(4, 2))(SQUARE), r"gate_nn gives shape \[4, 2\]"),
        (lambda: AttentionalAggregation(nn.Identity())(SQUARE.long()), "must be floating point"),
        (lambda: AttentionalAggregation(nn.Identity())(SQUARE, dim=2), "dim is 2"),
        (lambda: AttentionalAggregation(nn.Identity())(SQUARE, ptr=tensor([0, 3])), "in no group"),
        (lambda: AttentionalAggregation(nn.Identity())(SQUARE, None, tensor([0, 4]), 2), "dim_size is 2"),
        (lambda: GraphNorm(-1), "in_channels is -1"),
        (lambda: GraphNorm(4, eps=-1), "eps is -1"),
        (lambda: GraphNorm(1)(SQUARE), r"takes \[N, 1\]"),
        (lambda: GraphNorm(4)(SQUARE.double()), "x is torch.float64 but the layer is torch.float32"),
        (lambda: JumpingKnowledge("sum"), "expected one of cat, max, lstm"),
        (lambda: JumpingKnowledge("lstm"), "channels is None"),
        (lambda: JumpingKnowledge("lstm", -1, 2), "channels is -1"),
        (lambda: JumpingKnowledge("lstm", 3, 2)([SQUARE, SQUARE]), "takes 3 features"),
        (lambda: JumpingKnowledge("max")([]), "xs is empty"),
        (lambda: JumpingKnowledge("max")(SQUARE), "expected a list"),
        (lambda: JumpingKnowledge("max")([SQUARE, SQUARE[:, :1]]), r"xs\[1\] has shape \[4, 1\]"),
        (lambda: JumpingKnowledge("cat")([SQUARE, SQUARE[:1]]), "needs the same nodes"),
        (lambda: to_dense_batch(SQUARE, max_num_nodes=-1), "max_num_nodes is -1"),
        (lambda: to_dense_batch(SQUARE.to("meta")), "pass max_num_nodes"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "pool",
    [
        gk.layers.global_add_pool,
        gk.layers.global_max_pool,
        gk.layers.AttentionalAggregation(torch.nn.Linear(2, 1)),
        lambda x, batch: to_dense_batch(x, batch)[0],
        torch.compile(gk.layers.global_mean_pool, fullgraph=True, backend="eager"),
    ],
    ids=["add", "max", "attention", "dense", "compiled"],
)
def test_empty_graphs_at_the_end_of_a_batch_get_their_rows(pool):
    batch = gk.Batch([gk.Data(gk.Graph([[], []], n), {"x": torch.ones(n, 2)}) for n in (1, 0, 0)])
    assert pool(batch.x, batch.batch).flatten(1).tolist() == [[1, 1], [0, 0], [0, 0]]
