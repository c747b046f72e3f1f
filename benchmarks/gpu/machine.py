"""The steps that need nothing but torch and Triton."""

import os

import torch

from gnnkit import _checks

IS_REHEARSAL = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_REHEARSAL else "cuda"


def hurry_interpreter():
    import pytest

    from tests.interpreter import speed_up_interpreter

    speed_up_interpreter(pytest.MonkeyPatch())


def describe():
    print(", ".join(f"{name} {version}" for name, version in _checks.versions().items() if version))
    if IS_REHEARSAL:
        print("A rehearsal in Triton's interpreter. Its times mean nothing.")
    elif not torch.cuda.is_available():
        return "torch sees no GPU"
    else:
        card = torch.cuda.get_device_properties(0)
        print(f"{card.name}, capability {card.major}.{card.minor}, {card.total_memory >> 30} GiB")
    print(f"{os.cpu_count()} cores")
    return 0


def check_families():
    """What `gnnkit doctor` does for the card."""
    os.environ["GNNKIT_BACKEND"], failures = "triton", 0
    if IS_REHEARSAL:
        hurry_interpreter()
    for found in _checks.check_afresh(torch.empty(0, device=DEVICE).device):
        print(
            f"FAILED {found['family']}: {found['problem']}" if found["problem"] else f"ok {found['family']}"
        )
        failures += bool(found["problem"])
        if IS_REHEARSAL:  # `make test-triton` has the rest
            break
    return int(failures > 0)
