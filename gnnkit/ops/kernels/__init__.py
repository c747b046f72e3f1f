"""The back ends. Private: tensors in, tensors out, and no checks.

Every back end is a module with the same functions. `reference` documents those that work on an
index; the CSR ones, which it has no use for, are:

``segment(csr, src, reduction, arg_dtype) -> (out, arg)``
    Reduce ``src [B, E, F]`` to ``[B, N, F]``. ``arg`` is the winning item, or E for an empty group.
``spmm(csr, cols, x, weight, combine, reduction, arg_dtype) -> (out, arg)``
    Reduce ``x[cols[p]] [H, C]``, times or plus ``weight[item] [H]``, over each row's positions p.
    ``arg`` is the winning edge, or without a weight the winning row of ``x``.
``softmax(csr, src, mode, eps)``, ``softmax_backward(csr, out, grad)``
    ``mode`` is "softmax", "log_softmax" or "logsumexp".
``can_attend(x)``, ``attend(...)``, ``attend_backward(...)``
    Fused additive attention. A back end may leave these out.
``prefers_scatter(length, width)``
    Whether an unsorted index that is used once is better scattered than sorted.
"""

import functools
import os
from types import ModuleType

from torch import Tensor

from gnnkit._errors import InputError

from . import reference

_CHOICES = ("auto", "numba", "reference")


def forced() -> str | None:
    """The back end that GNNKIT_BACKEND names, if it names one."""
    choice = os.environ.get("GNNKIT_BACKEND") or "auto"
    if choice not in _CHOICES:
        raise InputError(f"GNNKIT_BACKEND is {choice!r}; expected one of {', '.join(_CHOICES)}")
    return None if choice == "auto" else choice


@functools.cache
def _cpu() -> ModuleType:
    from . import cpu

    return cpu


def backend_for(tensor: Tensor) -> ModuleType:
    choice = forced()
    if choice == "reference":
        return reference
    if tensor.is_cpu:
        return _cpu() if tensor.dtype in _cpu().DTYPES else reference
    if choice is not None:
        raise InputError(f"GNNKIT_BACKEND={choice} cannot run tensors on {tensor.device}")
    return reference
