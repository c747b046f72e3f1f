"""What people call their columns."""

import re
import unicodedata
from collections.abc import Sequence

_ENDS = [
    ("source", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("source", "dst"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("src", "trg"),
    ("src", "target"),
    ("from", "to"),
    ("start", "end"),
    ("origin", "destination"),
    ("origin", "dest"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("head", "tail"),
    ("subject", "object"),
    ("parent", "child"),
    ("citing", "cited"),
    ("follower", "followee"),
]
_FILLERS = {"id", "node", "n", "nid", "index", "idx", "name", "vertex", "user", "account"}
_IDS = {"id", "uid", "uuid", "guid", "key", "index", "idx"}
_NODES = {"id", "node", "nodeid", "vertex", "vertexid", "userid"}


def fold(name: str) -> str:
    """A name as it is compared."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def named_ends(names: Sequence[str]) -> tuple[int, int] | None:
    """The source and destination columns, where their names say so."""
    stems = ["".join(word for word in words(name) if word not in _FILLERS) for name in names]
    stems = [re.sub(r"(?<=..)(node|n)?id$", "", stem) for stem in stems]
    for source, destination in _ENDS:
        if source in stems and destination in stems:
            return stems.index(source), stems.index(destination)
    return None


def numbered_ends(names: Sequence[str]) -> tuple[int, int] | None:
    """Two columns named like ``id_1`` and ``id_2``, or ``u`` and ``v``."""
    parts = [words(name) for name in names]
    for first, second in (("1", "2"), ("a", "b"), ("u", "v"), ("i", "j")):
        for position, part in enumerate(parts):
            if part[-1:] == [first] and part != ["1"] and (other := [*part[:-1], second]) in parts:
                return position, parts.index(other)
    return None


def names_nodes(name: str) -> bool:
    return "".join(words(name)) in _NODES


def is_id_name(name: str) -> bool:
    parts = words(name)
    return names_nodes(name) or is_unnamed(name) or (bool(parts) and (parts[-1] in _IDS or parts[0] == "id"))


def is_unnamed(name: str) -> bool:
    """Whether this is the row counter that pandas, R or a spreadsheet writes."""
    return fold(name) in ("", "#", "unnamed: 0")
