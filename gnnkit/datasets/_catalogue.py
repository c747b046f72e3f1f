"""The data sets, by name or by the path of their files."""

import dataclasses
import difflib
import inspect
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gnnkit.base import InputError, InputTypeError, check_count
from gnnkit.graph import Data

from . import _npz, _ogb, _planetoid, _synthetic, _tu
from ._sources import DatasetError, Source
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
_MOLECULES = {
    "bace": "Inhibition of BACE-1",
    "bbbp": "Passing the blood-brain barrier",
    "clintox": "Toxicity in trials and drug approval, 2 tasks",
    "hiv": "Inhibition of HIV replication",
    "muv": "Virtual screening, 17 tasks",
    "pcba": "PubChem bioassays, 128 tasks",
    "sider": "Side effects of drugs, 27 tasks",
    "tox21": "Toxicity, 12 tasks",
    "toxcast": "Toxicity, 617 tasks",
    "esol": "Solubility in water",
    "freesolv": "Hydration free energy",
    "lipo": "Lipophilicity",
}
_MEASURED_BY = {"bace": "Subramanian et al. 2016; ", "esol": "Delaney 2004; "}
# The sets that their publishers score otherwise than the rest of their family.
_METRICS = {"minesweeper": "auc", "tolokers": "auc", "questions": "auc", "muv": "ap", "pcba": "ap"}


@dataclasses.dataclass(frozen=True)
class Entry:
    """What is known about a data set without reading it."""

    name: str
    family: str
    task: str
    description: str
    read: Callable[..., Data]  # takes the paths of the source's files, and the options
    metric: str | None = None  # the publisher's: "accuracy", "auc", "ap" (average precision) or "rmse"
    source: Source | None = None

    @property
    def available(self) -> bool:
        """Whether it needs no download."""
        return not (self.source and self.source.missing())

    @property
    def options(self) -> tuple[str, ...]:
        fixed = getattr(self.read, "keywords", {})
        return tuple(name for name in inspect.getfullargspec(self.read).kwonlyargs if name not in fixed)


def _spelled(name: object) -> str:
    return str(name).strip().lower().replace("_", "-")


def entries() -> Iterator[Entry]:
    """Every data set, family by family."""
    read: Callable[..., Data]
    text = "A karate club that split in two (Zachary 1977)"
    yield Entry("karate", "built-in", _NODES, text, _synthetic.karate, "accuracy")
    even = partial(_synthetic.communities, exponent=math.inf)
    for name, task, text, read in (
        ("block-model", _NODES, "Random communities with noisy features", even),
        ("power-law", _NODES, "Random communities with hubs and noisy features", _synthetic.communities),
        ("motifs", _GRAPHS, "Random trees that carry a ring, a house or a wheel", _synthetic.motifs),
    ):
        yield Entry(name, "synthetic", task, f"{text} (generated)", read)
    for name, text in _PLANETOID.items():
        source = Source("planetoid", tuple(f"ind.{name}.{part}" for part in _planetoid.PARTS))
        yield Entry(name, "Planetoid", _NODES, text, _planetoid.load, "accuracy", source)
    for name, (file, text) in _BENCHMARK.items():
        read, source = partial(_npz.benchmark, is_binary=True), Source("npz/gnn-benchmark", (f"{file}.npz",))
        yield Entry(name, "gnn-benchmark", _NODES, f"{text} (Shchur et al. 2018)", read, "accuracy", source)
    for file, text in _HETEROPHILOUS.items():
        metric, source = _METRICS.get(file, "accuracy"), Source("npz/heterophilous", (f"{file}.npz",))
        yield Entry(_spelled(file), "heterophilous", _NODES, text, _npz.heterophilous, metric, source)
    for file, text in _TU.items():
        source = Source("tu", (f"{file}.zip",), (file, f"{file}.zip"))
        yield Entry(_spelled(file), "TU", _GRAPHS, text, partial(_tu.load, file, True), "accuracy", source)
    for name, text in _MOLECULES.items():
        task, metric = (_VALUES, "rmse") if name in ("esol", "freesolv", "lipo") else (_GRAPHS, "auc")
        file, read = name.replace("lipo", "lipophilicity"), partial(_ogb.load, has_values=task == _VALUES)
        source = Source("ogb", (f"{file}.zip",), (f"ogbg_mol{name}", file, f"{file}.zip"))
        text += f" ({_MEASURED_BY.get(name, '')}Wu et al. 2018; Hu et al. 2020)"
        yield Entry(f"ogbg-mol{name}", "OGB", task, text, read, _METRICS.get(name, metric), source)


