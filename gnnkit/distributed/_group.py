"""The processes of one job: joining them, passing values between them, and failing together."""

import atexit
import contextlib
import datetime
import io
import os
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gnnkit.base import FileError, InputError

from ._swap import carrier_for, local_gpu

_TIMEOUT = datetime.timedelta(minutes=30)
# How long a rank that fails waits for the others to meet the same error.
_GRACE_SECONDS = 3.0
# While `Group.guard` is active: the key in the group's store under which a rank that fails says why.
_guarded: list[str] = []


class Group(NamedTuple):
    """Every rank must call the same methods in the same order. In a group of one they cost nothing."""

    rank: int = 0
    size: int = 1

    def share(self, count: int) -> slice:
        """This rank's part of so many items."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's tree of plain values and tensors. Tensors that travel arrive on the CPU."""
        if self.size == 1:
            return [value]
        buffer, carrier = io.BytesIO(), carrier_for(torch.device("cpu"))
        torch.save(value, buffer)
        own = torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8).to(carrier)
        lengths = [torch.zeros(1, dtype=torch.int64, device=carrier) for _ in range(self.size)]
        dist.all_gather(lengths, torch.tensor([len(own)], device=carrier))
        parts = [own if rank == self.rank else own.new_empty(int(n)) for rank, n in enumerate(lengths)]
        for rank, part in enumerate(parts):
            dist.broadcast(part, rank)
        files = (io.BytesIO(part.cpu().numpy().data) for part in parts)
        return [torch.load(file, map_location="cpu", weights_only=True) for file in files]

    def joined(self, rows: Tensor) -> Tensor:
        """All ranks' rows, however many each has, in the order of the ranks."""
        return rows if self.size == 1 else torch.cat(self.gather(rows.detach().to("cpu", copy=True)))

    def sum(self, value: Tensor) -> Tensor:
        if self.size == 1:
            return value
        total = value.detach().to(carrier_for(value.device), memory_format=torch.contiguous_format, copy=True)
        dist.all_reduce(total)
        return total.to(value.device)

    def from_first(self, make: Callable[[], Any]) -> Any:
        """What `make` gives on rank 0, which alone calls it. Bad input or a bad file raises everywhere."""
        if self.size == 1:
            return make()
        try:
            value = None if self.rank else make()
        except (InputError, OSError) as error:
            self.gather((None, (isinstance(error, OSError), str(error))))
            raise
        value, problem = self.gather((value, None))[0]
        if problem is not None:
            raise (FileError if problem[0] else InputError)(f"on rank 0, {problem[1]}")
        return value

    def check_same(self, facts: dict[str, Any]) -> None:
        first, *others = self.gather({name: repr(value) for name, value in facts.items()})
        for rank, other in enumerate(others, 1):
            for name in {**first, **other}:
                if (own := other.get(name, "none")) != (usual := first.get(name, "none")):
                    values = f" ({own} against {usual})" if len(own + usual) < 60 else ""
                    raise InputError(
                        f"rank {rank} has another {name} than rank 0{values}; every process must be given "
                        "the same data, model and settings"
                    )

    def place(self, device: torch.device) -> torch.device:
        """This process's own GPU in place of the default one."""
        if self.size == 1 or device.type != "cuda":
            return device
        if not device.index and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", local_gpu())
        if device.index is not None:
            torch.cuda.set_device(device)
        return torch.device("cuda", torch.cuda.current_device())

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """A block in which an error on one rank is an error on all, even if that process lives on.

        After an error that every rank met by itself, the group can be used again.
        """
        if self.size == 1 or _guarded:
            yield
            return
        with _explained(""):
            _guarded.append(self.from_first(lambda: f"gnnkit/{uuid.uuid4().hex}"))
        try:
            with _explained(_guarded[0]):
                try:
                    yield
                except Exception as error:
                    self._give_up(_guarded[0], error)
                    raise
                self.gather(None)  # no rank reports success while another fails
        finally:
            _guarded.clear()

    def _give_up(self, key: str, error: Exception) -> None:
        with contextlib.suppress(RuntimeError):  # the store is gone if its host is
            if not _is_lost_contact(error):
                store, end = _store(), time.monotonic() + _GRACE_SECONDS
                store.compare_set(key, "", f"rank {self.rank} failed with {type(error).__name__}: {error}")
                store.add(f"{key}/count", 1)
                while time.monotonic() < end:
                    if store.add(f"{key}/count", 0) == self.size:
                        return
                    time.sleep(0.01)
        self._hang_up()

    def _hang_up(self) -> None:
        """Gloo's abort leaves the others waiting, but a receive that times out closes every connection."""
        for rank in range(self.size) if "cpu:gloo" in dist.get_backend_config() else ():
            with contextlib.suppress(RuntimeError):
                if rank != self.rank:
                    work: Any = dist.irecv(torch.zeros(1, device="cpu"), rank, tag=2**30)
                    work.wait(datetime.timedelta(milliseconds=1))


def _store() -> Any:
    world: Any = dist.group.WORLD
    return world.get_group_store()


def _is_lost_contact(error: Exception) -> bool:
    is_gloo = type(error) is RuntimeError and ("gloo/" in str(error) or "pair closure" in str(error))
    return is_gloo or isinstance(error, dist.DistError)


@contextlib.contextmanager
def _explained(key: str) -> Iterator[None]:
    """Say why a connection closed, if the rank that closed it left word under `key`."""
    try:
        yield
    except RuntimeError as error:
        if not _is_lost_contact(error):
            raise
        cause = "lost contact with another process of the job; see its output, and start all of them again"
        with contextlib.suppress(RuntimeError):
            if key and _store().check([key]):
                cause = _store().get(key).decode(errors="replace")
        raise dist.DistError(cause) from error


def join() -> Group:
    """The default process group, which is started if torchrun's environment describes one."""
    if not dist.is_available():
        return Group()
    if not dist.is_initialized():
        if "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
            return Group()
        if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
            raise InputError(
                f"RANK and WORLD_SIZE are set, but {missing[0]} is not; start the processes with torchrun, "
                "or unset those two"
            )
        has_gpus = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo", timeout=_TIMEOUT)
        atexit.register(_leave)
    return Group(dist.get_rank(), dist.get_world_size())


def _leave() -> None:
    if dist.is_initialized():  # gloo's threads would abort the interpreter as it shuts down
        dist.destroy_process_group()
