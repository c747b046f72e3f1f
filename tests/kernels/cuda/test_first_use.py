"""No kernel's result is used until that kernel has agreed with plain torch on its device."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

import gnnkit as gk
from gnnkit import _checks, fn, ops
from gnnkit.kernels import choice, plain_torch
from tests.support import succeeds, values

pytestmark = pytest.mark.filterwarnings("error:.*gnnkit uses plain torch", "ignore:.*encountered in")
NODES, EDGES, WIDTH = 128, 256, 64  # enough elements for a message to be fused

CALLS = {
    "spmm": lambda g, x, e: gk.propagate(g, fn.copy_src, src=x),
    "max": lambda g, x, e: gk.propagate(g, fn.src_mul_edge, src=x, edge=e[:, 0], reduce="max"),
    "message": lambda g, x, e: gk.propagate(g, lambda s, d, _: s.log() * d, src=x.abs(), dst=x),
    "products": lambda g, x, e: gk.propagate(
        g, lambda s, d, _: ((s * d) @ x[:WIDTH] / 8).relu(), src=x, dst=x
    ),
    "attention": lambda g, x, e: gk.attend(g, fn.copy_edge, x.view(NODES, 2, -1), edge=e),
    "softmax": lambda g, x, e: gk.edge_softmax(g, e),
    "scatter": lambda g, x, e: ops.scatter_mean(e, g.edge_index[1], 0),
    "scatter max": lambda g, x, e: ops.scatter_max(e, g.edge_index[1], 0)[0],
    "gather": lambda g, x, e: ops.gather_coo(x, g.edge_index[0]),
    "segment": lambda g, x, e: ops.segment_sum_coo(e, g.edge_index[1].sort().values),
}


@pytest.fixture(autouse=True)
def _small_hubs(card, monkeypatch):
    """The interpreter's time goes with the length of a block, so rows are cut sooner there."""
    if card.INTERPRETED:
        monkeypatch.setattr(card.rows.BLOCK, "value", 4)
        monkeypatch.setattr(card.trials, "DEGREES", (3, 0, 1, 18, 4, 0))


def step(name, dtype=torch.float32):
    torch.manual_seed(0)
    graph = gk.Graph(torch.stack([torch.randperm(EDGES) % NODES for _ in range(2)]), NODES)
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in ((NODES, WIDTH), (EDGES, 2))]
    with torch.autograd.set_multithreading_enabled(False):
        out = CALLS[name](graph, *inputs)
        return out, *torch.autograd.grad(out, inputs, torch.randn_like(out), materialize_grads=True)


def assert_right(name):
    with gk.explain() as plan:
        found = step(name)
    with plain_torch():
        torch.testing.assert_close(found, step(name), rtol=1e-4, atol=1e-4)
    return [taken.backend for taken in plan.steps]


def count_own(warnings):
    """The interpreter adds NumPy's."""
    return sum("gnnkit" in str(warning.message) for warning in warnings)


def small_sum():
    return gk.propagate(gk.Graph(torch.tensor([[0, 1], [1, 1]]), 2), fn.copy_src, src=torch.ones(2)).tolist()


def spoil(card, monkeypatch, kernel, output):
    """Make a kernel add 1 to an argument, which is one that it writes."""
    run = card.launch.run

    def wrongly(function, programs, args, constants):
        run(function, programs, args, constants)
        if function.fn.__name__ == kernel:
            args[function.arg_names.index(output)].add_(1)

    monkeypatch.setattr(card.launch, "run", wrongly)


def miswrite(card, monkeypatch, right, wrong):
    """Change the source of the generated kernels, as a faulty compiler might."""
    source = card.generated.source
    monkeypatch.setattr(card.generated, "source", lambda *how: source(*how).replace(right, wrong))
    launch = card.Launcher._launch

    def launch_anew(self, *args):  # a launcher keeps the kernels that it has made
        return launch(card.Launcher(self.program, [shape for _, shape in self.outputs]), *args)

    monkeypatch.setattr(card.Launcher, "_launch", launch_anew)


