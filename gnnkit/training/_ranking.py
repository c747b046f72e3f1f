"""Rank every destination for some sources, a block of sources at a time."""

import re
from collections.abc import Iterator, Sequence

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError

from ._link_graph import LinkGraph, Scorer

CUTOFF = 20
_BLOCK_SCORES = 1 << 22


def ranking_metric(name: str | None) -> str:
    """The full name of a metric, such as "recall@20" for "recall"."""
    found = re.fullmatch(
        r"auc|(recall|ndcg)(@[1-9][0-9]{0,8})?", str("recall" if name is None else name).lower()
    )
    if not found:
        raise InputError(
            f"metric= is {name!r}; for links it is recall, ndcg or auc, or has a cutoff, as in recall@10"
        )
    return found[0] + f"@{CUTOFF}" * bool(found[1] and not found[2])


def _blocks(known: LinkGraph, scorer: Scorer, sources: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    for block in sources.split(max(1, _BLOCK_SCORES // known.sizes[1])):
        yield block, known.without_known(scorer(block), block)


def best_new(known: LinkGraph, scorer: Scorer, top: int) -> Iterator[tuple[Tensor, ...]]:
    """Sources, ranks from 1, destinations and scores. A source that has fewer new links gets fewer rows."""
    for block, scores in _blocks(known, scorer, torch.arange(known.sizes[0])):
        values, destinations = (part.cpu() for part in scores.topk(min(top, known.sizes[1])))
        rows, places = (values > -torch.inf).nonzero(as_tuple=True)
        yield block[rows], places + 1, destinations[rows, places], values[rows, places]


class Exam:
    """Held-out `links`, to be found among all the destinations that `known` does not link to their source.

    Both ends of each are numbered as in `known`. Of over `most` sources, so many are drawn: ranking for
    all of them would take time in proportion to sources times destinations.
    """

    def __init__(self, known: LinkGraph, links: Tensor, most: int, seed: int) -> None:
        self.known, self.wanted = known, LinkGraph(links, known.sizes, known.kind)
        self.num_sources = len(sources := self.wanted.pairs[0].unique())
        drawn = torch.randperm(len(sources), generator=torch.Generator().manual_seed(seed))[:most]
        self.sources = sources[drawn.sort().values]

    def _places(self, scorer: Scorer) -> Iterator[tuple[numpy.ndarray, numpy.ndarray, int]]:
        """For each source: the candidates that beat each of its links, those that tie, and their total."""
        for block, scores in _blocks(self.known, scorer, self.sources):
            rows, destinations = self.wanted.linked(block)
            own = (scores := scores.cpu())[rows, destinations].split(rows.bincount().tolist())
            for row, values in zip(numpy.sort(scores.numpy()), own, strict=True):
                below, upto = (row.searchsorted(values.numpy(), side) for side in ("left", "right"))
                excluded = row.searchsorted(row.dtype.type(-numpy.inf), "right")
                yield len(row) - upto, upto - below, len(row) - int(excluded)

    def scores(self, scorer: Scorer, metrics: Sequence[str]) -> dict[str, float]:
        """Means over the sources. Tied candidates count as if they were shuffled, in expectation."""
        ahead, ties, candidates = zip(*self._places(scorer), strict=True)
        counts = numpy.array([*map(len, ahead)])
        above, tied, starts = numpy.concatenate(ahead), numpy.concatenate(ties), counts.cumsum() - counts

        def of_sources(metric: str) -> numpy.ndarray:
            if metric == "auc":
                others = numpy.array(candidates) - counts
                lost = numpy.add.reduceat(above + (tied - 1) / 2, starts) - counts * (counts - 1) / 2
                return numpy.where(others > 0, 1 - lost / (counts * numpy.maximum(others, 1)), 0.5)
            name, k = metric.split("@")[0], min(int(metric.split("@")[1]), self.known.sizes[1])
            gains = numpy.ones(k) if name == "recall" else 1 / numpy.log2(numpy.arange(k) + 2)
            upto = numpy.r_[0, gains.cumsum()]
            found = (upto[numpy.minimum(above + tied, k)] - upto[numpy.minimum(above, k)]) / tied
            best = counts if name == "recall" else upto[numpy.minimum(counts, k)]
            return numpy.add.reduceat(found, starts) / best

        return {metric: float(of_sources(metric).mean()) for metric in metrics}
