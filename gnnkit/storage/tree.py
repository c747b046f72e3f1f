"""A tree as JSON and named tensors. The JSON is itself a tensor, since a header's size is limited."""

import json
import math
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe

from . import sparse

Tree = dict[str, Any]

_MAX_DEPTH = 100
# Tensors after so many share one entry, which keeps the header small.
_MAX_ENTRIES = 10_000
_PLAIN = {str, float, bool, type(None)}
DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")
}
# What every supported release of safetensors has a name for. Other dtypes are stored as bytes.
_NATIVE = {"float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"}


def pack(tree: Any, root: str) -> dict[str, Tensor]:
    """The entries of a file. Errors call the tree `root`."""
    packer = _Packer(root)
    text = json.dumps(packer.node(tree), ensure_ascii=False, check_circular=False, separators=(",", ":"))
    # JSON's own escapes would join two lone surrogates into one character.
    packer.entries["tree"] = _bytes(bytearray(text.encode("utf-8", "surrogatepass")))
    if packer.rest:
        packer.entries["rest"] = torch.cat(packer.rest)
    return packer.entries


def unpack(entries: dict[str, bytearray]) -> Any:
    """The tree of a file's entries, which are used up. Malformed content raises any Exception."""
    return _Unpacker(entries).value(json.loads(entries.pop("tree").decode("utf-8", "surrogatepass")))


def _bytes(buffer: Any) -> Tensor:
    return torch.from_numpy(numpy.frombuffer(buffer, numpy.uint8))


class _Packer:
    def __init__(self, root: str) -> None:
        self.root = root
        self.path: list[Any] = []
        self.entries: dict[str, Tensor] = {}
        self.rest: list[Tensor] = []
        self.addresses: set[int] = set()

    def node(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if type(value) is int:
            return value if value.bit_length() <= 64 else {"int": hex(value)}
        if isinstance(value, list):
            return self._list(value)
        if isinstance(value, tuple):
            return {"tuple": self._list(value)}
        if isinstance(value, dict):
            for key in value:
                if type(key) not in (str, int) and not isinstance(key, (numpy.str_, numpy.integer)):
                    raise self._refusal(f"a dict with the key {key!r}", "use strings or integers as keys")
            return {"dict": [self._list(list(value)), self._children(value.items())]}
        if isinstance(value, range):
            return {"range": self._list([value.start, value.stop, value.step])}
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, numpy.str_):
            return {"numpy_str": str.__str__(value)}
        if isinstance(value, numpy.generic):
            return {"scalar": self._array(numpy.asarray(value))}
        if type(value) in (numpy.ndarray, numpy.memmap):
            return self._array(value)
        raise self._refusal(
            describe(value), "convert it to numbers, strings, tensors, arrays, lists, tuples or dicts"
        )

    def _list(self, values: Any) -> Any:
        """Long lists of ids are of one type, and need no call for each item."""
        kinds = set(map(type, values))
        if kinds <= _PLAIN or (kinds == {int} and min(values) >= -(2**63) and max(values) < 2**64):
            return values
        if len(kinds) == 1 and issubclass(kinds.pop(), numpy.number) and values[0].dtype.kind != "m":
            return {"scalars": self._array(numpy.array(values))}
        return self._children(enumerate(values))

    def _children(self, items: Any) -> list[Any]:
        if len(self.path) == _MAX_DEPTH:
            raise InputError(
                f"{self._place(self.path[:4])} contains itself or is nested over {_MAX_DEPTH} deep; "
                "flatten it"
            )
        nodes = []
        self.path.append(None)
        for self.path[-1], value in items:
            nodes.append(self.node(value))
        self.path.pop()
        return nodes

    def _tensor(self, value: Tensor) -> Any:
        if torch.nn.parameter.is_lazy(value) or value.is_meta:
            raise self._refusal("a lazy or meta tensor, without values", "give it values first")
        if value.is_quantized or value.is_nested:
            raise self._refusal("a quantized or nested tensor", "use .dequantize() or .unbind()")
        value, shape = value.detach(), list(value.shape)
        if value.layout in sparse.NAMES:
            try:
                parts = sparse.parts_of(value.cpu())
            except (RuntimeError, ValueError) as error:
                raise self._refusal(
                    "a sparse tensor with invalid indices", "build it with check_invariants=True to see why"
                ) from error
            return {sparse.NAMES[value.layout]: [shape, *self._list(parts)]}
        if value.layout is not torch.strided:
            raise self._refusal(f"a tensor of layout {value.layout}", "use .to_dense()")
        if type(value) is not Tensor:
            value = torch.empty(shape, dtype=value.dtype, device="cpu").copy_(value)
        flat = value.cpu().resolve_conj().resolve_neg().contiguous().as_strided([value.numel()], [1])
        # safetensors refuses tensors whose storages start at one address. Through NumPy, a view's
        # storage starts where the view does, so few need a copy.
        if flat.data_ptr() in self.addresses:
            flat = flat.clone()
        self.addresses.add(flat.data_ptr())
        raw = flat.view(torch.uint8).numpy()
        dtype = str(value.dtype).removeprefix("torch.")
        entry = torch.from_numpy(raw)
        if dtype in _NATIVE and raw.size:
            entry = entry.view(value.dtype).view(shape)
        return {"tensor": [dtype, shape, self._store(entry)]}

    def _array(self, value: numpy.ndarray) -> Any:
        shape, dtype = list(value.shape), value.dtype
        if dtype.kind in "OT":
            tag = "objects" if dtype.kind == "O" else "strings"
            return {tag: [shape, self._list(value.reshape(-1).tolist())]}
        if dtype.hasobject or not dtype.itemsize:
            raise self._refusal(f"an array of dtype {dtype}", "save each of its fields as an array")
        description = numpy.lib.format.dtype_to_descr(dtype)
        return {"array": [description, shape, self._store(_bytes(bytearray(value.tobytes())))]}

    def _store(self, entry: Tensor) -> str | None:
        if not entry.numel():
            return None
        if len(self.entries) == _MAX_ENTRIES:
            self.rest.append(entry.view(-1).view(torch.uint8))
            return "rest"
        steps = (key if isinstance(key, str) else _shown(key) for key in self.path)
        name = ("/" + "/".join(steps))[:200].encode("utf-8", "replace").decode()
        while name in self.entries:
            name += f"#{len(self.entries)}"
        self.entries[name] = entry
        return name

    def _place(self, path: list[Any]) -> str:
        return self.root + "".join(f"[{_shown(key)}]" for key in path)

    def _refusal(self, what: str, fix: str) -> InputError:
        return InputTypeError(f"{self._place(self.path)} is {what}, which cannot be saved; {fix}")


