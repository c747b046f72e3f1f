"""A module as a tree of plain values and tensors, and back."""

from ._configuration import TooNew
from ._models import NeedsInstance, pack_model, unpack_model
from ._weights import Mismatch
