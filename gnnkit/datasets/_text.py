"""A user's bytes as text."""

import re

from gnnkit.base import InputError

from ._sources import DatasetError

# With other code pages among these, a name such as Zoë is often taken for Cyrillic.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# What another script, or UTF-8 with a damaged byte, looks like in Windows-1252.
_GARBLED = re.compile(rb"[\x80-\xff]{4}|[\xc2-\xc5][\x80-\xbf]")


def decoded(
    content: bytes, label: object, encoding: str | None = None, has_option: bool = False
) -> tuple[str, str]:
    """The text with \\n line ends, and the name of its encoding.

    With `has_option`, the caller takes `encoding=`, so bad text is a mistake in the call, not a damaged file.
    """
    import chardet

    kind, option = (InputError, " or pass encoding=") if has_option else (DatasetError, "")
    most = 2**16 if (is_ascii := content.isascii()) else 2**31
    name = encoding or ("utf-8" if is_ascii and b"\0" not in content else None)  # UTF-16 has NUL bytes
    name = name or chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=most)["encoding"]
    if not name or (not encoding and name == "Windows-1252" and _GARBLED.search(content)):
        name = "utf-8"  # which fails below, at the byte to blame
    try:
        text = content.decode(name)
    except UnicodeDecodeError as error:
        line = len(content[: error.start + 1].splitlines())
        cause = f"byte {content[error.start]:#04x} is not {name.upper()} text"
        raise kind(f"{label}, line {line}: {cause}; save the file as UTF-8{option}") from None
    except (LookupError, ValueError):
        given = "encoding=" if has_option else f"{label}, line 1: its encoding"
        raise kind(f"{given} is {encoding!r}; expected a name such as utf-8 or cp1252") from None
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if (offset := text.find("\0")) >= 0:
        line = text.count("\n", 0, offset) + 1
        raise kind(f"{label}, line {line}: has a NUL byte, so it is not text; remove it{option}")
    return text, name
