"""Each function that fuses, at ordinary and special values, and random expressions of them."""

import math
import random

import pytest
import torch
from torch.nn import functional as F

import gnnkit as gk
from tests.messages.oracle import check
from tests.support import edges, values

UNARY = {
    **{
        name: getattr(torch, name) for name in ["abs", "neg", "sign", "floor", "square", "reciprocal", "sqrt"]
    },
    **{name: getattr(torch, name) for name in ["rsqrt", "exp", "expm1", "log", "log1p"]},
    **{name: getattr(torch, name) for name in ["erf", "tanh", "sigmoid", "relu"]},
    **{name: getattr(F, name) for name in ["relu6", "leaky_relu", "elu", "selu", "celu", "silu", "softplus"]},
    **{
        name: getattr(F, name) for name in ["gelu", "mish", "logsigmoid", "softsign", "hardtanh", "hardswish"]
    },
    "hardsigmoid": F.hardsigmoid,
    "gelu tanh": lambda x: F.gelu(x, approximate="tanh"),
    "softplus 2": lambda x: F.softplus(x, 2, 5),
    "clamp": lambda x: x.clamp(-1, 2),
    "clamp max": lambda x: x.clamp(max=1) + x.clamp_max(2) + x.clamp_min(0),
    "numbers": lambda x: torch.add(2 - x / 3, 1 / x, alpha=0.5),
    "finite": lambda x: torch.where(x.isnan() ^ x.isinf(), torch.full_like(x, 7), x),
    **{f"pow {p}": lambda x, p=p: x**p for p in (3, 0.5, -0.5, -2, 0, 5, -3, 1.7)},
    "power of 2": lambda x: 2**x,
}
BINARY = {
    **{name: getattr(torch, name) for name in ["add", "sub", "mul", "div", "pow", "maximum", "minimum"]},
    **{
        name: lambda a, b, name=name: torch.where(getattr(torch, name)(a, b), a, -b)
        for name in ["lt", "le", "gt", "ge", "eq", "ne", "logical_and", "logical_or", "logical_xor"]
    },
    "addcmul": lambda a, b: torch.addcmul(a, a, b, value=2),
    "clamp one side": lambda a, b: a.clamp(min=b) + 3 * a.clamp_max(b),
    "clamp both sides": lambda a, b: a.clamp(-b, b + 0.5),
}
SPECIAL = [0, 1, -1, 2, -2, 3, -3, 6, 0.5, -0.5, math.inf, -math.inf, math.nan]


def compare(function, *inputs):
    """Values must agree everywhere, and gradients wherever the input and torch's gradient are finite."""
    loops = gk.Graph(torch.arange(len(inputs[0])).expand(2, -1), len(inputs[0]))
    inputs, dtype = [t.requires_grad_() for t in inputs], inputs[0].dtype
    exact = [t.detach().double().requires_grad_() for t in inputs]
    with gk.explain() as plan:
        found = gk.edgewise(loops, lambda s, d, e: function(*e), edge=tuple(inputs))
    assert plan.steps[0].fused, plan
    expected, epsilon = function(*exact), torch.finfo(dtype).eps
    # Torch's own formulas cancel in places, which an absolute tolerance allows for.
    torch.testing.assert_close(
        found, expected.to(dtype), rtol=200 * epsilon, atol=4 * epsilon, equal_nan=True
    )
    grads = torch.autograd.grad(found.sum(), inputs, materialize_grads=True)
    for ours, theirs in zip(grads, torch.autograd.grad(expected.sum(), exact), strict=True):
        counts = theirs.to(dtype).isfinite() & found.isfinite() & torch.stack(inputs).isfinite().all(0)
        assert counts.float().mean() > 0.2
        torch.testing.assert_close(ours[counts], theirs.to(dtype)[counts], rtol=3e-5, atol=20 * epsilon)


