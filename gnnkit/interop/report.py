"""What `accelerate` made of each layer's last call."""

import collections
import dataclasses
from typing import Any

from torch import nn

from .acceleration import TINY, Accelerated, Visit, layers_of
from .workload import FEW_EDGES


@dataclasses.dataclass(frozen=True)
class LayerReport:
    """`acceleration_report` describes the fields."""

    name: str
    kind: str
    status: str
    fused: tuple[str, ...] = ()
    stored: tuple[int, ...] = ()
    reasons: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        kernels = [how + f" x{n}" * (n > 1) for how, n in collections.Counter(self.fused).items()]
        parts = [", ".join(kernels)] if kernels else []
        parts += [f"stores {sum(self.stored)} numbers per edge"] if self.stored else []
        return "; ".join(parts + [f"not fused because of {reason}" for reason in self.reasons])


class Report(tuple[LayerReport, ...]):
    """A `LayerReport` for each PyG layer. It prints as a table."""

    def __repr__(self) -> str:
        rows = [("layer", "class", "runs", "note")]
        rows += [(layer.name or "(the model)", layer.kind, layer.status, layer.note) for layer in self]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _why_skipped(visit: Visit) -> str | None:
    """Why the call went straight to PyG, if it did."""
    if visit is TINY:
        return f"a small input: under {FEW_EDGES:,} edges"
    if visit.is_transformed and not visit.edges:
        return "a torch.func transform or a tracer, which must see every operator"
    if not (visit.edges or visit.reasons):
        return f"a small input: edges times width is {visit.size:,}, which is below min_size"
    return None


def _report(name: str, layer: Any) -> LayerReport:
    def left_to_pyg(reason: str) -> LayerReport:
        return LayerReport(name, type(layer).__name__, "PyG", reasons=(reason,))

    methods = [method for method in vars(layer).values() if type(method) is Accelerated]
    if not methods:
        return left_to_pyg("no call to accelerate")
    if not (called := [method for method in methods if method.last]):
        return left_to_pyg("no call yet; run the model first, outside torch.compile(fullgraph=True)")
    visit: Any = min(called, key=lambda method: (method.last is TINY, method.name != "forward")).last
    if reason := _why_skipped(visit):
        return left_to_pyg(reason)
    reasons = tuple(dict.fromkeys(visit.reasons))
    if not (reasons or visit.fused or visit.stored):
        return left_to_pyg("having more nodes than edges, or never indexing by edge_index")
    status = "fused" if not reasons else "partly fused" if visit.fused or visit.stored else "PyG"
    return LayerReport(name, type(layer).__name__, status, tuple(visit.fused), tuple(visit.stored), reasons)


def acceleration_report(model: nn.Module) -> Report:
    """Tell what `gk.accelerate` fused in the last call of each PyG layer in `model`, and what it did not.

    The result is a tuple that prints as a table. It has one record for each layer, with these attributes:

    - `name`: The layer's name in the model.
    - `kind`: The name of its class.
    - `status`: `"fused"`, `"partly fused"` or `"PyG"`.
    - `fused`: The reductions, such as `"sum"`, that ran in one kernel with their messages.
    - `stored`: The width of each tensor that was stored for every edge.
    - `reasons`: Why some or all of the layer was not fused.
    - `note`: The last three as one line of text.
    """
    return Report(_report(name, layer) for name, layer in layers_of(model))
