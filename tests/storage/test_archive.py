import copy
import os
import pickle
import re

import numpy
import pytest
import safetensors.torch
import torch

from gnnkit import FileError
from gnnkit.base.errors import InputError
from gnnkit.storage import read, write

from .support import assert_same, forge

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:ComplexHalf")

GRID = torch.arange(24.0).view(4, 6)
DTYPES = "float64 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 uint64 bool complex64 complex128"
TREES = {
    "plain": lambda: [None, True, 0, -(2**63), 2**64, -(10**5000), 0.1, -0.0, 5e-324, "", "Zoë\0\n"],
    "huge ints": lambda: [1, 10**5000],
    "not finite": lambda: (float("nan"), float("inf"), -float("inf")),
    "surrogates": lambda: {"\ud800": [chr(0xD83D) + chr(0xDE00), "😀"], chr(0xDFFF): GRID},
    "keys": lambda: {1: GRID, "1": GRID + 1, 10**5000: GRID, "tree": {}, "__metadata__": (), "tuple": []},
    "ranges": lambda: [range(0), range(9, -4, -3), range(10**30), [(0, ("a", 1)), (1, ())]],
    "numpy scalars": lambda: [
        numpy.float32(0.1), numpy.float64(2), numpy.bool_(True), numpy.str_("a\0"), numpy.str_(""),
        numpy.datetime64("2020-01-02"), numpy.bytes_(b"x"), list(numpy.arange(3, dtype="uint8")),
        (numpy.int64(1), numpy.int64(2)), {numpy.int32(4): 1},
    ],
    "arrays": lambda: [
        GRID.numpy().T, numpy.array(3), numpy.zeros((0, 2)), numpy.array(["a", "Zoë"]),
        numpy.arange(3, dtype=">i4"), numpy.array([[None, "a"], [1, 2.5]], dtype=object),
        numpy.array([(1, 2.0)], dtype=[("a", "i2"), ("b", "f8")]), numpy.array([1], dtype="m8[s]"),
        numpy.ones(2, dtype=[("a", [("b", "u1")]), ("c", "f4", (2, 2))]),
    ],
    "dtypes": lambda: [GRID.to(getattr(torch, n)) for n in [*DTYPES.split(), "float8_e4m3fn", "complex32"]],
    "views": lambda: [
        GRID, GRID, GRID.T, GRID[1:], GRID[1, 2], GRID[:1, 3], GRID[:0], GRID[0].expand(3, 6),
        (GRID * 1j).conj(), (GRID * 1j).conj().imag, torch.tensor(True), torch.empty(0, 3, dtype=torch.int64),
    ],
    "sparse": lambda: [
        GRID.to_sparse(), GRID.to_sparse(1), GRID.to_sparse_csr(), GRID.to_sparse_csc(),
        GRID.to_sparse_bsr((2, 2)), GRID.to_sparse_bsc((2, 3)), (GRID * 0).to_sparse_csr(),
        torch.sparse_coo_tensor([[1, 1, 0]], [1.0, 2.0, 3.0], (2,), check_invariants=True),
        (GRID * 0).to_sparse(),
    ],
    "root tensor": lambda: GRID,
}  # fmt: skip


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.safetensors"


@pytest.mark.parametrize("entries", [10_000, 1])
@pytest.mark.parametrize("name", TREES)
def test_round_trip(path, name, entries, monkeypatch):
    monkeypatch.setattr("gnnkit.storage.tree._MAX_ENTRIES", entries)
    write(path, "test", TREES[name]())
    assert_same(read(path), ("test", TREES[name]()))
    assert len(safetensors.torch.load_file(path)) <= entries + 2


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
def test_compressed_indices_in_any_order_as_scipy_allows(path, layout):
    parts = [0, 3, 4], [1, 0, 1, 0], [1.0, 2.0, 4.0, 8.0]
    write(path, "test", torch.sparse_compressed_tensor(*parts, (2, 2), layout=layout, check_invariants=False))
    expected = torch.tensor([[2.0, 5.0], [8.0, 0.0]])
    assert_same(
        read(path)[1], (expected if layout is torch.sparse_csr else expected.T).to_sparse(layout=layout)
    )


def test_an_optimiser_continues_exactly(path):
    def step(model, optimiser):
        optimiser.zero_grad()
        model(GRID).square().sum().backward()
        optimiser.step()

    model = torch.nn.Linear(6, 2)
    optimiser = torch.optim.Adam(model.parameters())
    step(model, optimiser)
    write(path, "checkpoint", optimiser.state_dict())
    twin = copy.deepcopy(model)
    resumed = torch.optim.Adam(twin.parameters(), lr=5)
    resumed.load_state_dict(read(path)[1])
    step(model, optimiser)
    step(twin, resumed)
    assert torch.equal(model.weight, twin.weight)


