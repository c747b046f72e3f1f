"""Train a `LightGCN` to rank each source's links above the other destinations."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import edgewise, fn
from gnnkit.models import LightGCN
from gnnkit.training import Checkpoint, Exam, Fitted, LinkGraph, digest_of, progress_bar, seeded

# Every step smooths over the whole graph, so only a fixed number of steps keeps the cost linear.
_STEPS = 2
# Chosen on the validation links of MovieLens, Cora and Twitch.
_NEGATIVES, _PENALTY, _SPREAD = 8, 1e-2, 0.1


@dataclasses.dataclass(frozen=True)
class LinkRecipe:
    metric: str
    hidden: int = 64
    layers: int = 3
    lr: float = 0.1
    epochs: int = 100
    patience: int = 20
    batch_size: int | None = None  # links in a step


class _Steps:
    """The loss is a softmax over a link's destination and a few drawn ones. With one, it would be BPR."""

    def __init__(self, known: LinkGraph, recipe: LinkRecipe, device: torch.device) -> None:
        self.known, self.device, self.graph = known, device, known.graph.to(device)
        self.model = LightGCN(known.num_nodes, recipe.hidden, recipe.layers)
        torch.nn.init.normal_(self.model.embedding.weight, std=_SPREAD)  # Xavier's shrinks with the table
        self.model.to(device)
        fused = device.type in ("cpu", "cuda")
        self.optimiser = torch.optim.Adam(self.model.parameters(), recipe.lr, fused=fused)
        self.count = math.ceil(known.links.shape[1] / recipe.batch_size) if recipe.batch_size else _STEPS
        self.shares = self.graph.in_degree() / self.graph.num_edges

    def _loss(self, pairs: Tensor) -> Tensor:
        drawn = torch.randint(self.known.sizes[1], (pairs.shape[1], _NEGATIVES))
        choices = torch.cat([pairs[1].unsqueeze(1), drawn], 1).to(self.device)
        sources = pairs[0].to(self.device).unsqueeze(1).expand_as(choices)
        src, dst = self.known.sides(self.model.get_embedding(self.graph))
        # Turned round, the pairs are in the order that the kernels read them in.
        ends = Graph(torch.stack([choices.flatten(), sources.flatten()]), (len(dst), len(src)))
        scores = edgewise(ends, fn.src_dot_dst, src=dst, dst=src).view_as(choices)
        if self.known.kind != "bipartite":
            scores = scores.masked_fill(choices == sources, -torch.inf)
        loss = (scores.logsumexp(1) - scores[:, 0]).mean()
        return loss + _PENALTY * self.model.embedding.weight.square().sum(1) @ self.shares

    def epoch(self) -> float:
        pairs, losses = self.known.pairs, []
        for chosen in torch.randperm(pairs.shape[1]).chunk(self.count):
            self.optimiser.zero_grad()
            with torch.enable_grad():
                (loss := self._loss(pairs[:, chosen.sort().values])).backward()
            self.optimiser.step()
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())


def fit_recommender(
    known: LinkGraph,
    exam: Exam | None,
    recipe: LinkRecipe,
    seed: int,
    device: torch.device,
    title: str | None = None,
    checkpoint: Path | None = None,
    resume: bool = False,
) -> Fitted:
    """The weights of the epoch that does best in `exam`, or without one those of the last epoch."""
    with seeded(seed, device), progress_bar(title is not None, recipe.epochs, title or "") as report:
        steps, key = _Steps(known, recipe, device), f"val_{recipe.metric}"
        state: dict[str, Any] = {"history": [], "best_epoch": 0}
        if keeper := checkpoint and Checkpoint(checkpoint):
            settings = {f"{name}=": value for name, value in vars(recipe).items() if name != "epochs"}
            data = digest_of([known.graph.edge_index, exam and exam.wanted.pairs])
            keeper.identity, keeper.device = {"table or split": data, "seed=": seed, **settings}, device
            if resume and (saved := keeper.read()):
                state = {name: saved[name] for name in ("history", "best_epoch", "best_weights")}
                steps.model.load_state_dict(saved["weights"])
                steps.optimiser.load_state_dict(saved["optimiser"])
        if len(history := state["history"]) > recipe.epochs:
            raise InputError(f"epochs= is {recipe.epochs}, but {checkpoint} is already at {len(history)}")

        def is_over() -> bool:
            return len(history) >= min(recipe.epochs, state["best_epoch"] + recipe.patience)

        while not is_over():
            history.append(row := {"epoch": len(history) + 1, "train_loss": steps.epoch()})
            if not (math.isfinite(row["train_loss"]) and steps.model.embedding.weight.abs().max() < 1e9):
                raise InputError(
                    f"training diverged in epoch {len(history)}; pass a lower lr= than {recipe.lr}"
                )
            if exam:
                row[key] = exam.scores(known.by_model(steps.model), [recipe.metric])[recipe.metric]
            if not exam or len(history) == 1 or row[key] > history[state["best_epoch"] - 1][key]:
                state["best_epoch"] = len(history)
                state["best_weights"] = {k: v.clone() for k, v in steps.model.state_dict().items()}
            if keeper:
                now = {"weights": dict(steps.model.state_dict()), "optimiser": steps.optimiser.state_dict()}
                keeper.write({**state, **now}, is_over())
            report(row)
    steps.model.load_state_dict(state["best_weights"])
    steps.model.zero_grad()
    return Fitted(steps.model.eval(), "link", recipe.metric, state["best_epoch"], history, level="link")
