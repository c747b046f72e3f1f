"""Time the cells."""

import itertools
import statistics

import torch

from ..harness import bandwidth, seconds
from ..workloads import WORKLOADS, in_order
from .cases import CASES, LAYERS, Setting

# The peers hold several tensors of edges times width, which must fit in memory.
MOST_ELEMENTS = 6e8
_CHECKED = 1 << 16
_LONG = 0.1  # seconds; such a call needs no warming up


def _digest(tensor):
    """Evenly spread rows, since comparing whole results would take longer than the race."""
    return tensor.detach()[:: 1 + tensor.numel() // _CHECKED].double()


class Contender:
    def __init__(self, function, x, grad):
        self.function, self.x, self.grad = function, x, grad

    def __call__(self):
        if self.grad is None:
            with torch.no_grad():
                return (self.function(self.x),)
        out = self.function(self.x)
        out.backward(self.grad)
        found, self.x.grad = self.x.grad, None  # so that each contender pays for freeing its own
        return out, found

    def trial(self):
        results = []
        spent = seconds(lambda: results.extend(self()))
        return spent, [_digest(result) for result in results]


def _cell(case, x, grad, left_out):
    """Our time, the fastest peer and its time, and the median ratio. A peer that is far behind is left out
    of the wider cells that follow."""
    ours, trials = Contender(case.ours, x, grad), {}
    own, expected = ours.trial()
    for name in case.peers.keys() - left_out:
        peer = Contender(case.peers[name], x, grad)
        try:
            spent, found = peer.trial()
        except (RuntimeError, NotImplementedError):  # it lacks this dtype, or this derivative
            continue
        pairs = list(zip(expected, found, strict=True))[: 1 if case.has_ties else 2]
        error = max(float((a - b).norm() / b.norm().clamp(min=1e-3 * b.numel() ** 0.5)) for a, b in pairs)
        # A peer that adds in bfloat16 drifts far from the true sum of a long row. It still races.
        assert x.dtype is torch.bfloat16 or error < 1e-2, f"{name} differs by {error:.2g}"
        trials[name] = (spent if spent > _LONG else min(spent, seconds(peer))), peer
    best = min(spent for spent, _ in trials.values())
    if x.shape[1] >= 16:
        left_out.update(name for name, (spent, _) in trials.items() if spent > max(4 * best, _LONG))
    own = seconds(ours)
    close = {name: peer for name, (spent, peer) in trials.items() if spent < 1.5 * best}
    if best > _LONG and best > 3 * own:  # more rounds could not change the verdict
        return own, min(close, key=lambda name: trials[name][0]), best, best / own
    repeats, rounds = 1 + int(1e-3 / min(own, best)), 3 if best > 0.02 else 5 if best > 0.002 else 9
    times = [{n: seconds(c, repeats) for n, c in {"": ours, **close}.items()} for _ in range(rounds)]
    medians = {name: statistics.median(row[name] for row in times) for name in times[0]}
    name = min(close, key=medians.get)
    return medians[""], name, medians[name], statistics.median(row[name] / row[""] for row in times)


def cells(cases, workloads, widths, dtypes, orders):
    speed = bandwidth()
    print(f"Memory moves {speed / 1e9:.1f} GB a second", flush=True)
    for workload, order in itertools.product(workloads, orders):
        edge_index, nodes = WORKLOADS[workload]()
        setting = Setting(in_order(edge_index, order), nodes)
        for dtype_name in dtypes:
            dtype, left_out = getattr(torch, dtype_name), {}
            fitting = [width for width in widths if setting.edges * width <= MOST_ELEMENTS]
            noise = torch.randn(1 << 22).to(dtype).repeat(1 + (setting.edges * max(fitting) >> 22))
            for width, name in itertools.product(fitting, cases):
                torch.manual_seed(0)
                case = CASES[name](setting, width, dtype)
                rows = getattr(setting, case.reads)
                x = noise[: rows * width].view(rows, width).detach()
                with torch.no_grad():
                    shape = case.ours(x).shape
                for direction in ("forward", "backward"):
                    grad = None if direction == "forward" else noise[-shape.numel() :].view(shape)
                    found = _cell(
                        case, x.requires_grad_(), grad, left_out.setdefault((name, direction), set())
                    )
                    moved = (case.moved * dtype.itemsize + 4 * setting.edges) * (1 + (grad is not None))
                    yield {
                        "kind": "layer" if name in LAYERS else "op",
                        "case": name,
                        "direction": direction,
                        "workload": workload,
                        "order": order,
                        "dtype": dtype_name,
                        "width": width,
                        "floor": moved / speed,
                        **dict(zip(("seconds", "peer", "peer_seconds", "ratio"), found, strict=True)),
                    }