@pytest.fixture
def generating(backend):
    if backend == "reference":
        pytest.skip("it generates no kernels")


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_argument(generating, name):
    sizes = torch.logspace(-6, 1.9, 57).tolist()
    for dtype in (torch.float32, torch.float64):
        x = torch.tensor([*SPECIAL, *sizes, *(-size for size in sizes), 1e4], dtype=dtype)
        compare(UNARY[name], x.view(-1, 16))


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_arguments(generating, name):
    grid = torch.tensor([*SPECIAL, 1.3, -2.7, 9.1])
    compare(BINARY[name], *(t.clone() for t in torch.meshgrid(grid, grid, indexing="ij")))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf"])
def test_the_cpus_functions_are_accurate_over_their_whole_range(numba_only, name, dtype):
    limits = torch.finfo(dtype)
    reach = math.log(limits.max)
    sizes = torch.cat([torch.linspace(-reach, reach, 4000).double().exp(), torch.linspace(0, 8, 4000)])
    x = torch.cat([sizes, -sizes, torch.linspace(-1.2 * reach, 1.01 * reach, 8000)]).to(dtype).view(-1, 16)
    loops, function = torch.arange(len(x)).expand(2, -1), getattr(torch, name)
    found = gk.propagate(loops, lambda s, d, e: function(s), src=x)
    expected = function(x.double()).to(dtype)
    torch.testing.assert_close(found, expected, rtol=8 * limits.eps, atol=limits.tiny / 2, equal_nan=True)


# These keep values moderate and smooth enough for one tolerance to serve any composition.
TAME = [
    *(UNARY[name] for name in ["abs", "neg", "tanh", "sigmoid", "relu", "leaky_relu", "elu", "silu", "gelu"]),
    *(UNARY[name] for name in ["softplus", "clamp", "erf", "softsign"]),
    lambda x: (-x.square()).exp(),
    lambda x: (x.abs() + 1).log(),
    lambda x: (x * x + 0.5).sqrt(),
    lambda x: (x.abs() + 1) ** -1.3,
    lambda x: x.sum(-1, keepdim=True),
    lambda x: x.mean(-1, keepdim=True) * 1.5,
]
COMBINATIONS = [
    *(BINARY[name] for name in ["add", "sub", "mul", "mul", "maximum"]),
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: torch.where(a > b + 0.1, a, b * 0.5),
]


def random_expression(seed, leaves):
    """A function of `leaves` tensors, in which later steps reuse earlier ones."""
    chance = random.Random(seed)
    steps = [
        (chance.choice(COMBINATIONS), leaf + 1, leaves + leaf - 1 if leaf else 0)
        for leaf in range(leaves - 1)
    ]
    for _ in range(chance.randint(3, 8)):
        last = leaves + len(steps) - 1
        other = () if chance.random() < 0.6 else (chance.randrange(last),)
        steps.append((chance.choice(COMBINATIONS if other else TAME), last, *other))

    def function(*found):
        for step, *args in steps:
            found = (*found, step(*(found[arg] for arg in args)))
        return found[-1]

    return function


@pytest.mark.parametrize("seed", range(36))
def test_random_expressions(backend, seed):
    chance = random.Random(seed)
    heads, width = chance.choice([1, 2, 3, 4]), chance.choice([2, 3, 8, 16, 21])
    how = ["sum", "mean", "max", "min", "edgewise", "attend"][seed % 6]
    graph = gk.Graph(*edges("short", chance.choice(["sorted", "shuffled"])))
    shapes = [(heads, width), *chance.choices([(heads, width), (heads, width), (heads, 1), (1, 1)], k=3)]
    chance.shuffle(shapes)
    rows = graph.num_src, graph.num_dst, graph.num_edges, 1
    first, second = random_expression(seed, 4), random_expression(-seed - 1, 4)

    def build(src, dst, edge, captured):
        arguments = {"message": lambda *o: first(*o, captured), "src": src, "dst": dst, "edge": edge}
        if how == "attend":
            arguments.update(value=arguments["message"], message=lambda *o: second(*o, captured).mean(-1))
        return arguments

    inputs = [values(n, *shape, dtype=torch.float64) for n, shape in zip(rows, shapes, strict=True)]
    check(backend, graph, how, build, inputs)
