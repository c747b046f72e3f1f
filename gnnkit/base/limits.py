"""Refuse a size that no memory could hold, which usually comes from a raw id used as a position."""

import ctypes
import os
import sys

import torch
from torch import Tensor

from .errors import InputError

LARGE = 1 << 24  # a smaller size is not looked into


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its own size, then that of the memory
        return int(status[1]) if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else 1 << 40
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_room(name: str, ids: Tensor, rows: int, row_bytes: int) -> None:
    """Raise unless `rows` rows, one for each possible value of `ids`, fit on their device."""
    if rows > LARGE and rows * row_bytes > _memory(ids.device):
        highest = f"{name} goes up to {int(ids.max())}" if ids.numel() else f"{name} is empty"
        raise InputError(
            f"{highest}, and {rows} rows would take {rows * row_bytes / 1e9:,.0f} GB, which is more than "
            "the memory. Ids are positions, counted from 0; renumber them with "
            "torch.unique(ids, return_inverse=True)"
        )
