"""The data sets, by name or by the path of their files."""

import dataclasses
import difflib
import inspect
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gnnkit._errors import InputError
from gnnkit.graph import Data

from . import _npz, _ogb, _planetoid, _synthetic, _tu
from ._sources import DatasetError
from ._unpack import Bundle

_NODES, _GRAPHS, _VALUES = "node classification", "graph classification", "graph regression"
LAYOUTS = "a gnn-benchmark or heterophilous .npz file, or a folder or zip file of a TU or an OGB set"

_PLANETOID = {
    "cora": "Machine-learning papers by topic (McCallum et al. 2000; split by Yang et al. 2016)",
    "citeseer": "Computer-science papers by topic (Giles et al. 1998; split by Yang et al. 2016)",
    "pubmed": "Diabetes papers by topic (Sen et al. 2008; split by Yang et al. 2016)",
}
_BENCHMARK = {
    "amazon-computers": ("amazon_electronics_computers", "Computer goods bought together"),
    "amazon-photo": ("amazon_electronics_photo", "Camera goods bought together"),
    "coauthor-cs": ("ms_academic_cs", "Co-authors in computer science, by field"),
    "coauthor-physics": ("ms_academic_phy", "Co-authors in physics, by field"),
    "cora-npz": ("cora", "The Cora papers of McCallum et al. 2000, with no split"),
}
_HETEROPHILOUS = {
    "roman_empire": "Words of an encyclopedia article by syntactic role (Platonov et al. 2023)",
    "amazon_ratings": "Goods bought together, by rating (Platonov et al. 2023)",
    "minesweeper": "A synthetic grid with hidden mines (Platonov et al. 2023)",
    "tolokers": "Crowd workers who shared a task, and who was banned (Platonov et al. 2023)",
    "questions": "Users of a question site, and who stayed active (Platonov et al. 2023)",
    "actor": "Actors named on each other's pages (Tang et al. 2009; Pei et al. 2020)",
    "chameleon_filtered": "Pages on chameleons by traffic (Rozemberczki et al. 2021; Platonov et al. 2023)",
    "squirrel_filtered": "Pages on squirrels by traffic (Rozemberczki et al. 2021; Platonov et al. 2023)",
    "cornell": "A university's web pages by kind (CMU WebKB; Pei et al. 2020)",
    "texas": "A university's web pages by kind (CMU WebKB; Pei et al. 2020)",
    "wisconsin": "A university's web pages by kind (CMU WebKB; Pei et al. 2020)",
}
_TU = {
    "MUTAG": "Nitro compounds by mutagenicity (Debnath et al. 1991)",
    "PTC_MR": "Compounds by carcinogenicity in male rats (Helma et al. 2001)",
    "NCI1": "Compounds screened against lung cancer (Wale et al. 2008)",
    "NCI109": "Compounds screened against ovarian cancer (Wale et al. 2008)",
    "Mutagenicity": "Compounds by mutagenicity (Kazius et al. 2005)",
    "PROTEINS": "Proteins, enzymes or not (Dobson and Doig 2003; Borgwardt et al. 2005)",
    "DD": "Proteins as graphs of amino acids, enzymes or not (Dobson and Doig 2003)",
    "ENZYMES": "Enzymes by top-level class (Borgwardt et al. 2005)",
    "IMDB-BINARY": "Actors' ego networks in two genres (Yanardag and Vishwanathan 2015)",
    "IMDB-MULTI": "Actors' ego networks in three genres (Yanardag and Vishwanathan 2015)",
    "COLLAB": "Physicists' ego networks by field (Yanardag and Vishwanathan 2015)",
    "REDDIT-BINARY": "Discussion threads of two kinds (Yanardag and Vishwanathan 2015)",
    "REDDIT-MULTI-5K": "Discussion threads from five forums (Yanardag and Vishwanathan 2015)",
}
# These have millions of nodes and degrees in the thousands: a column for each would not fit in memory.
_TU_OPTIONS: dict[str, dict[str, Any]] = {n: {"max_degree": 63} for n in _TU if n.startswith("REDDIT")}
_MOLECULES = {
    "bace": (_GRAPHS, "Inhibition of BACE-1 (Subramanian et al. 2016; "),
    "bbbp": (_GRAPHS, "Passing the blood-brain barrier ("),
    "clintox": (_GRAPHS, "Toxicity in trials and drug approval, 2 tasks ("),
    "hiv": (_GRAPHS, "Inhibition of HIV replication ("),
    "muv": (_GRAPHS, "Virtual screening, 17 tasks ("),
    "pcba": (_GRAPHS, "PubChem bioassays, 128 tasks ("),
    "sider": (_GRAPHS, "Side effects of drugs, 27 tasks ("),
    "tox21": (_GRAPHS, "Toxicity, 12 tasks ("),
    "toxcast": (_GRAPHS, "Toxicity, 617 tasks ("),
    "esol": (_VALUES, "Solubility in water (Delaney 2004; "),
    "freesolv": (_VALUES, "Hydration free energy ("),
    "lipo": (_VALUES, "Lipophilicity ("),
}
# The sets that their publishers score otherwise than the rest of their family.
_METRICS = {"minesweeper": "auc", "tolokers": "auc", "questions": "auc", "muv": "ap", "pcba": "ap"}


