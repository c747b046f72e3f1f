"""`read_atoms`: molecules and crystals, through ASE."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy
import torch

from gnnkit.base import FileError, FilePath, InputError, InputTypeError, as_path, describe
from gnnkit.graph import Batch, Data, Graph

# The names that are taken unasked, and those that may be the label under another name.
_USUAL = {"energy": r"(ref_?|total_?)?energy", "forces": r"(ref_?)?forces?"}
_LIKELY = {"energy": r".*energ.*|e|e_?tot.*", "forces": r".*(force|grad).*|f"}
_KEYWORDS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}


def read_atoms(
    source: FilePath | Iterable[Any],
    *,
    energy: str | bool = True,
    forces: str | bool = True,
    allow_missing: bool = False,
    format: str | None = None,
    dtype: torch.dtype | None = None,
) -> Batch:
    """Read molecules or crystals with their energies and forces.

    This needs ASE: `pip install ".[ase]"`. It converts no units, starts no calculation, ignores constraints
    and does not read stress.

    Args:
        source: A file that `ase.io.read` takes, such as extended XYZ, compressed or not. It may also be an
            `ase.Atoms` or a list of them.
        energy: The name under which the energies are stored, or `False` to leave them out. `True` looks for
            `energy`, `REF_energy` or `total_energy`, in any letter case. Finding two of those, or only a name
            such as `dft_energy`, is an error until you name one.
        forces: The same for the forces. `True` looks for `forces`, `force` or `REF_forces`.
        allow_missing: Whether a structure that lacks a label gets NaN, which `training.fit` skips, instead of
            raising an error.
        format: ASE's name for the file format, if the file's name does not show it.
        dtype: The dtype of the positions, cells and forces. By default it is torch's default dtype.

    Returns:
        A graph with no edges for each structure. The nodes have `z [N]`, `pos [N, 3]` and `forces [N, 3]`,
            and the graphs have `cell [G, 3, 3]`, `pbc [G, 3]` and, in float64, `energy [G]`. A label that no
            structure has is left out.

    Raises:
        FileError: The file is missing, empty or damaged, or ASE would silently skip part of it, as it does
            after a blank line or with `lattice=` for `Lattice=`.
        InputError: A structure has an unknown element or a position that is not finite, was changed after its
            calculator ran, or shares its calculator with another.
    """
    dtype = torch.get_default_dtype() if dtype is None else dtype
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise InputTypeError(f"dtype is {dtype!r}; expected torch.float32 or torch.float64")
    frames = _frames(source, format)
    sizes = [len(atoms) for atoms in frames]

    def reals(values: Any) -> torch.Tensor:
        return torch.from_numpy(values).to(dtype)

    for number, atoms in enumerate(frames):
        _check(number, atoms)
    nodes = {
        "z": torch.from_numpy(numpy.concatenate([atoms.numbers for atoms in frames])).long(),
        "pos": reals(numpy.concatenate([atoms.positions for atoms in frames])),
    }
    whole = {
        "cell": reals(numpy.stack([atoms.cell.array for atoms in frames])),
        "pbc": torch.from_numpy(numpy.stack([atoms.pbc for atoms in frames])),
    }
    if found := _labels(frames, "energy", energy, allow_missing):
        whole["energy"] = torch.from_numpy(numpy.stack(found))
    if found := _labels(frames, "forces", forces, allow_missing):
        nodes["forces"] = reals(numpy.concatenate(found))
    graph = Graph(torch.empty(2, 0, dtype=torch.int64), sum(sizes))
    return Batch.from_union(Data(graph, nodes, globals=whole), sizes)


def _frames(source: Any, format: str | None) -> list[Any]:
    try:
        import ase
    except ImportError as error:
        raise ImportError('read_atoms needs ASE; install it with pip install ".[ase]"') from error
    if isinstance(source, (str, os.PathLike)):
        return _read(source, format)
    if not isinstance(source, Iterable):
        raise InputTypeError(f"source is {describe(source)}; expected a file name, or a list of ase.Atoms")
    frames = [source] if isinstance(source, ase.Atoms) else list(source)
    if not frames:
        raise InputError("source is empty; expected at least one ase.Atoms")
    for number, atoms in enumerate(frames):
        if not isinstance(atoms, ase.Atoms):
            raise InputTypeError(f"structure {number} is {describe(atoms)}; expected an ase.Atoms")
    return frames


def _read(source: FilePath, format: str | None) -> list[Any]:
    from ase.io import formats

    if not (path := as_path(source, "source")).exists():
        raise FileError(f"{path} does not exist")
    try:
        format = format or formats.filetype(str(path))
        frames = formats.read(path, ":", format, parallel=False, do_not_split_by_at_sign=True)
    except KeyError as error:
        raise FileError(f"{path} has {error}, which ASE does not know as an element or a field") from error
    except Exception as error:  # each of ASE's parsers fails in its own way
        raise FileError(f"ASE cannot read {path}: {type(error).__name__}: {error}") from error
    if not frames:
        raise FileError(f"{path} holds no structure")
    if format == "extxyz":
        with formats.open_with_compression(str(path), "r") as lines:
            _check_all_was_read(path, lines, frames)
    return frames


def _check_all_was_read(path: Path, lines: Iterable[str], frames: list[Any]) -> None:
    """ASE's reader of XYZ stops at a blank line, and takes a keyword in another case for a remark."""
    rows = ((number, line) for number, line in enumerate(lines, 1) if not line.lstrip().startswith("VEC"))
    for number, line in itertools.islice(rows, sum(len(atoms) + 2 for atoms in frames), None):
        if line.strip():
            raise FileError(
                f"{path}, line {number}: ASE reads nothing after a blank line; remove those above"
            )
    for number, atoms in enumerate(frames):
        for name in atoms.info:
            if (keyword := _KEYWORDS.get(name.lower(), name)) != name:
                raise FileError(
                    f"structure {number} of {path} has {name}=, which ASE reads only as {keyword}="
                )