_ENTRIES = {entry.name: entry for entry in entries()}


def recipe_at(path: Path) -> Entry | None:
    """The entry for a folder or an archive, if it has the layout of a family.

    The files of a public set are read as that set is. Any other set keeps all its features as they are.
    """
    if not (path.is_dir() or (path.suffix.lower() in (".npz", ".zip") and path.is_file())):
        return None
    files, found = Bundle(path), partial(Entry, str(path), description=f"The files at {path}")
    if "adj_indptr.npy" in files:
        is_public = path.stem in dict(_BENCHMARK.values())
        return found("gnn-benchmark", _NODES, read=partial(_npz.benchmark, path, is_binary=is_public))
    if "node_features.npy" in files:
        return found("heterophilous", _NODES, read=partial(_npz.heterophilous, path))
    if "raw/num-node-list.csv.gz" in files:
        task = _GRAPHS if _ogb.is_label(_ogb.targets(files)).all() else _VALUES
        return found("OGB", task, read=partial(_ogb.load, path, has_values=task == _VALUES))
    if (path / "raw").is_dir():  # where PyG keeps a TU set's files
        files = Bundle(path / "raw")
    end = "_graph_indicator.txt"
    sets = sorted({name.removesuffix(end) for name in files.names() if name.endswith(end)})
    if sets[1:]:
        raise DatasetError(f"{path} holds the TU sets {sets[0]} and {sets[1]}; give each a folder of its own")
    return found("TU", _GRAPHS, read=partial(_tu.load, sets[0], sets[0] in _TU, files.path)) if sets else None


def entry(name: str | os.PathLike[str]) -> Entry:
    """The record of a data set, under any spelling or path that `load` takes."""
    spellings = _ENTRIES | {key.removeprefix("ogbg-"): found for key, found in _ENTRIES.items()}
    path = os.path.expanduser(name) if isinstance(name, (str, os.PathLike)) else ""
    if (key := _spelled(name)) in spellings and (isinstance(name, str) or not os.path.exists(path)):
        return spellings[key]
    if os.path.exists(path):
        if found := recipe_at(Path(path)):
            return dataclasses.replace(found, name=os.fspath(name))
        raise InputError(f"{name} is not {LAYOUTS}. datasets.read_graph reads tables and graph files")
    if os.path.dirname(path) or os.path.splitext(path)[1]:
        raise InputError(f"there is no file or folder {name}")
    near = [other for other in _ENTRIES if key and key in other]
    near = near or difflib.get_close_matches(key[:100], spellings)
    guess = f" Did you mean {' or '.join(near[:3])}?" if near else ""
    raise InputError(
        f"there is no data set {name!r}.{guess} `gnnkit datasets` and datasets.names() list them all"
    )


def names() -> list[str]:
    """List the names that `datasets.load` takes, in alphabetical order."""
    return sorted(_ENTRIES)


