"""A partition's folder: a manifest, and a file for each part. The format: docs/internals/formats.md."""

import contextlib
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.base import FileError, describe

from . import container
from .failures import checking, too_new
from .tree import Tree, pack

VERSION = 1
MANIFEST = "partition.safetensors"
_PART = re.compile(r"part-\d+-[0-9a-f]{12}\.safetensors")


class Manifest(NamedTuple):
    total_nodes: int
    total_edges: int
    digests: list[str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(self.digests).encode()).hexdigest()


class Place(NamedTuple):
    """Which part of which partition."""

    digest: str
    rank: int
    num_parts: int
    total_nodes: int
    total_edges: int


class Piece(NamedTuple):
    """What a part's file holds."""

    place: Place
    global_ids: Tensor
    halo_ids: Tensor
    halo_counts: list[int]
    edge_index: Tensor
    edge_ids: Tensor
    node_ids: Any
    nodes: Tree
    edges: Tree
    globals: Tree


def part_path(folder: Path, rank: int, digest: str) -> Path:
    return folder / f"part-{rank}-{digest[:12]}.safetensors"


def write_partition(folder: Path, total_nodes: int, total_edges: int, parts: Iterable[Tree]) -> None:
    """Parts are named by their content and the manifest comes last, so a kill leaves a whole partition."""
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is not a folder; a partition needs one")
    container.check_replaceable(folder / MANIFEST, ["partition"])
    before, digests = set(_part_files(folder)), list[str]()
    try:
        for tree in parts:
            digests.append(_digest(tree))
            rank = len(digests) - 1
            container.write(part_path(folder, rank, digests[rank]), "part", {**tree, "digest": digests[rank]})
            del tree  # or two parts would be in memory at once
    except BaseException:
        _remove(set(_part_files(folder)) - before)
        raise
    manifest = Manifest(total_nodes, total_edges, digests)
    container.write(folder / MANIFEST, "partition", {"version": VERSION, **manifest._asdict()})
    _remove(before - {part_path(folder, rank, digest) for rank, digest in enumerate(digests)})


def _part_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("part-*") if _PART.fullmatch(path.name)]


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


def _digest(tree: Tree) -> str:
    """Of the content. A file's own checksum also covers its header, whose order varies."""
    digest = hashlib.sha256()
    for entry in pack(tree, "data").values():
        digest.update(entry.view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _read(path: Path, expected: str) -> Any:
    kind, tree = container.read(path)
    if kind != expected:
        raise FileError(f"{path} is a saved {kind!r:.80} file, not a {expected}; write the partition again")
    return tree


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**62


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.exists():
        found = "does not exist" if not folder.exists() else f"has no {MANIFEST}"
        found = "is a file" if folder.is_file() else found
        raise FileError(f"{folder} {found}; name a folder that distributed.partition wrote")
    tree = _read(path, "partition")
    with checking(path):
        _require(_is_count(tree["version"]) and tree["version"], "it gives no format version")
        if tree["version"] > VERSION:
            raise too_new(path, tree["version"], VERSION, what="partition")
        nodes, edges, digests = manifest = Manifest(*(tree[name] for name in Manifest._fields))
        _require(_is_count(nodes) and _is_count(edges), "its node and edge counts are not counts")
        is_list = type(digests) is list and digests
        _require(is_list and all(re.fullmatch("[0-9a-f]{64}", d) for d in digests), "it lists no parts")
    return manifest


def read_piece(folder: Path, manifest: Manifest, rank: int) -> Piece:
    path = part_path(folder, rank, manifest.digests[rank])
    if not path.exists():
        raise FileError(f"{path} does not exist; copy it from the folder that this {MANIFEST} came from")
    tree = _read(path, "part")
    place = Place(manifest.digest, rank, len(manifest.digests), manifest.total_nodes, manifest.total_edges)
    with checking(path):
        if tree["digest"] != manifest.digests[rank]:
            raise FileError(f"{path} is not part {rank} of this partition; was it renamed? Copy it again")
        piece = Piece(place, *(tree[name] for name in Piece._fields[1:]))
        _check(piece)
    return piece


def _check(piece: Piece) -> None:
    place, own, halo, counts = piece.place, piece.global_ids, piece.halo_ids, piece.halo_counts
    _check_ids("global_ids", own, 1, place.total_nodes)
    _check_ids("halo_ids", halo, 1, place.total_nodes)
    _check_ids("edge_ids", piece.edge_ids, 1, place.total_edges)
    _check_ids("edge_index", piece.edge_index, 2, len(own) + len(halo))
    _require(piece.edge_index.shape == (2, len(piece.edge_ids)), "edge_ids does not match the edges")
    _require((own[1:] > own[:-1]).all(), "global_ids does not ascend")
    fits = type(counts) is list and len(counts) == place.num_parts and all(map(_is_count, counts))
    _require(fits and sum(counts) == len(halo) and not counts[place.rank], "halo_counts does not fit")
    for level in (piece.nodes, piece.edges):
        _require(all(isinstance(v, (Tensor, list)) for v in level.values()), "a field has no rows")


def _check_ids(name: str, ids: Any, axes: int, bound: int) -> None:
    is_dense = isinstance(ids, Tensor) and ids.layout is torch.strided
    _require(is_dense and ids.dtype is torch.int64 and ids.dim() == axes, f"{name} is {describe(ids)}")
    _require(not ids.numel() or (ids.min() >= 0 and ids.max() < bound), f"{name} is out of range")