def _shown(key: Any) -> str:
    return hex(key)[:40] if type(key) is int and key.bit_length() > 64 else repr(key)


class _Unpacker:
    """Each stored byte is handed out once, so a small file cannot ask for much memory."""

    def __init__(self, entries: dict[str, bytearray]) -> None:
        self.entries = entries
        self.rest = memoryview(entries.pop("rest", bytearray()))

    def value(self, node: Any) -> Any:
        if type(node) is list:
            return node if {list, dict}.isdisjoint(map(type, node)) else [self.value(n) for n in node]
        if type(node) is not dict:
            return node
        ((tag, body),) = node.items()
        match tag:
            case "tuple":
                return tuple(self._list(body))
            case "dict":
                return _dict(self._list(body[0]), self._list(body[1]))
            case "int":
                return int(body, 16)
            case "range":
                return range(*self._list(body))
            case "tensor":
                return self._tensor(*body)
            case "array":
                return self._array(*body)
            case "scalar":
                return self._one_array(body, 0)[()]
            case "scalars":
                return list(self._one_array(body, 1))
            case "numpy_str" if type(body) is str:
                return numpy.str_(body)
            case "objects" | "strings":
                items = self._list(body[1])
                array = numpy.fromiter(items, object, len(items)).reshape(checked_shape(body[0]))
                return array if tag == "objects" else array.astype("T")
            case _ if tag in sparse.LAYOUTS:
                parts = [part if type(part) is bool else self._tensor(*part["tensor"]) for part in body[1:]]
                return sparse.assemble(sparse.LAYOUTS[tag], checked_shape(body[0]), parts)
        raise ValueError(f"it has a value of the unknown type {tag!r}")

    def _list(self, node: Any) -> list[Any]:
        if type(value := self.value(node)) is not list:
            raise ValueError(f"it has a value {describe(value)} in place of a list")
        return value

    def _one_array(self, node: Any, axes: int) -> numpy.ndarray:
        array = self._array(*node["array"])
        if array.ndim != axes:
            raise ValueError(f"it has NumPy scalars of shape {list(array.shape)}")
        return array

    def _take(self, name: str | None, size: int) -> Tensor:
        if name == "rest":
            found, self.rest = self.rest[:size], self.rest[size:]
        else:
            found = memoryview(bytearray() if name is None else self.entries.pop(name, bytearray()))
        if len(found) != size:
            raise ValueError(f"its entry {name!r} does not have the size that its shape needs")
        return _bytes(found)

    def _tensor(self, dtype_name: str, shape: Any, name: str | None) -> Tensor:
        if dtype_name not in DTYPES:
            raise ValueError(f"it has the dtype {dtype_name!r}, which torch {torch.__version__} lacks")
        dtype = DTYPES[dtype_name]
        raw = self._take(name, math.prod(checked_shape(shape)) * dtype.itemsize)
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        if raw.numel():
            tensor.view(-1).view(torch.uint8).copy_(raw != 0 if dtype is torch.bool else raw)
        return tensor

    def _array(self, description: Any, shape: Any, name: str | None) -> numpy.ndarray:
        dtype = numpy.lib.format.descr_to_dtype(_description(description))
        if dtype.hasobject or not dtype.itemsize:
            raise ValueError(f"it has an array of dtype {dtype}")
        raw = self._take(name, math.prod(checked_shape(shape)) * dtype.itemsize)
        return numpy.frombuffer(bytearray(raw.numpy().data), dtype).reshape(shape)


def checked_shape(shape: Any) -> list[int]:
    if type(shape) is not list or len(shape) > 64 or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError("it has a shape that is not a list of sizes")
    return shape


def _description(node: Any) -> Any:
    """NumPy's description of a dtype, with the tuples that JSON made lists of."""
    if type(node) is str:
        return node
    return [
        (
            tuple(name) if type(name) is list else name,
            _description(kind),
            *(tuple(checked_shape(s)) for s in shape),
        )
        for name, kind, *shape in node
    ]


def _dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    if not all(isinstance(key, (str, int, numpy.integer)) for key in keys):
        raise ValueError("it has a dict whose keys are not strings or integers")
    # Integers can be chosen to share a hash, and then a dict takes quadratic time to fill.
    if len(keys) - len(set(map(hash, keys))) > 1000 + len(keys) // 1000:
        raise ValueError("it has a dict whose keys collide")
    return dict(zip(keys, values, strict=True))
