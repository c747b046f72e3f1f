"""From a path to bytes, and from bytes to UTF-8 text, within the size limits."""

import codecs
import gzip
import io
import os
import re
import unicodedata
import zlib

from gnnkit._errors import InputError

from .._sources import DatasetError

MAX_BYTES = 2**31
# Sparse 0/1 tables pack about 50-fold. Files that unpack to under _SMALL bytes are exempt.
MAX_EXPANSION = 200
_SMALL = 2**26

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"\x1f\x8b": "gzipped twice",
    b"%PDF-": "a PDF document",
}
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}


def too_large(path: str) -> DatasetError:
    return DatasetError(f"{path} holds more than {MAX_BYTES:,} bytes, the limit for one table")


def read_bytes(path: str) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_BYTES:
                raise too_large(path)
            content = file.read() if size else _read_stream(file, path, None)
        if content.startswith(b"\x1f\x8b"):
            packed = io.BytesIO(content)
            content = _read_stream(gzip.GzipFile(fileobj=packed), path, packed)
    except DatasetError:
        raise
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DatasetError(f"{path} is a damaged or incomplete gzip file ({error}); copy it again") from None
    except (OSError, ValueError) as error:
        raise DatasetError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None
    for start, kind in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise DatasetError(f"{path} is {kind}; unpack it, or save the table as CSV or Parquet")
    return content


def _read_stream(stream: io.BufferedIOBase, path: str, packed: io.BytesIO | None) -> bytes:
    blocks, size = [], 0
    while block := stream.read(2**23):
        size += len(block)
        if size > MAX_BYTES:
            raise too_large(path)
        if packed is not None and size > max(_SMALL, MAX_EXPANSION * packed.tell()):
            raise DatasetError(
                f"{path} unpacks to over {MAX_EXPANSION} times its size, the limit for gzip; "
                "if you trust it, unpack it first"
            )
        blocks.append(block)
    return b"".join(blocks)


def line_at(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1


def decode(content: bytes, path: str, encoding: str | None) -> tuple[bytes, str]:
    """The text as composed UTF-8 with \\n line ends, and the encoding that it had."""
    chosen = encoding or _guess_encoding(content)
    if chosen != "UTF-8" or not content.isascii():
        try:
            text = content.decode(chosen)
        except UnicodeDecodeError as error:
            before = content[: error.start].decode(chosen, "replace")
            line = len(re.findall("\r\n?|\n", before)) + 1
            raise InputError(
                f"{path}, line {line}: byte {content[error.start]:#04x} is not {chosen} text; "
                "save the file as UTF-8 or pass encoding="
            ) from None
        except (LookupError, ValueError):
            raise InputError(f"encoding= is {encoding!r}; expected a name such as utf-8 or cp1252") from None
        content = unicodedata.normalize("NFC", text.lstrip("\ufeff")).encode(errors="replace")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (offset := content.find(b"\0")) >= 0:
        raise InputError(
            f"{path}, line {line_at(content, offset)}: has a NUL byte, so the file is damaged or is not "
            f"{chosen} text; remove it or pass encoding="
        )
    return content, chosen


def _guess_encoding(content: bytes) -> str:
    for mark, name in _MARKS.items():
        if content.startswith(mark):
            return name
    head = content[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 8, 8 * min(even, odd)):
        return "UTF-16-LE" if odd > even else "UTF-16-BE"
    if content.isascii():
        return "UTF-8"
    # Real Windows-1252 text hardly ever holds a valid UTF-8 sequence. A file with many of them and
    # a few bad bytes is damaged UTF-8, which the other reading would garble in silence.
    valid = len(content.decode(errors="ignore").encode())
    plain = len(content.translate(None, bytes(range(128, 256))))
    return "UTF-8" if valid - plain >= len(content) - valid else "Windows-1252"
