"""One versioned, checksummed safetensors file that holds a tree of plain values and tensors."""

from ._container import as_path, check_replaceable, kind_of, read, write
from ._failures import FileError, FilePath, damaged

__all__ = ["FileError", "FilePath", "as_path", "check_replaceable", "damaged", "kind_of", "read", "write"]