def _check(number: int, atoms: Any) -> None:
    if not len(atoms):
        raise InputError(f"structure {number} has no atoms; remove it")
    if (unknown := (atoms.numbers < 1) | (atoms.numbers > 118)).any():
        raise InputError(
            f"atom {unknown.argmax()} of structure {number} has the atomic number "
            f"{atoms.numbers[unknown][0]}, which is no element; remove or replace it"
        )
    if not (numpy.isfinite(atoms.positions).all() and numpy.isfinite(atoms.cell.array).all()):
        raise InputError(f"structure {number} has NaN or infinity in its positions or its cell")
    if (atoms.pbc & ~atoms.cell.array.any(1)).any():
        raise InputError(
            f"structure {number} has pbc={atoms.pbc.tolist()}, but no lattice vector to repeat by"
        )


def _fields(number: int, atoms: Any, label: str) -> dict[str, Any]:
    """Where ASE may have put a label. It moves the names that it knows to a calculator."""
    own, results = atoms.info if label == "energy" else atoms.arrays, getattr(atoms.calc, "results", {})
    if label in results and hasattr(atoms.calc, "check_state") and atoms.calc.check_state(atoms):
        raise InputError(
            f"structure {number} is not the one that its calculator last computed: it was changed, or shares "
            f"the calculator. Keep each one's results in a SinglePointCalculator, or pass {label}=False"
        )
    return {**own, **{name: value for name, value in results.items() if name != "energies"}}


def _names(label: str, asked: str | bool, present: list[str]) -> list[str]:
    """The spellings of the one name that holds a label."""
    if isinstance(asked, str):
        names = [asked] if asked in present else [name for name in present if name.lower() == asked.lower()]
        if not names:
            raise InputError(f"{label} is {asked!r}, but the structures have only {present}")
        return names
    names = [name for name in present if re.fullmatch(_USUAL[label], name, re.IGNORECASE)]
    likely = names or [name for name in present if re.fullmatch(_LIKELY[label], name, re.IGNORECASE)]
    if likely and len({name.lower() for name in names}) != 1:
        raise InputError(
            f"the {label} may be {' or '.join(map(repr, likely))}; name one, as in {label}={likely[0]!r}, "
            f"or pass {label}=False"
        )
    return names


def _labels(frames: list[Any], label: str, asked: str | bool, allow_missing: bool) -> list[numpy.ndarray]:
    if not isinstance(asked, (str, bool)):
        raise InputTypeError(f"{label} is {describe(asked)}; expected a name, True or False")
    if asked is False:
        return []
    fields = [_fields(number, atoms, label) for number, atoms in enumerate(frames)]
    names = _names(label, asked, list(dict.fromkeys(str(name) for own in fields for name in own)))
    found = []
    for number, (atoms, own) in enumerate(zip(frames, fields, strict=True) if names else ()):
        shape = () if label == "energy" else (len(atoms), 3)
        if len(held := [name for name in names if name in own]) > 1:
            raise InputError(f"structure {number} has both {held}; name one, as in {label}={held[0]!r}")
        where = f"{(held or names)[0]!r} of structure {number}"
        value = _numbers(where, own[held[0]], shape) if held else numpy.full(shape, numpy.nan)
        if not allow_missing and numpy.isnan(value).any():
            raise InputError(
                f"{where} is {'NaN' if held else 'missing'}; to keep such structures, pass allow_missing=True"
            )
        found.append(value)
    return found


def _numbers(where: str, value: Any, shape: tuple[int, ...]) -> numpy.ndarray:
    array = numpy.asarray(value)
    if array.dtype.kind not in "iuf" or numpy.isinf(array).any():
        raise InputError(f"{where} is {value!r:.60}; expected finite numbers")
    if array.shape != shape and (shape or array.size != 1):
        raise InputError(f"{where} has shape {list(array.shape)}; expected {list(shape) or 'one number'}")
    return array.astype(numpy.float64).reshape(shape)