@dataclasses.dataclass(frozen=True)
class Entry:
    """What is known about a data set without reading it.

    `available` means with no download. `metric` is how the publisher scores the set, if there is one:
    "accuracy", "auc", "ap" (average precision) or "rmse".
    """

    name: str
    family: str
    task: str
    description: str
    available: bool
    options: tuple[str, ...]
    metric: str | None


@dataclasses.dataclass(frozen=True)
class _Recipe:
    name: str
    family: str
    task: str
    description: str
    load: Callable[..., Data]
    locate: Callable[[], object] = lambda: True
    metric: str | None = None

    @property
    def options(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.load).parameters)


def _karate() -> Data:
    """The label is the side that each member took."""
    import networkx

    club = Data.from_networkx(networkx.karate_club_graph())
    classes = sorted(set(club.nodes["club"]))
    labels = torch.tensor([classes.index(side) for side in club.nodes["club"]])
    nodes = {"x": torch.eye(len(labels)), "y": labels}
    return Data(club.graph, nodes, club.edges, {"classes": classes})


def _spelled(name: object) -> str:
    return str(name).strip().lower().replace("_", "-")


def _recipes() -> Iterator[_Recipe]:
    read: Callable[..., Data]
    locate: Callable[[], object]
    text = "A karate club that split in two (Zachary 1977)"
    yield _Recipe("karate", "built-in", _NODES, text, _karate, metric="accuracy")
    for name, task, text, generate in (
        ("block-model", _NODES, "Random communities with noisy features", _synthetic.block_model),
        ("power-law", _NODES, "Random communities with hubs and noisy features", _synthetic.power_law),
        ("motifs", _GRAPHS, "Random trees that carry a ring, a house or a wheel", _synthetic.motifs),
    ):
        yield _Recipe(name, "synthetic", task, f"{text} (generated)", generate)
    for name, text in _PLANETOID.items():
        read, locate = partial(_planetoid.load, name), partial(_planetoid.locate, name)
        yield _Recipe(name, "Planetoid", _NODES, text, read, locate, "accuracy")
    for name, (file, text) in _BENCHMARK.items():
        read = partial(_npz.load_benchmark, file, None, True)
        locate = partial(_npz.locate, "gnn-benchmark", file)
        yield _Recipe(name, "gnn-benchmark", _NODES, f"{text} (Shchur et al. 2018)", read, locate, "accuracy")
    for file, text in _HETEROPHILOUS.items():
        read = partial(_npz.load_heterophilous, file, None)
        locate = partial(_npz.locate, "heterophilous", file)
        yield _Recipe(
            _spelled(file), "heterophilous", _NODES, text, read, locate, _METRICS.get(file, "accuracy")
        )
    for file, text in _TU.items():
        read, locate = partial(_tu.load, file, None, **_TU_OPTIONS.get(file, {})), partial(_tu.locate, file)
        yield _Recipe(_spelled(file), "TU", _GRAPHS, text, read, locate, "accuracy")
    for file, (task, text) in _MOLECULES.items():
        read, locate = partial(_ogb.load, file, None, task == _VALUES), partial(_ogb.locate, file)
        text += "Wu et al. 2018; Hu et al. 2020)"
        metric = _METRICS.get(file, "rmse" if task == _VALUES else "auc")
        yield _Recipe(f"ogbg-mol{file}", "OGB", task, text, read, locate, metric)


_RECIPES = {recipe.name: recipe for recipe in _recipes()}


