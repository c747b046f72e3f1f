"""The graphs of PyG's `Batch`. Its record of where each one lies is stale after most transforms."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph, UnclearLevel, take

from .pyg_rules import added_by_batching

_BOOKKEEPING = ("batch", "ptr", "num_nodes", "edge_index")


def unbatched(source: Any, declared: Mapping[str, str]) -> tuple[list[Any], dict[str, str]]:
    """PyG's `Data` for each graph, going by the batch vector and the edges as they are now.

    The fields' levels come with them, as far as the batch shows those.
    """
    if source.batch is None:  # the graphs have no nodes that PyG can count
        return source.to_data_list(), {}
    union = _Union(source)
    levels = {name: union.level(name, declared.get(name)) for name in union.names}
    parts = union.as_recorded([name for name, level in levels.items() if level is None])
    for name, level in levels.items():
        if level is not None:
            for part, rows in zip(parts, union.pieces(name, level), strict=True):
                part[name] = rows
    for part, nodes, edges in zip(parts, union.rows["nodes"], union.rows["edges"], strict=True):
        part.num_nodes = len(nodes)
        part.edge_index = union.pairs[:, edges]
    return parts, {name: level for name, level in levels.items() if level}


def fitting_level(name: str, rows: int, fitting: list[str], verb: str = "has") -> str | None:
    if len(fitting) > 1:
        raise UnclearLevel(
            f"{name!r} {verb} {rows} rows, which fits {' and '.join(fitting)} equally. Say which it "
            f"belongs to, as in levels={{{name!r}: {fitting[0]!r}}}"
        )
    return fitting[0] if fitting else None


class _Union:
    """PyG's batch as it is now: which nodes and edges belong to which graph."""

    def __init__(self, source: Any) -> None:
        self.source, self.slices = source, getattr(source, "_slice_dict", {})
        owners, count = source.batch, source.num_graphs
        if source.num_nodes != len(owners):
            raise InputError(f"batch has {len(owners)} entries, but there are {source.num_nodes} nodes")
        pairs = owners.new_zeros(2, 0) if source.edge_index is None else source.edge_index
        pairs = Graph(pairs, len(owners)).edge_index
        ends = owners[pairs]
        if len(crossing := (ends[0] != ends[1]).nonzero()):
            edge = int(crossing[0])
            raise InputError(
                f"edge {edge} joins graphs {ends[:, edge].tolist()}; transform the graphs before batching"
            )
        members = {"nodes": owners, "edges": ends[1], "globals": torch.arange(count, device=owners.device)}
        self.totals = {level: len(own) for level, own in members.items()}
        sizes = {level: own.bincount(minlength=count) for level, own in members.items()}
        self.rows = {k: own.argsort(stable=True).split(sizes[k].tolist()) for k, own in members.items()}
        self.starts = sizes["nodes"].cumsum(0) - sizes["nodes"]
        self.pairs = (torch.cat(self.rows["nodes"]).argsort() - self.starts[owners])[pairs]

        ptr, edge_ptr = getattr(source, "ptr", None), self.slices.get("edge_index")
        self.sizes_then = {
            "nodes": (sizes["nodes"] if ptr is None else ptr.diff()).tolist(),
            "edges": None if edge_ptr is None else edge_ptr.diff().tolist(),
            "globals": [1] * count,
        }
        is_sorted = bool((owners.diff() >= 0).all())
        self.has_same_nodes = is_sorted and self.sizes_then["nodes"] == sizes["nodes"].tolist()
        followed = added_by_batching(self.slices) - self.slices.keys()
        self.names = [name for name in source._store if name not in (*_BOOKKEEPING, *followed)]

    def level(self, name: str, declared: str | None) -> str | None:
        """The level that the field has one row for each of, or None to split it as PyG recorded."""
        value, slices = self.source[name], self.slices.get(name)
        is_tensor = isinstance(value, Tensor) and value.dim() > 0
        axis = self.source.__cat_dim__(name, value, self.source._store) if is_tensor else 0
        has_rows = isinstance(value, list) or (is_tensor and (axis in (0, None) or value.dim() == 1))
        rows = len(value) if has_rows else None
        levels = [declared] if declared else list(self.totals)
        if slices is not None:
            if not (is_tensor and value.layout is torch.strided):
                return None
            was = [level for level in levels if slices.diff().tolist() == self.sizes_then[level]]
            if not (has_rows and was) and value.shape[axis or 0] == slices[-1] and declared != "edges":
                return None
            levels = was or levels
        verb = "was added after batching with" if slices is None else "has"
        if level := fitting_level(name, rows or 0, [k for k in levels if self.totals[k] == rows], verb):
            return level
        change = "was added after batching" if slices is None else "does not match the batch"
        counts = "{nodes} nodes, {edges} edges and {globals} graphs".format(**self.totals)
        raise InputError(
            f"{name!r} {change}: it needs one row for each of the {' or '.join(levels)}, and the batch has "
            f"{counts}. Delete it, or transform the graphs before batching"
        )

    def as_recorded(self, names: list[str]) -> list[Any]:
        for name in names:
            self._shifts(name)
        rest = copy.copy(self.source)
        rest._slice_dict = {name: self.slices[name] for name in names}
        rest._inc_dict = getattr(self.source, "_inc_dict", {})
        return [rest.get_example(position) for position in range(self.totals["globals"])]

    def pieces(self, name: str, level: str) -> list[Any]:
        value, shifts = self.source[name], self._shifts(name)
        pieces = [take(value, rows) for rows in self.rows[level]]
        if level == "globals" and isinstance(value, list):
            return [piece[0] for piece in pieces]
        return pieces if shifts is None else [p - s.to(p) for p, s in zip(pieces, shifts, strict=True)]

    def _shifts(self, name: str) -> Tensor | None:
        """What batching added to each graph's values, if anything."""
        value = self.source[name]
        if name not in self.slices:
            # Computed on the whole batch, so node positions in it count from the first graph.
            if not (isinstance(value, Tensor) and "index" in name and self._stays_in_graphs(value)):
                return None
            shifts = self.starts
        elif not isinstance(shifts := self.source._inc_dict.get(name), Tensor) or not shifts.any():
            return None
        if not self.has_same_nodes:
            raise InputError(
                f"{name!r} holds node indices, but the nodes changed after batching; delete it, or "
                "transform the graphs before batching"
            )
        return shifts

    def _stays_in_graphs(self, value: Tensor) -> bool:
        if value.dtype not in (torch.int32, torch.int64):
            return False
        return any(
            all(
                torch.isin(value[own], nodes).all()
                for own, nodes in zip(rows, self.rows["nodes"], strict=True)
            )
            for level, rows in self.rows.items()
            if self.totals[level] == len(value)
        )
