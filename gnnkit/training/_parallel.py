"""Keep the ranks' copies of a model equal, and their step the one that a single process would take."""

import contextlib
import functools
from collections.abc import Iterable, Iterator

import numpy
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gnnkit.distributed import Channel, OverRanks
from gnnkit.messages import Ranks

from ._feeds import Feed
from ._modules import trainable
from ._parts import PartFeed
from ._random import seeded

# In one bucket, gradients travel after every exchange of the backward pass, on all ranks alike.
_BUCKET_MEGABYTES = 1024


class _Loss(nn.Module):
    """What DistributedDataParallel wraps. It finds the parameters that were used from the loss, so the
    model may be called in any way, and may have a `decode` and lazy parts that nothing reaches."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(parameters)
        # If every parameter were used, torch would advise the user to change an option that is ours.
        self.unused = nn.Parameter(self.trained[0].new_zeros(1))

    def forward(self, loss: Tensor) -> Tensor:
        return loss


class _Shares(Ranks):
    """The ranks' shares of a mini-batch, to which a stand-in adds nothing."""

    def __init__(self, feed: Feed) -> None:
        self.feed, self.channel = feed, Channel("of a mini-batch")

    def gathered(self, value: Tensor) -> Tensor:
        ones, value = [1] * self.feed.group.size, value * 0 if self.feed.stands_in else value
        return self.channel.swap("a batch norm", value.expand(len(ones), *value.shape), ones, ones)

    def normalise(self, norm: _BatchNorm, x: Tensor) -> Tensor:
        with OverRanks(self) if norm.training else contextlib.nullcontext():
            return type(norm).forward(norm, x)


class Replicas:
    def __init__(self, feed: Feed) -> None:
        self.feed, self.group, model = feed, feed.group, feed.model
        self._copy_first([*model.parameters(), *model.buffers()])
        self._reducer = nn.parallel.DistributedDataParallel(
            _Loss(trainable(model)),
            init_sync=False,
            bucket_cap_mb=_BUCKET_MEGABYTES,
            find_unused_parameters=True,
        )
        # Torch's SyncBatchNorm needs a GPU. A part shares the statistics by itself.
        shares, modules = _Shares(feed), () if isinstance(feed, PartFeed) else model.modules()
        self._norms = {
            norm: functools.partial(shares.normalise, norm)
            for norm in modules
            if isinstance(norm, _BatchNorm) and not isinstance(norm, nn.SyncBatchNorm)
        }

    def _copy_first(self, tensors: Iterable[Tensor]) -> None:
        if known := [tensor.detach() for tensor in tensors if not nn.parameter.is_lazy(tensor)]:
            for own, first in zip(known, self.group.from_first(lambda: known), strict=True):
                own.copy_(first)

    @contextlib.contextmanager
    def epoch(self, number: int) -> Iterator[None]:
        """Each rank's dropout follows from rank 0's generator, so that is all that a checkpoint needs."""
        device = self.feed.device
        generator = torch.Generator().set_state(torch.get_rng_state())
        key = self.group.from_first(lambda: int(torch.randint(2**62, (), generator=generator, device="cpu")))
        seed = numpy.random.SeedSequence([key, number, self.group.rank]).generate_state(1, numpy.uint64)
        for norm, forward in self._norms.items():
            norm.forward = forward  # type: ignore[method-assign]
        try:
            with seeded(int(seed[0]), device):
                yield
        finally:
            for norm in self._norms:
                del norm.forward
        self._copy_first(self.feed.model.buffers())

    def pooled(self, loss: Tensor, y: Tensor) -> tuple[Tensor, Tensor, int]:
        """From this rank's mean loss: what to differentiate, and the whole mini-batch's loss and rows."""
        terms = self.feed.objective.terms(y)
        own = torch.tensor([loss.item() * terms, terms, len(y)], dtype=torch.float64, device="cpu")
        total, all_terms, rows = self.group.sum(own).tolist()
        weighted = loss * (terms * self.group.size / max(all_terms, 1))  # the ranks' gradients are averaged
        return self._reducer(weighted), loss.new_tensor(total) / all_terms, int(rows)