@pytest.fixture
def tried(card, monkeypatch):
    """An entry for each trial."""
    found, isolated = [], card.verdicts.isolated
    monkeypatch.setattr(card.verdicts, "isolated", lambda trial: (found.append(trial), isolated(trial))[1])
    return found


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, torch.float32) for name in CALLS),
        *((name, torch.bfloat16) for name in ("max", "scatter", "gather")),
    ],
    ids=str,
)
def test_every_binary_is_launched_by_a_trial_first(card, monkeypatch, name, dtype):
    run, caller, proven, used = card.launch.run, threading.current_thread(), set(), []

    def watched(function, programs, args, constants):
        binary = id(function), *constants.values(), *[getattr(arg, "dtype", int) for arg in args]
        if threading.current_thread() is caller:
            used.append((function.fn.__name__, binary in proven))
            if function.fn.__name__ in (
                "program",
                "merge",
            ):  # slow, and no later launch depends on the values
                return
        else:
            proven.add(binary)
        run(function, programs, args, constants)

    monkeypatch.setattr(card.launch, "run", watched)
    step(name, dtype)
    assert used and not [kernel for kernel, is_proven in used if not is_proven]


@pytest.mark.parametrize(
    ("name", "kernel", "output", "family"),
    [
        ("scatter", "_scatter", "out", "scatter"),
        ("scatter max", "_scatter", "arg", "scatter"),
        ("gather", "_copy", "items", "gather"),
        ("scatter", "_summarise", "found", "summarise"),
        ("segment", "_count_below", "out", "index_to_ptr"),
        ("spmm", "_count_below", "out", "index_to_ptr"),
    ],
)
def test_a_wrong_hand_written_kernel_falls_back(card, monkeypatch, name, kernel, output, family):
    spoil(card, monkeypatch, kernel, output)
    with pytest.warns(RuntimeWarning, match=f"kernel {family} failed its check") as caught:
        assert_right(name)
        assert "triton" not in assert_right("softmax")
    assert count_own(caught) == 1


@pytest.mark.parametrize(
    ("name", "right", "wrong", "family"),
    [
        ("spmm", "step + 1 < length", "step + 2 < length", "sum"),
        ("spmm", "total0, is_block)", "total0 * (unit % 2), is_block)", "sum"),  # only a hub shows it
        ("max", "<= best", ">= best", "max"),
        ("message", "tl.log(", "1.001 * tl.log(", "sum"),
        ("products", " * v", " + v", "edgewise"),
        ("attention", "total1 * ratio", "total1", "softmax"),
        ("softmax", "norm * weigh(peak, higher)", "norm", "logsumexp"),
    ],
)
def test_a_wrong_generated_kernel_falls_back(card, monkeypatch, name, right, wrong, family):
    miswrite(card, monkeypatch, right, wrong)
    with pytest.warns(RuntimeWarning, match=rf"kernel {family} \(generated\) failed its check") as caught:
        assert set(assert_right(name)) == {"reference"}
    assert count_own(caught) == 1


def test_a_kernel_that_is_wrong_only_in_the_backward_pass(card, monkeypatch):
    miswrite(card, monkeypatch, " == id0)", " != id0)")
    with pytest.warns(RuntimeWarning, match="failed its check"):
        backends = assert_right("max")
    assert (backends[0], backends[-1]) == ("triton", "reference")


def test_a_kernel_that_is_wrong_only_in_one_dtype(card, monkeypatch):
    run = card.launch.run

    def wrongly(function, programs, args, constants):
        run(function, programs, args, constants)
        if function.fn.__name__ == "program" and args[4].dtype is torch.bfloat16:
            args[4].mul_(1.02)

    monkeypatch.setattr(card.launch, "run", wrongly)
    assert set(assert_right("spmm")) == {"triton"}
    with pytest.warns(RuntimeWarning, match="failed its check"):
        step("spmm", torch.bfloat16)


