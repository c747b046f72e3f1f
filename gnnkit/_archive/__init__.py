"""One versioned, checksummed safetensors file that holds a tree of plain values and tensors."""

from ._container import FileError, FilePath, damaged, read, write

__all__ = ["FileError", "FilePath", "damaged", "read", "write"]
