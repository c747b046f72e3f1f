"""One short line for any fields, as `repr` shows them."""

import itertools
from collections.abc import Mapping
from typing import Any

from torch import Tensor

_SHOWN_FIELDS, _SHOWN_CHARACTERS = 10, 40


def listing(fields: Mapping[str, Any]) -> str:
    first = itertools.islice(fields.items(), _SHOWN_FIELDS)
    rest = f", and {len(fields) - _SHOWN_FIELDS} more" if len(fields) > _SHOWN_FIELDS else ""
    return "{" + ", ".join(f"{_short(str(name))}: {summary(value)}" for name, value in first) + rest + "}"


def summary(value: Any) -> str:
    if hasattr(value, "dtype") and (isinstance(value, Tensor) or getattr(value, "ndim", 0) > 0):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, tuple) and len(value) == 2 and not any(isinstance(v, tuple) for v in value):
        return f"({', '.join(map(summary, value))})"
    if isinstance(value, (list, tuple, set, frozenset, Mapping)):
        return f"{type(value).__name__}[{len(value)}]"
    text = repr(value)
    return _short(text) if isinstance(value, str) or text == _short(text) else type(value).__name__


def _short(text: str) -> str:
    fits = len(text) <= _SHOWN_CHARACTERS and "\n" not in text
    return text if fits else text[: _SHOWN_CHARACTERS - 3].partition("\n")[0] + "..."
