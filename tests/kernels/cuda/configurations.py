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
from gnnkit.kernels.spec import REDUCTIONS, Csr

# Each side of every threshold at which a launcher decides something.
WIDTHS = (1, 7, 16, 33, 64, 100)


def launch_everything(dtype, index_dtype, width, nodes=3, edges=2000):
    """Call each launcher in each of its modes. No kernel runs, so values do not matter."""
    ends = torch.zeros(2, edges, dtype=index_dtype)
    ptr = torch.zeros(1, nodes + 1, dtype=index_dtype)
    items, x = torch.zeros(1, edges, width, dtype=dtype), torch.zeros(nodes, 2, width, dtype=dtype)
    csr, weight, index = Csr(ptr, ends[1]), torch.zeros(edges, 2, dtype=dtype), ends[1].view(1, -1, 1)
    for name, reduction in REDUCTIONS.items():
        if name == "mean" and not dtype.is_floating_point:
            continue
        cuda.segment(csr, items, reduction, None)
        if name != "mul":
            cuda.spmm(csr, ends[0], x, None, "mul", reduction, None)
            cuda.spmm(csr, ends[0], x, weight, "mul", reduction, None)
            for longest in (1, 2, 2000):
                cuda.scatter(index, nodes, items, reduction, None, longest)
    cuda.gather(index, x[None, :, 0])
    cuda.gather(index.expand(1, edges, width), x[None, :, 0])
    if dtype.is_floating_point:
        cuda.spmm_matching(csr, ends[0], x, torch.zeros(x.shape, dtype=torch.int64))
        cuda.softmax_backward(csr, items, items)
        for mode in ("softmax", "log_softmax", "logsumexp"):
            cuda.softmax(csr, items, mode, 0.0)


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
            if function.fn.__name__ == "program":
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
    graph = gk.Graph(torch.randint(nodes, (2, edges)), nodes)
    x, e, att = (torch.zeros(n, heads, width, dtype=dtype, requires_grad=True) for n in (nodes, edges, 1))
    mask = torch.zeros(edges, 1, 1, dtype=torch.bool)

    def everything(s, d, e):
        return torch.where(e, F.gelu(s) / d.sqrt(), s.abs() ** 1.5 - d.sigmoid().log())

    outs = [
        gk.propagate(graph, lambda s, d, e: (s - d).tanh() * s * e, src=x, dst=x, edge=e),
        gk.propagate(graph, everything, src=x, dst=x, edge=mask, reduce="max"),
        gk.edgewise(graph, fn.src_dot_dst, src=x, dst=x),
        gk.attend(graph, lambda s, d, e: (F.leaky_relu(s + d) * att).sum(-1), x, src=x, dst=x, dropout=0.5),
    ]
    torch.autograd.grad([out.sum() for out in outs], [x, e, att])


def generated(*cases):
    """The generated kernels for some (dtype, heads, width), on CPU tensors."""
    with (
        mock.patch("gnnkit.kernels.choice._demanded", lambda *_: cuda),
        mock.patch.dict(os.environ, GNNKIT_BACKEND="triton"),
        mock.patch("gnnkit.runtime.walk._find_hubs", lambda *_: None),
    ):  # merging reads unwritten memory
        found = record(lambda: [launch_messages(*case) for case in cases])
    return {name: source for name, source in found.items() if name.startswith("program")}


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