def test_a_forced_back_end_raises_at_every_call(card, monkeypatch, tried):
    monkeypatch.setenv("GNNKIT_BACKEND", "triton")
    spoil(card, monkeypatch, "program", "row0")
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"failed its check.*values are wrong"):
            small_sum()
    assert len(tried) == 2  # the pointers' kernel and the sum's, once each


PROCESS = """
import sys, warnings, torch
from gnnkit import ops
from gnnkit.kernels import choice, cuda

choice.is_gpu, tried, isolated = lambda tensor: True, [], cuda.verdicts.isolated
cuda.verdicts.isolated = lambda trial: (tried.append(trial), isolated(trial))[1]
with warnings.catch_warnings(record=True) as caught, torch.device(sys.argv[1]):
    print(ops.gather_coo(torch.ones(1), torch.tensor([0])).item(), len(tried), len(caught))
    print(ops.gather_coo(torch.ones(1).double(), torch.tensor([0])).item(), len(tried), len(caught))
"""


def test_a_second_process_reads_both_kinds_of_verdict(card, monkeypatch):
    ops.gather_coo(torch.ones(1), torch.tensor([0]))
    spoil(card, monkeypatch, "_copy", "items")
    with pytest.warns(RuntimeWarning, match="failed its check"):
        ops.gather_coo(torch.ones(1).double(), torch.tensor([0]))
    assert succeeds("-c", PROCESS, torch.empty(0).device).splitlines() == ["1.0 0 0", "1.0 0 1"]