def test_tensors_are_independent_of_the_file_and_of_each_other(path):
    write(path, "test", [GRID, torch.nn.Parameter(GRID), GRID.numpy()])
    first, second, array = read(path)[1]
    path.write_bytes(b"")
    first += 1
    array += 2
    assert_same([first, second, array], [GRID + 1, GRID, GRID.numpy() + 2])


def test_ids_beyond_the_header_limit(path):
    ids = ["x" * 1000 + str(n) for n in range(101_000)]
    write(path, "test", ids)
    assert path.stat().st_size > 100_000_000
    assert read(path)[1] == ids
    path.unlink()


def test_safetensors_reads_the_tensors_by_name(path):
    write(path, "test", {"weights": {"lin.weight": GRID.bfloat16()}})
    assert_same(safetensors.torch.load_file(path)["/weights/lin.weight"], GRID.bfloat16())


def _cycle():
    loop = []
    loop += [loop, loop]
    return loop


@pytest.mark.parametrize(
    "value",
    [
        {1}, b"", len, 1j, {(1, 2): 0}, torch.empty(1, device="meta"), torch.nn.UninitializedParameter(),
        numpy.array([{1}]), numpy.ma.array([1]), re.IGNORECASE, _cycle(),
        torch.sparse_coo_tensor([[5]], [1.0], (2,), check_invariants=False),
    ],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_other_values_are_refused_by_place_and_the_old_file_stays(path, value):
    write(path, "test", 1)
    with pytest.raises(InputError, match=re.escape("test['a'][1]")):
        write(path, "test", {"a": [GRID, value]})
    assert read(path) == ("test", 1)
    assert os.listdir(path.parent) == [path.name]


def test_every_truncation_and_flipped_bit_is_noticed(path):
    write(path, "test", {"x": torch.ones(2)})
    whole = path.read_bytes()
    variants = [whole[:n] for n in range(len(whole))] + [whole + b" "]
    for at in range(len(whole)):
        variants += [whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :] for bit in range(8)]
    with path.open("r+b", buffering=0) as file:
        for content in variants:
            file.seek(0)
            file.write(content)
            file.truncate()
            with pytest.raises(FileError, match="damaged"):
                read(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: safetensors.torch.save_file({"x": GRID}, path), "gnnkit did not save"),
        (lambda path: torch.save(GRID, path), "pickle"),
        (lambda path: path.write_bytes(pickle.dumps(list(range(9)))), "pickle"),
        (lambda path: path.write_text("source,target\n1,2\n"), "not a file that gnnkit saved"),
        (lambda path: forge(path, {"new": 1}, version="2"), "safetensors has format version 2.*upgrade"),
        (lambda path: forge(path, 1, version="one"), "no format version"),
    ],
)
def test_what_is_not_ours_is_named(path, make, message):
    make(path)
    with pytest.raises(FileError, match=message) as caught:
        read(path)
    assert str(path) in str(caught.value)


def _ints(name, *shape):
    return {"tensor": ["int64", list(shape), name]}


@pytest.mark.parametrize(
    "tree",
    [
        b"[" * 100_000, b"9" * 100_000, b"\xff", {"code": "print"}, {}, _ints("a", 2**40), _ints("a", -3),
        _ints("missing", 3), _ints(None, 2**40), _ints("rest", 2**40), [_ints("a", 3), _ints("a", 3)],
        {"tensor": ["qint8", [24], "a"]}, {"tuple": {"range": [0, 10**12, 1]}},
        {"scalars": {"range": [0, 10**12, 1]}}, {"scalars": {"array": ["<i8", [2**40, 0], None]}},
        {"array": ["|O", [3], "a"]}, {"array": ["<U0", [2**40], None]}, {"objects": [[2**40], []]},
        {"array": [[["a", "<i2", {"range": [0, 10**12, 1]}]], [0], None]},
        {"numpy_str": [1]}, {"dict": [[1, 2], [1]]},
        {"dict": [[n * (2**61 - 1) for n in range(5000)], [0] * 5000]},
        {"coo": [[2], _ints("a", 1, 3), _ints("b", 3), False]},
        {"csr": [[2, 9], _ints("a", 3), _ints("b", 3), _ints("c", 3)]},
    ],
    ids=lambda tree: repr(tree)[:40],
)  # fmt: skip
def test_malformed_content_behind_a_correct_checksum(path, tree):
    entries = {"a": torch.tensor([0, 10**12, 3]), "b": torch.arange(3), "c": torch.arange(3)}
    assert_same(read(forge(path, _ints("b", 3), entries))[1], torch.arange(3))
    with pytest.raises(FileError, match="is damaged") as caught:
        read(forge(path, tree, entries))
    assert "\n" not in str(caught.value)