def load(name: str | os.PathLike[str], **options: Any) -> Data:
    """Load a public or generated data set by name, or one of your own in the same layout.

    Files are taken from the folder that `GNNKIT_DATA` names, or else downloaded once to your cache folder.

    ```python
    club = gk.datasets.load("karate")
    graphs = gk.datasets.load("motifs", graphs=60, seed=1)
    assert club.x.shape == (34, 34) and graphs.y.shape == (60,)
    ```

    **Fields.** Every graph has each edge once in each direction and no self-loops, sorted by destination.

    | Field | Holds |
    |---|---|
    | `x` | float32 `[N, F]`, not normalised; int64 `[N, 9]` for molecules |
    | `y`, one graph | int64 `[N]`, or -1 for no label (15 nodes of CiteSeer) |
    | `y`, many graphs | int64 `[G]`; int64 `[G, T]` with -1 for several tasks; or float32 `[G]` with NaN |
    | `train_mask`, `val_mask`, `test_mask` | `[N]` or `[G]`, where a split is published |
    | `classes` | The names of the classes, as text; absent for regression |
    | `edge_attr` | One-hot float32 for a TU set with edge labels; int64 `[E, 3]` for molecules |
    | `num_splits` | The number of published splits of a heterophilous set |
    | `node_categories`, `edge_categories` | For molecules, the number of categories in each column |

    The Amazon and Coauthor features are binary, as in PyG. `karate` has one-hot features and an integer edge
    `weight`. A TU set's `x` is one-hot over its node labels, or over the degrees if it has none.

    **Options.**

    | Sets | Option and default | Meaning |
    |---|---|---|
    | Heterophilous | `split=0` | Which published split gives the masks |
    | TU | `attributes` | Append the continuous attributes to `x` and `edge_attr`. Off for the public sets |
    | | `max_degree` | Higher degrees share the last one-hot column. By default the largest; 63 for Reddit |
    | `block-model`, `power-law` | `nodes=1000`, `classes=4`, `features=16` | Classes are equally large |
    | | `degree=10` | The mean degree, before repeated edges and self-loops are removed |
    | | `homophily=0.8` | The share of edges within a class |
    | | `noise=1.0` | The standard deviation of each feature around its class's centre, a unit vector |
    | `power-law` | `exponent=2.5` | The exponent of the degree distribution, at least 2 |
    | `motifs` | `graphs=300`, `nodes=20` | The number of graphs, and their mean size |
    | All generated sets | `seed=0` | The global random state is neither read nor changed |

    **Layouts that a path may have.**

    - gnn-benchmark: an `.npz` file with `labels`; the CSR arrays `adj_data`, `adj_indices`, `adj_indptr` and
      `adj_shape`; the same four for `attr`, or a dense `attr_matrix`; and optionally `node_names` and
      `class_names`. Adjacency values other than 1 become `weight`.
    - Heterophilous: an `.npz` file with `node_features`, `node_labels`, `edges`, `train_masks`, `val_masks`
      and `test_masks`.
    - TU: a folder, PyG's folder around `raw/`, or a zip file, with `NAME_A.txt`, `NAME_graph_indicator.txt`,
      `NAME_graph_labels.txt` and optionally the labels and attributes of nodes and edges.
    - OGB molecules: a folder or zip file with `raw/` and `split/scaffold/`. Targets other than 0 and 1 make
      it a regression.

    Your own set keeps its feature values and attributes, unless its files have a public set's name.

    **Limits.** A download or an unpacked file may have 1 GiB, and dense features 2²⁹ entries. A generated
    graph may have 2²⁸ nodes and as many edges, and `motifs` 2²⁵ nodes in all.

    Args:
        name: One of `datasets.names`, or a path. Letter case, `_` for `-` and the prefix `ogbg-` make no
            difference. A name wins over a folder of that name, so write `./karate` for the folder.
        **options: The options in the table above.

    Returns:
        A `gk.Data` for one graph, or a `gk.Batch` for many.

    Raises:
        DatasetError: The files are damaged or cannot be downloaded. It says which files to put where.
    """
    found = entry(name)
    for option, value in options.items():  # before any download
        if option not in found.options:
            takes = ", ".join(found.options) or "none"
            raise InputError(f"{found.name} has no option {option!r}; it takes {takes}")
        if option == "attributes" and not isinstance(value, bool | None):
            raise InputTypeError(f"attributes is {value!r}; expected True or False")
        if option in ("split", "seed") or (option == "max_degree" and value is not None):
            options[option] = check_count(option, value)
    return found.read(*(found.source.fetch() if found.source else ()), **options)
