import torch
from torch.fx.experimental.proxy_tensor import make_fx

from gnnkit.deployment._tuning import Tuning

aten = torch.ops.aten


def tuned(function, *inputs):
    module = make_fx(function, tracing_mode="symbolic")(*inputs)
    Tuning()(module.graph)
    module.recompile()
    return module, [node.target for node in module.graph.nodes]


def test_structure_is_shared_but_not_random_numbers_or_results():
    def function(ids):
        same = [torch.cat([ids, torch.arange(ids.shape[0] + 1)]) for _ in range(2)]
        drawn = [torch.randint_like(ids, 9) for _ in range(2)]
        return same[0] * same[1], drawn[0] - drawn[1], ids + 1, ids + 1

    module, calls = tuned(function, torch.arange(3))
    assert (calls.count(aten.cat.default), calls.count(aten.randint_like.default)) == (1, 2)
    product, _, first, second = module(torch.arange(5))
    assert torch.equal(product, function(torch.arange(5))[0]) and first is not second


def test_a_weight_for_each_row_is_stored():
    def function(weight):
        return weight.exp()[:, None] * torch.ones(8), weight.sin()[:, None].expand(-1, 8), weight * weight

    module, calls = tuned(function, weight := torch.randn(3))
    assert calls.count(torch.ops._inductor_test.realize.default) == 2
    torch.testing.assert_close(module(weight), function(weight))
