"""Full-graph node classification."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError
from gnnkit.graph import Data

from .recipes import Recipe

# Above this share of non-zeros, a dense matrix product is faster than spmm.
_SPARSE_BELOW = 0.15
_PARTS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Run:
    """The epoch that validated best, and its accuracies."""

    seed: int
    best_epoch: int
    validation: float
    test: float


def prepare_features(x: Tensor) -> Tensor:
    """Rows scaled to sum to 1, and sparse if they are mostly zeros."""
    x = nn.functional.normalize(x, p=1, dim=1)
    return x.to_sparse() if x.count_nonzero() < _SPARSE_BELOW * x.numel() else x


def stratified_split(labels: Tensor, seed: int) -> list[Tensor]:
    """The ids of 60, 20 and 20 per cent of each class. Unlabelled nodes are in none."""
    generator = torch.Generator().manual_seed(seed)
    parts: list[list[Tensor]] = [[], [], []]
    for label in labels[labels >= 0].unique():
        members = (labels == label).nonzero().flatten()
        members = members[torch.randperm(len(members), generator=generator)]
        held = round(0.2 * len(members))
        for part, ids in zip(parts, members.split([len(members) - 2 * held, held, held]), strict=True):
            part.append(ids)
    return [torch.cat(part) for part in parts]


def _split(data: Data, seed: int) -> list[Tensor]:
    if "train_mask" in data.nodes:
        parts = [(data.nodes[f"{part}_mask"] & (data.y >= 0)).nonzero().flatten() for part in _PARTS]
    else:
        parts = stratified_split(data.y, seed)
    for name, ids in zip(_PARTS, parts, strict=True):
        if not len(ids):
            raise InputError(f"the {name} split has no labelled node")
    return parts


def _optimiser(model: Any, recipe: Recipe) -> torch.optim.Optimizer:
    decayed = list((model.convs[0] if recipe.decays_first_layer_only else model).parameters())
    others = [p for p in model.parameters() if not any(p is d for d in decayed)]
    groups: list[dict[str, Any]] = [
        {"params": decayed, "weight_decay": recipe.weight_decay},
        {"params": others},
    ]
    return torch.optim.Adam(groups, lr=recipe.learning_rate, fused=True)


def train(
    data: Data, x: Tensor, recipe: Recipe, seed: int, on_epoch: Callable[[float], None] | None = None
) -> Run:
    """Train once on the features `x`. Test labels are read only after the epoch is chosen."""
    torch.manual_seed(seed)
    graph, labels = data.graph, data.y
    train_ids, val_ids, test_ids = _split(data, seed)
    model = recipe.build(x.shape[1], int(labels.max()) + 1).to(labels.device)
    optimiser = _optimiser(model, recipe)
    best, best_epoch, best_logits = (-1.0, -math.inf), 0, torch.empty(0)
    for epoch in range(1, recipe.epochs + 1):
        model.train()
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x, graph)[train_ids], labels[train_ids]).backward()
        optimiser.step()
        model.eval()
        with torch.no_grad():
            logits = model(x, graph)
        loss = nn.functional.cross_entropy(logits[val_ids], labels[val_ids])
        score = (_accuracy(logits, labels, val_ids), -loss.item())  # the loss breaks ties
        if score > best:
            best, best_epoch, best_logits = score, epoch, logits
        if on_epoch is not None:
            on_epoch(best[0])
        if recipe.patience is not None and epoch - best_epoch >= recipe.patience:
            break
    return Run(seed, best_epoch, best[0], _accuracy(best_logits, labels, test_ids))


def _accuracy(logits: Tensor, labels: Tensor, ids: Tensor) -> float:
    return int((logits[ids].argmax(1) == labels[ids]).sum()) / len(ids)
