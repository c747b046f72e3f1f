"""One versioned, checksummed safetensors file that holds a tree of plain values and tensors."""

from ._container import FileError, FilePath, as_path, damaged, read, write

__all__ = ["FileError", "FilePath", "as_path", "damaged", "read", "write"]
