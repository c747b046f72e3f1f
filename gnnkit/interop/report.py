"""What `accelerate` made of each layer's last call."""

import collections
import dataclasses
from typing import Any

from torch import nn

from .acceleration import FEW_EDGES, TINY, Accelerated, layers_of


@dataclasses.dataclass(frozen=True)
class LayerReport:
    name: str  # in the model
    kind: str  # its class
    status: str  # "fused", "partly fused" or "PyG"
    fused: tuple[str, ...] = ()  # the reductions that computed their own messages
    stored: tuple[int, ...] = ()  # the widths of the tensors that were computed for every edge
    reasons: tuple[str, ...] = ()  # why some or all of it was not fused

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


def _report(name: str, layer: Any) -> LayerReport:
    methods = [method for method in vars(layer).values() if type(method) is Accelerated]
    visits, kind = (
        [m.last for m in sorted(methods, key=lambda m: m.name != "forward") if m.last],
        type(layer).__name__,
    )
    visit = next((visit for visit in visits if visit is not TINY), TINY if visits else None)
    if visit is None:
        reason = (
            "no call yet (calls inside a compiled graph are not counted)"
            if methods
            else "no call to accelerate"
        )
    elif visit is TINY:
        reason = f"a small input: under {FEW_EDGES:,} edges"
    elif visit.is_transformed and not visit.edges:
        reason = "a torch.func transform or a tracer, which must see every operator"
    elif not (visit.edges or visit.reasons):
        reason = f"a small input: edges times width is {visit.size:,}, which is below min_size"
    else:
        reasons = tuple(dict.fromkeys(visit.reasons))
        if not (reasons or visit.fused or visit.stored):
            reasons = ("having more nodes than edges, or never indexing by edge_index",)
        status = "fused" if not reasons else "partly fused" if visit.fused or visit.stored else "PyG"
        return LayerReport(name, kind, status, tuple(visit.fused), tuple(visit.stored), reasons)
    return LayerReport(name, kind, "PyG", reasons=(reason,))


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
