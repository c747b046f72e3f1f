"""The one collective under a partitioned graph: a differentiable all-to-all, with a check before it."""

import itertools
import math
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gnnkit.base import InputError, has_tangents, is_opaque, is_traced, transforms_active

_TEXT_BYTES = 1024


def carrier_for(device: torch.device) -> torch.device:
    """The device from which the process group can send a tensor that is on `device`."""
    backends = dict(pair.split(":") for pair in dist.get_backend_config().split(","))
    if backends.get(device.type, "gloo") != "gloo":
        return device
    return torch.device("cpu") if "cpu" in backends else _own_gpu()


def local_gpu() -> int:
    """The number of this process's GPU: ``LOCAL_RANK``, or without it the ranks take the GPUs in turn."""
    count = torch.cuda.device_count()
    index = int(os.environ.get("LOCAL_RANK") or dist.get_rank() % count) if count > 1 else 0
    if index and index >= count:
        raise InputError(
            f"LOCAL_RANK is {index}, but this machine has {count} GPUs; start one process for each, with "
            "--nproc-per-node gpu"
        )
    return index


def _own_gpu() -> torch.device:
    """GPU 0 is current on every rank until one is set, and NCCL refuses two ranks on one GPU."""
    if not torch.cuda.current_device():
        bound = getattr(dist.group.WORLD, "bound_device_id", None)
        torch.cuda.set_device(bound or torch.device("cuda", local_gpu()))
    return torch.device("cuda", torch.cuda.current_device())


def all_to_all(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    """Send the next ``sent[r]`` rows to each rank r, and join the ``received[r]`` from each."""
    carrier, width = carrier_for(rows.device), math.prod(rows.shape[1:]) * rows.element_size()
    given = torch.empty(rows.shape, dtype=rows.dtype, device=carrier).copy_(rows)
    out = given.new_empty(sum(received), *rows.shape[1:])
    # As bytes, since each back end lacks some dtypes.
    dist.all_to_all_single(
        out.view(-1).view(torch.uint8),
        given.view(-1).view(torch.uint8),
        [count * width for count in received],
        [count * width for count in sent],
    )
    return out.to(rows.device)


def texts(own: str) -> list[str]:
    """Every rank's short text. Its size is fixed, so ranks that are out of step can still compare."""
    ones = [1] * dist.get_world_size()
    content = bytearray(own.encode(errors="replace")[:_TEXT_BYTES].ljust(_TEXT_BYTES, b"\0"))
    rows = all_to_all(torch.frombuffer(content, dtype=torch.uint8).expand(len(ones), -1), ones, ones)
    return [row.tobytes().rstrip(b"\0").decode(errors="replace") for row in rows.numpy()]


def out_of_step(steps: list[str], rank: int) -> InputError:
    return InputError(
        f"the ranks are out of step: rank 0 is at [{steps[0]}], but rank {rank} is at [{steps[rank]}]. "
        "Every rank must run the same layers in the same order, forward and backward, on tensors of the "
        "same dtype, width and requires_grad"
    )


class Channel:
    """Numbers the transfers of one partition, and has the ranks agree on each before it starts.

    Given sizes that differ, gloo aborts the process and NCCL hangs; given equal ones by chance, both
    would mix up two tensors.
    """

    def __init__(self, name: str) -> None:
        self._name, self._numbers = name, itertools.count(1)

    def swap(self, what: str, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        if transforms_active() or has_tangents() or is_traced():
            raise InputError(
                "torch.func, forward-mode derivatives and export cannot pass between processes; on a part, "
                "use backward() or torch.autograd.grad"
            )
        return self._agreed(f"step {next(self._numbers)}, {what}", rows, sent, received)

    def _agreed(self, step: str, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        is_tracked = torch.is_grad_enabled() and rows.requires_grad
        kind = f"{rows.dtype} rows of shape {list(rows.shape[1:])}, requires_grad={is_tracked}"
        steps = texts(f"{step}: {kind}, partition {self._name}")
        for rank, other in enumerate(steps):
            if other != steps[0]:
                raise out_of_step(steps, rank)
        return _Swap.apply(rows, self, step, sent, received)


class _Swap(torch.autograd.Function):
    """Its transpose is the same transfer the other way, so derivatives of every order follow."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, channel: Channel, step: str, sent: list[int], received: list[int]
    ) -> Tensor:
        ctx.channel, ctx.step, ctx.sent, ctx.received = channel, step, sent, received
        return all_to_all(rows, sent, received)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if is_traced() or is_opaque(grad):
            raise InputError("batched gradients cannot pass between processes; take them one at a time")
        back = ctx.channel._agreed(f"the gradient of {ctx.step}", grad, ctx.received, ctx.sent)
        return back, None, None, None, None
