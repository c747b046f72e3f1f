"""``gnnkit::run``, the custom operator that stands for a job in compiled and exported programs.

``key``, ``kind`` and ``sizes`` come from `Groups.describe`, and ``job`` is a `Job.text`. The operator checks
the indices and picks the route each time it runs, so a program depends on no index value.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, below_autograd, has_tangents, transforms_active
from gnnkit.structure import checked, unchecked

from . import indices, reductions, softmaxes
from .job import Described, Job, Numbers, Tensors, call_operator
from .plans import read_plan

LIBRARY = torch.library.Library("gnnkit", "DEF")
_JOBS = {job.text: job for module in (indices, reductions, softmaxes) for job in module.JOBS.values()}


def _job(text: str) -> Job:
    return _JOBS.get(text) or read_plan(text)


def _run(key: Tensor, kind: str, sizes: list[int], text: str, tensors: Tensors, numbers: Numbers) -> Tensors:
    job, groups = _job(text), checked(key, kind, sizes)
    if any(t.device != key.device for t in tensors) or not job.fits(groups, tensors, numbers):
        found = ", ".join(f"{list(t.shape)} {t.dtype} on {t.device}" for t in (key, *tensors))
        raise InputError(
            f"gnnkit's {text.split()[0]} in this compiled or exported program was recorded for other inputs "
            f"than {found}. Pass the dtypes and widths that it was traced with, all on one device"
        )
    return list(job.run(groups, tensors, numbers))


def _native(
    key: Tensor, kind: str, sizes: list[int], text: str, tensors: Tensors, numbers: Numbers
) -> Tensors:
    return list(_job(text).native(unchecked(key, kind, sizes), tensors, numbers))


def _fake(key: Tensor, kind: str, sizes: list[int], text: str, tensors: Tensors, numbers: Numbers) -> Tensors:
    return list(_job(text).fake(unchecked(key, kind, sizes), tensors))


def _autograd(
    key: Tensor, kind: str, sizes: list[int], text: str, tensors: Tensors, numbers: Numbers
) -> Tensors:
    job = _job(text)
    # torch.func inside a compiled or exported program cannot enter a Function from here.
    if tensors and (transforms_active() or job.needs_native(tensors)):
        return _native(key, kind, sizes, text, tensors, numbers)
    if any((t.requires_grad and torch.is_grad_enabled()) or has_tangents() for t in tensors):
        return list(Described.apply(job, numbers, key, kind, sizes, *job.guard(tensors)))
    with below_autograd():
        return call_operator(text, unchecked(key, kind, sizes), tensors, numbers)


def _vmap(
    info: Any, dims: Any, key: Tensor, kind: str, sizes: Any, text: str, tensors: Tensors, numbers: Numbers
) -> Any:
    results = list(_job(text).vmap(info.batch_size, (dims[0], *dims[4]), key, kind, sizes, tensors, numbers))
    return results, [0] * len(results)


LIBRARY.define(
    "run(Tensor key, str kind, SymInt[] sizes, str job, Tensor[] tensors, float[] numbers) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)
LIBRARY.impl("run", _run, "CompositeExplicitAutograd")
LIBRARY.impl("run", _autograd, "Autograd")
LIBRARY.impl("run", _native, "Batched")  # the older vmap, behind is_grads_batched
torch.library.register_fake("gnnkit::run", _fake, lib=LIBRARY)
torch.library.register_vmap("gnnkit::run", _vmap, lib=LIBRARY)
