"""What several commands print: notes on stderr and JSON on stdout, from the first rank only."""

import contextlib
import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

from gnnkit.distributed import Group, join
from gnnkit.jobs import Voice
from gnnkit.training import about

from ._options import flagged


def _join_quietly() -> Group:
    """In torch 2.10, gloo reports each connection on stdout, which would spoil `--json`."""
    if "RANK" not in os.environ:
        return join()
    sys.stdout.flush()
    with open(os.dup(1), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            return join()
        finally:
            os.dup2(kept.fileno(), 1)


@contextlib.contextmanager
def together() -> Iterator[Group]:
    """The ranks that torchrun started, of which only the first prints anything but an error."""
    with (group := _join_quietly()).guard(), contextlib.ExitStack() as stack:
        if group.rank:
            nowhere = stack.enter_context(open(os.devnull, "w", errors="replace"))
            stack.enter_context(contextlib.redirect_stdout(nowhere))
            stack.enter_context(contextlib.redirect_stderr(nowhere))
        yield group


def voice() -> Voice:
    return Voice(spell=flagged)


def assumptions_of(data: Any) -> list[str]:
    """What was assumed in reading, which is also said on stderr."""
    (own := voice()).note(*about(data).get("assumptions", ()))
    return own.notes


def print_json(report: Any) -> None:
    def finite(value: Any) -> Any:  # JSON has no NaN
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(finite(report), default=str))