CHANGES = {
    "nothing": lambda card, patch, files: None,
    "card": lambda card, patch, files: patch.setattr(card.verdicts, "_card", lambda device: ("another",)),
    "triton": lambda card, patch, files: patch.setattr("triton.__version__", "0.1"),
    "torch": lambda card, patch, files: patch.setattr("torch.__version__", "0.1"),
    "source": lambda card, patch, files: patch.setattr(card.verdicts, "_source", lambda: "edited"),
    "emptied": lambda card, patch, files: [file.write_bytes(b"") for file in files],
    "garbled": lambda card, patch, files: [file.write_bytes(file.read_bytes() + b"\xff") for file in files],
    "swapped": lambda card, patch, files: [
        file.write_bytes(content)
        for file, content in zip(files, [f.read_bytes() for f in files[::-1]], strict=True)
    ],
    "a folder": lambda card, patch, files: [(file.unlink(), file.mkdir()) for file in files],
    "unwritable": lambda card, patch, files: patch.setenv("GNNKIT_CACHE", str(files[0])),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_has_a_kernel_checked_again(card, monkeypatch, tmp_path, tried, change):
    assert (small_sum(), small_sum(), len(tried)) == ([0, 2], [0, 2], 2)
    CHANGES[change](card, monkeypatch, sorted(tmp_path.glob("verdicts/*/*")))
    card.verdicts._problems.clear()
    assert (small_sum(), small_sum(), len(tried)) == ([0, 2], [0, 2], 2 if change == "nothing" else 4)


def test_a_failed_build_leaves_no_verdict(card, monkeypatch, tmp_path):
    monkeypatch.setattr(card.launch, "run", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert_right("scatter")
    assert not list(tmp_path.glob("verdicts/*/*"))


@pytest.mark.parametrize("can_delete", [True, False])
def test_the_doctor_renews_a_verdict(card, monkeypatch, tmp_path, can_delete):
    device = torch.empty(0).device
    if not can_delete:
        monkeypatch.setattr(card.verdicts.shutil, "rmtree", lambda *_, **options: None)
    monkeypatch.setattr(_checks, "FAMILIES", {"gather": _checks.FAMILIES["gather"]})
    assert [found["problem"] for found in _checks.check_afresh(device)] == [None]
    with monkeypatch.context() as broken:
        spoil(card, broken, "_copy", "items")
        (found,) = _checks.check_afresh(device)
    assert "kernel gather failed its check" in found["problem"]
    assert _checks.check("gather", device)["problem"] == found["problem"]
    assert any(b"values are wrong" in file.read_bytes() for file in tmp_path.glob("verdicts/*/*"))
    assert [found["problem"] for found in _checks.check_afresh(device)] == [None]


@contextlib.contextmanager
def capturing(card, monkeypatch):
    """As in a CUDA graph, for the verdicts alone. A real capture is in test_gpu.py."""
    with monkeypatch.context() as patch:
        patch.setattr(card.verdicts, "may_synchronise", lambda tensor: False)
        yield


def test_a_capture_takes_plain_torch_for_unchecked_kernels_only(card, monkeypatch, tried):
    with capturing(card, monkeypatch), pytest.warns(RuntimeWarning, match="before capturing") as caught:
        assert {*assert_right("spmm"), *assert_right("softmax")} == {"reference"}
    assert (count_own(caught), tried) == (1, [])
    assert set(assert_right("spmm")) == {"triton"}
    card.verdicts._problems.clear()  # the disk will do
    with capturing(card, monkeypatch):
        assert set(assert_right("spmm")) == {"triton"}
        monkeypatch.setenv("GNNKIT_BACKEND", "triton")
        with pytest.raises(RuntimeError, match="before capturing"):
            step("softmax")


def test_nothing_is_tried_or_launched_while_torch_traces(card, monkeypatch, tried):
    monkeypatch.setattr(card.verdicts, "is_traced", lambda: True)
    monkeypatch.setattr(card.launch, "run", lambda *_: pytest.fail("a kernel ran"))
    assert set(assert_right("scatter")) == {"reference"}
    assert (tried, choice._abandoned) == ([], set())


TRANSFORMS = {
    "vmap": lambda f, x: torch.vmap(f)(x.expand(2, -1, -1))[1],
    "vjp": lambda f, x: torch.func.vjp(f, x)[0],
    "make_fx": lambda f, x: make_fx(f, tracing_mode="fake", _allow_non_fake_inputs=True)(x)(x),
    "compile": lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True)(x),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transformed_call_is_checked_when_it_runs(card, monkeypatch, transform):
    graph, x = gk.Graph(torch.tensor([[0, 1], [1, 1]]), 2), torch.ones(2, 1)
    spoil(card, monkeypatch, "program", "row0")
    with pytest.warns(RuntimeWarning, match="failed its check"):
        out = TRANSFORMS[transform](lambda x: gk.propagate(graph, fn.copy_src, src=x), x)
    assert out.tolist() == [[0], [2]]


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(getattr(function, "__name__", ""))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
def test_the_caller_sees_nothing_of_a_trial(tried, mode):
    x, edges = values(2, 3), torch.tensor([[0, 1], [1, 1]])

    def observe():
        state = torch.get_rng_state()
        with mode(), torch.autocast(x.device.type, torch.bfloat16), gk.explain() as plan, Calls() as calls:
            out = gk.propagate(gk.Graph(edges, 2), fn.copy_src, src=x)
        assert torch.equal(torch.get_rng_state(), state)
        return out.tolist(), plan.steps, [name for name in calls.seen if name != "__get__"]

    with plain_torch():
        observe()  # records the message
    assert not tried
    assert observe() == observe() and len(tried) == 2


def test_threads_that_meet_at_a_kernel_share_one_trial(card):
    tensor, trials, barrier = torch.empty(0), [], threading.Barrier(4)

    def call(_):
        barrier.wait()
        card.verdicts.require(
            tensor, lambda device: (trials.append(device), threading.Event().wait(0.1), "")[2], "k"
        )
        return len(trials)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(4))) == [1] * 4
