"""The state of a training run, saved so that it can continue to the same result."""

import time
from pathlib import Path
from typing import Any

import torch

from gnnkit import storage
from gnnkit.base import InputError

# Writing takes at most about this share of the training time.
_OVERHEAD = 0.05
CLASS_WEIGHTS = "weighing of the classes"


class Checkpoint:
    identity: dict[str, Any]  # what a run has to share with the one that it continues
    device: torch.device

    def __init__(self, path: str | Path) -> None:
        self.path, self._due = Path(path), 0.0
        self._found: Any
        kind, self._found = storage.read(self.path) if self.path.exists() else ("checkpoint", None)
        if kind != "checkpoint":  # writing would destroy it
            raise InputError(f"{self.path} holds a {kind}, not a checkpoint; choose another file")

    @property
    def is_unweighted(self) -> bool:
        """Whether the file predates class weights. Its run used none, and edge weights only if asked."""
        return self._found is not None and CLASS_WEIGHTS not in self._found["identity"]

    @property
    def is_standardised(self) -> bool | None:
        """Whether the file's run scaled its targets, if there is a file."""
        return None if self._found is None else not self._found["identity"]["task or metric"][2]

    def _generators(self) -> list[Any]:
        return [torch, *([] if self.device.type == "cpu" else [torch.get_device_module(self.device)])]

    def write(self, state: dict[str, Any], is_last: bool) -> None:
        if (start := time.monotonic()) >= self._due or is_last:
            cpu, *others = self._generators()
            random = [cpu.get_rng_state(), *(other.get_rng_state(self.device) for other in others)]
            storage.write(self.path, "checkpoint", {**state, "identity": self.identity, "random": random})
            self._due = start + (time.monotonic() - start) / _OVERHEAD

    def read(self) -> dict[str, Any] | None:
        """The state, if there is one, with the random generators set to continue from it."""
        state, self._found = self._found, None
        if state is None:
            return None
        if changed := [name for name, value in self.identity.items() if state["identity"].get(name) != value]:
            raise InputError(
                f"{self.path} is from a run with another {changed[0]}; resume with that run's data and "
                "settings, or delete the file to start again"
            )
        cpu, *others = self._generators()
        cpu.set_rng_state(state["random"][0])
        for other, saved in zip(others, state["random"][1:], strict=False):
            other.set_rng_state(saved, self.device)
        return state
