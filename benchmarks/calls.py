"""Where the fixed cost of a call goes: `segment_csr` on eight rows, whose arithmetic takes no time."""

import statistics

import torch

from gnnkit import ops
from gnnkit.kernels import cpu
from gnnkit.kernels.spec import REDUCTIONS, Csr
from gnnkit.runtime.direct import by_index, gate

from .harness import assert_agree, seconds


def main():
    src, ptr, positions = torch.randn(8, 4), torch.arange(9), torch.arange(8)
    parts = {
        "`segment_csr`": lambda: ops.segment_csr(src, ptr),
        "Of that: checking torch's modes and the two tensors": lambda: (
            gate.takes(src),
            by_index._takes_index(ptr),
        ),
        "Of that: copying and checking the pointers": lambda: cpu.summarise(ptr.clone(), 9),
        "Of that: the output, and finding and starting the kernel": lambda: cpu.segment(
            Csr(ptr, None), src, REDUCTIONS["sum"], None
        ),
        "`embedding_bag`": lambda: torch.nn.functional.embedding_bag(
            positions, src, ptr, mode="sum", include_last_offset=True
        ),
    }
    assert_agree(parts["`segment_csr`"](), parts["`embedding_bag`"]())
    rounds = [{name: seconds(call, 200) for name, call in parts.items()} for _ in range(31)]
    print("\n### The fixed cost of a call\n\n| Step | µs |\n|---|--:|")
    for name in parts:
        print(f"| {name} | {1e6 * statistics.median(times[name] for times in rounds):.1f} |")
