"""The data sets by name."""

import functools
from collections.abc import Callable

import torch

from gnnkit._errors import InputError
from gnnkit.graph import Data

from ._planetoid import load_planetoid


def _karate() -> Data:
    """Zachary's (1977) karate club. The label is the side that each member took."""
    import networkx

    club = Data.from_networkx(networkx.karate_club_graph())
    classes = sorted(set(club.nodes["club"]))
    labels = torch.tensor([classes.index(side) for side in club.nodes["club"]])
    nodes = {"x": torch.eye(len(labels)), "y": labels}
    return Data(club.graph, nodes, club.edges, {"classes": classes})


_LOADERS: dict[str, Callable[[], Data]] = {
    "karate": _karate,
    **{name: functools.partial(load_planetoid, name) for name in ("cora", "citeseer", "pubmed")},
}


def names() -> list[str]:
    """The names that `load` takes."""
    return sorted(_LOADERS)


def load(name: str) -> Data:
    """A data set, with features ``x``, labels ``y`` (-1 if unknown) and edges sorted by destination.

    One with a standard split also has ``train_mask``, ``val_mask`` and ``test_mask``. Files are
    looked for in the folder that GNNKIT_DATA names, and otherwise downloaded to the user's cache.
    """
    loader = _LOADERS.get(str(name).lower())
    if loader is None:
        raise InputError(f"there is no data set {name!r}; the choices are {', '.join(names())}")
    return loader()
