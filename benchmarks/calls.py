"""Where the fixed cost of a call goes: `segment_csr` on eight rows, whose arithmetic takes no time."""

import statistics

import torch

from gnnkit import ops
from gnnkit.runtime import reduce
from gnnkit.structure import of_ptr

from .harness import assert_agree, seconds


def main():
    src, ptr, positions = torch.randn(8, 4), torch.arange(9), torch.arange(8)
    groups = of_ptr(ptr, 8, ptr)
    parts = {
        "`segment_csr`": lambda: ops.segment_csr(src, ptr),
        "Of that: copying and checking the pointers": lambda: of_ptr(ptr, 8, ptr),
        "Of that: the output, and finding and starting the kernel": lambda: reduce(groups, src, "sum"),
        "`embedding_bag`": lambda: torch.nn.functional.embedding_bag(
            positions, src, ptr, mode="sum", include_last_offset=True
        ),
    }
    assert_agree(parts["`segment_csr`"](), parts["`embedding_bag`"]())
    rounds = [{name: seconds(call, 200) for name, call in parts.items()} for _ in range(31)]
    print("\n### The fixed cost of a call\n\n| Step | µs |\n|---|--:|")
    for name in parts:
        print(f"| {name} | {1e6 * statistics.median(times[name] for times in rounds):.1f} |")
