"""A user's file: its text, its errors, and what was assumed in reading it."""

import codecs
from pathlib import Path
from typing import Any

from gnnkit._errors import InputTypeError

from .._sources import DatasetError
from .._unpack import read_bytes

# Formats that become one Python object for each element take ten times their size, or more.
MAX_MARKUP_BYTES = 2**28
MAX_DEPTH = 100
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def check_flag(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, bool):
        raise InputTypeError(f"{name} is {value!r}; expected True, False or None")


def shown(text: str) -> str:
    """A value from a file, fit for a one-line message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


class Source:
    def __init__(self, path: Path, limit: int | None = None) -> None:
        self.path, self.content = path, read_bytes(path, limit)
        self.assumptions: list[str] = []

    def error(self, line: int | None, problem: str) -> DatasetError:
        return DatasetError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def assume(self, sentence: str) -> None:
        if sentence not in self.assumptions:
            self.assumptions.append(sentence)

    def text(self) -> str:
        """The decoded content, with every line ending as a newline."""
        content, zeros = self.content, [byte == 0 for byte in self.content[:4]]
        unmarked = {(0, 1, 0, 1): "utf-16-le", (1, 0, 1, 0): "utf-16-be"}.get(tuple(zeros))  # type: ignore[arg-type]
        encoding = next((name for mark, name in _MARKS if content.startswith(mark)), unmarked)
        try:
            text = content.decode(encoding or "utf-8")
        except UnicodeDecodeError as error:
            # Windows-1252 would garble any UTF-8 in the file, so a mixture is refused.
            if encoding or not content.decode("utf-8", "ignore").isascii():
                line = len(content[: error.start + 1].splitlines())
                raise self.error(line, f"it is not valid {error.encoding} text. Save it as UTF-8") from None
            text = content.decode("cp1252", "replace")
            self.assume(f"{self.path.name} is not UTF-8, so it is read as Windows-1252.")
        text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
        if (position := text.find("\0")) >= 0:
            raise self.error(text.count("\n", 0, position) + 1, "it holds a zero byte, so it is not text")
        return text
