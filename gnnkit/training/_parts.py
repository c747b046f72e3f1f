"""Run a model on one rank's part of a graph."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gnnkit.distributed import Part

from ._feeds import Feed


def is_part(data: Any) -> bool:
    """Whether other processes hold the rest of the graph."""
    return isinstance(data, Part) and data.num_parts > 1


class PartFeed(Feed):
    # Parts would choose differently, and a layer exchanges other tensors when its input is sparse.
    _may_sparsify = False

    def digest(self) -> str:
        return hashlib.sha256(" ".join(self.group.gather(super().digest())).encode()).hexdigest()

    def _anywhere(self, holds: bool) -> bool:
        return any(self.group.gather(holds))

    def labels(self, split: str) -> Tensor:
        return self.group.joined(super().labels(split))

    def call(self, data: Any, rows: int, what: str) -> Tensor:
        with data.shared_statistics():
            return super().call(data, rows, what)

    def steps(self, split: str, training: bool = False, drawn: Any = None) -> Iterator[tuple[Tensor, Tensor]]:
        with self.data.shared_statistics():  # a checkpointed model runs its norms again in the backward pass
            yield from super().steps(split, training, drawn)

    def draw(self) -> None:
        torch.rand((), device="cpu")  # or a later run without a seed would repeat this one's dropout
