"""Batch norm on a part. torch's is given no graph and may sit anywhere in a model, so hooks find it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from gnnkit.base import InputError, never_compiled, widened
from gnnkit.messages import Ranks, held, sharing, statistics_for

_hooks: list[Any] = []
_running: dict[nn.Module, TorchFunctionMode] = {}


def hold(sizes: tuple[int, int]) -> None:
    """Note a part's node and edge counts. The hooks exist only while the process holds a part."""
    if not held:
        _hooks.append(modules.register_module_forward_pre_hook(_before))
        _hooks.append(modules.register_module_forward_hook(_after, always_call=True))
    held.append(sizes)


def release(sizes: tuple[int, int]) -> None:
    held.remove(sizes)
    while _hooks and not held:
        _hooks.pop().remove()


@contextlib.contextmanager
def shared(ranks: Ranks) -> Iterator[None]:
    sharing.append(ranks)
    try:
        yield
    finally:
        sharing.pop()


def _before(module: nn.Module, args: Any) -> None:
    if isinstance(module, _BatchNorm) and not isinstance(module, nn.SyncBatchNorm):
        _enter(module, args)


def _after(module: nn.Module, args: Any, out: Any) -> None:
    if isinstance(module, _BatchNorm):
        _leave(module)


@never_compiled
def _enter(module: _BatchNorm, args: Any) -> None:
    rows = args[0].shape[0] if args and isinstance(args[0], Tensor) and args[0].dim() else -1
    if (module.training or module.running_mean is None) and (ranks := statistics_for(module, rows)):
        _running[module] = OverRanks(ranks).__enter__()


@never_compiled
def _leave(module: nn.Module) -> None:
    if module in _running:
        _running.pop(module).__exit__(None, None, None)


class OverRanks(TorchFunctionMode):
    """Replaces only the arithmetic, so the module keeps its own checks, momentum and count."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks = ranks

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.batch_norm:
            return _batch_norm(self.ranks, *args, **kwargs or {})
        return func(*args, **kwargs or {})


@never_compiled
def _batch_norm(
    ranks: Ranks,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    for known in (running_mean, weight):
        if known is not None and len(known) != x.shape[1]:
            raise InputError(f"x has shape {list(x.shape)}, but the batch norm has {len(known)} features")
    by_feature = widened(x).movedim(1, -1)
    rows = by_feature.flatten(0, -2)
    count = int(ranks.total(torch.tensor(len(rows), device=x.device)))
    if count < 2:
        raise InputError(f"batch norm needs at least 2 rows in training, but all ranks together have {count}")
    mean = ranks.total(rows.sum(0)) / count
    gaps = rows - mean
    variance = ranks.total(gaps.square().sum(0)) / count
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean.to(running_mean.dtype), momentum)
            running_var.lerp_((variance * (count / (count - 1))).to(running_var.dtype), momentum)
    scale = (variance + eps).rsqrt()
    out = gaps * (scale if weight is None else scale * weight)
    out = out if bias is None else out + bias
    return out.reshape(by_feature.shape).movedim(-1, 1).to(x.dtype)
