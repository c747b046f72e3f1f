"""Find every configuration that the launchers can choose, and build it with no GPU present."""

import itertools
import os
import re
import subprocess
import tempfile
from unittest import mock

import torch
import triton
from torch.nn import functional as F
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import gnnkit as gk
from gnnkit import fn
from gnnkit.kernels import cuda
from gnnkit.kernels.cuda import launch
from gnnkit.kernels.spec import REDUCTIONS

# Each side of every threshold at which a launcher decides something.
WIDTHS = (1, 7, 16, 33, 64, 100)
GENERATED = ("program", "merge")


def launch_everything(dtype, index_dtype, width, nodes=3, edges=2000):
    """Call each hand-written launcher in each of its modes. No kernel runs, so values do not matter."""
    ends = torch.zeros(2, edges, dtype=index_dtype)
    items, x = torch.zeros(1, edges, width, dtype=dtype), torch.zeros(1, nodes, width, dtype=dtype)
    index = ends[1].view(1, -1, 1)
    for name, reduction in REDUCTIONS.items():
        for longest in (1, 2, 2000) if name != "mul" and (name != "mean" or dtype.is_floating_point) else ():
            cuda.scatter(index, nodes, items, reduction, None, longest)
    cuda.gather(index, x)
    cuda.gather(index.expand(1, edges, width), x)
    cuda.summarise(index, edges)
    cuda.sort(index, nodes)
    cuda.index_to_ptr(index, nodes)


def record(call):
    """The sources that `call` launches, specialised by Triton's own rules, by a readable name."""
    backend, binders, found = make_backend(GPUTarget("cuda", 90, 32)), {}, {}

    def run(function, programs, args, constants):
        if function not in binders:
            binders[function] = create_function_from_signature(function.signature, function.params, backend)
        bound, specialisation, options = binders[function](*args, **constants)
        key = function, tuple(specialisation)
        if key not in found:
            _, signature, constexprs, attrs = function._pack_args(backend, {}, bound, specialisation, options)
            pointers = [kind + (aligned or "") for kind, aligned in specialisation if kind.startswith("*")]
            name = " ".join([function.fn.__name__, *pointers, *(f"{k}={v}" for k, v in constants.items())])
            if function.fn.__name__ in GENERATED:
                name += f" {len(found)}"
            source = ASTSource(function, signature, constexprs, attrs)
            source.options = {**launch.OPTIONS, **{k: v for k, v in constants.items() if k.islower()}}
            found[key] = name, source

    with mock.patch.object(launch, "run", run):
        call()
    sources = dict(found.values())
    assert len(sources) == len(found), "a kernel is specialised on the value of an integer"
    return sources


def every_configuration():
    cases = itertools.product(sorted(cuda.DTYPES, key=str), (torch.int32, torch.int64), WIDTHS)
    return record(lambda: [launch_everything(*case) for case in cases])


def launch_messages(dtype, heads, width, nodes=3, edges=200):
    """Each template of the generated kernels, with every operation that they have."""
    with mock.patch.dict(os.environ, GNNKIT_BACKEND="reference"):
        graph = gk.Graph(torch.randint(nodes, (2, edges)), nodes)
        graph._end.neighbours(), graph._end.other.neighbours()
    x, e, att = (torch.zeros(n, heads, width, dtype=dtype, requires_grad=True) for n in (nodes, edges, 1))
    mask = torch.zeros(edges, 1, 1, dtype=torch.bool)

    def everything(s, d, e):
        return torch.where(e, F.gelu(s) / d.sqrt(), s.abs() ** 1.5 - d.sigmoid().log())

    def with_products(s, d, e):
        hidden = (s.sin() * d).flatten(1) @ torch.zeros(heads * width, 8, dtype=dtype)
        return F.softplus(hidden).bfloat16() * hidden.half().cos()

    outs = [
        gk.propagate(graph, lambda s, d, e: (s - d).tanh() * s * e, src=x, dst=x, edge=e),
        gk.propagate(graph, everything, src=x, dst=x, edge=mask, reduce="max"),
        gk.propagate(graph, fn.src_mul_edge, src=x, edge=e[:, :, 0], reduce="mean"),
        gk.propagate(graph, with_products, src=x, dst=x),
        gk.edge_softmax(graph, e),
        gk.edgewise(graph, fn.src_dot_dst, src=x, dst=x),
        gk.attend(graph, lambda s, d, e: (F.leaky_relu(s + d) * att).sum(-1), x, src=x, dst=x, dropout=0.5),
    ]
    torch.autograd.grad([out.sum() for out in outs], [x, e, att])


def generated(*cases):
    """The generated kernels for some (dtype, heads, width), on CPU tensors."""
    with (
        mock.patch("gnnkit.kernels.choice._demanded", lambda *_: cuda),
        mock.patch.dict(os.environ, GNNKIT_BACKEND="triton"),
    ):
        found = record(lambda: [launch_messages(*case) for case in cases])
    return {name: source for name, source in found.items() if name.startswith(GENERATED)}


def build(source, capability):
    """The PTX of a kernel, and its resources by name, such as REG and STACK."""
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), source.options)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        report = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    return kernel.asm, {name: int(amount) for name, amount in re.findall(r"(\w+):(\d+)", report)}