def recipe_at(path: Path) -> _Recipe | None:
    """The recipe for a folder or an archive, if it has the layout of a family.

    The files of a public set are read as that set is. Any other set keeps all its features as they are.
    """
    if not (path.is_dir() or (path.suffix.lower() in (".npz", ".zip") and path.is_file())):
        return None
    files, text = Bundle(path), f"The files at {path}"
    read: Callable[..., Data]
    if "adj_indptr.npy" in files:
        read = partial(_npz.load_benchmark, path.stem, path, path.stem in dict(_BENCHMARK.values()))
        return _Recipe(str(path), "gnn-benchmark", _NODES, text, read)
    if "node_features.npy" in files:
        read = partial(_npz.load_heterophilous, path.stem, path)
        return _Recipe(str(path), "heterophilous", _NODES, text, read)
    if "raw/num-node-list.csv.gz" in files:
        read = partial(_ogb.load, path.stem, path, has_values := _ogb.has_values(files))
        return _Recipe(str(path), "OGB", _VALUES if has_values else _GRAPHS, text, read)
    if (path / "raw").is_dir():  # where PyG keeps a TU set's files
        files = Bundle(path / "raw")
    end = "_graph_indicator.txt"
    if not (sets := sorted({name.removesuffix(end) for name in files.names() if name.endswith(end)})):
        return None
    if sets[1:]:
        raise DatasetError(f"{path} holds the TU sets {sets[0]} and {sets[1]}; give each a folder of its own")
    name = sets[0]
    attributes = name not in _TU and any(f"{name}_{of}_attributes.txt" in files for of in ("node", "edge"))
    read = partial(_tu.load, name, files.path, attributes=attributes, **_TU_OPTIONS.get(name, {}))
    return _Recipe(str(path), "TU", _GRAPHS, text, read)


def _recipe(name: str | os.PathLike[str]) -> _Recipe:
    spellings = _RECIPES | {key.removeprefix("ogbg-"): recipe for key, recipe in _RECIPES.items()}
    path = os.path.expanduser(name) if isinstance(name, (str, os.PathLike)) else ""
    if (key := _spelled(name)) in spellings and (isinstance(name, str) or not os.path.exists(path)):
        return spellings[key]
    if os.path.exists(path):
        if recipe := recipe_at(Path(path)):
            return dataclasses.replace(recipe, name=os.fspath(name))
        raise InputError(f"{name} is not {LAYOUTS}. datasets.read_graph reads tables and graph files")
    if os.path.dirname(path) or os.path.splitext(path)[1]:
        raise InputError(f"there is no file or folder {name}")
    near = [other for other in _RECIPES if key and key in other]
    near = near or difflib.get_close_matches(key[:100], spellings)
    guess = f" Did you mean {' or '.join(near[:3])}?" if near else ""
    raise InputError(
        f"there is no data set {name!r}.{guess} `gnnkit datasets` and datasets.names() list them all"
    )


def entry(name: str | os.PathLike[str]) -> Entry:
    """The record of a data set, under any spelling or path that `load` takes."""
    found = _recipe(name)
    is_here = bool(found.locate())
    return Entry(
        found.name, found.family, found.task, found.description, is_here, found.options, found.metric
    )


def entries() -> list[Entry]:
    """Every data set, family by family."""
    return [entry(name) for name in _RECIPES]


def names() -> list[str]:
    """The names that `load` takes."""
    return sorted(_RECIPES)


def load(name: str | os.PathLike[str], **options: Any) -> Data:
    """A data set, with features ``x``, labels ``y`` and edges both ways, sorted by destination.

    One graph is a `Data`, and a set of graphs is a `Batch` whose ``y`` has a row for each. A set with
    a published split also has ``train_mask``, ``val_mask`` and ``test_mask``. Files are looked for
    in the folder that GNNKIT_DATA names, and otherwise downloaded to the user's cache.

    Args:
        name: One of `names`. Case, ``_`` for ``-`` and the prefix ``ogbg-`` do not matter. Or the
            path of a gnn-benchmark or heterophilous npz file, or of a TU or OGB folder or zip file.
        options: ``split`` for the heterophilous sets; ``attributes`` and ``max_degree`` for the TU
            sets; ``nodes``, ``seed`` and others for the generators.
    """
    recipe = _recipe(name)
    if unknown := [option for option in options if option not in recipe.options]:
        takes = ", ".join(recipe.options) or "none"
        raise InputError(f"{recipe.name} has no option {unknown[0]!r}; it takes {takes}")
    return recipe.load(**options)
