"""Split labelled nodes, or labelled graphs, into three masks."""

from typing import Any, Literal, TypeVar

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_count, check_integers, check_tensor, describe
from gnnkit.graph import Batch, Data, Graph, HeteroBatch, HeteroData, converted

from ._groups import labelled_components
from ._shares import by_class, choose, part_sizes
from ._times import Clock, parts_in_time

AnyData = TypeVar("AnyData", bound=Data)
MASKS = ("train_mask", "val_mask", "test_mask")
FORCE_FIELDS = ("forces", "force")  # the second is that of PyG's MD17
_GRAPH_SHARE = 0.1


def split_nodes(
    data: AnyData,
    *,
    val: float = 0.2,
    test: float = 0.2,
    seed: int = 0,
    stratify: bool = True,
    groups: Tensor | Literal[False] | None = None,
) -> AnyData:
    """Split the labelled nodes at random into training, validation and test sets.

    The labels are the node field `y`: integers with -1 for none, or floats with NaN for none. A row of
    `[N, T]` labels counts if any entry is known.

    ```python
    data = gk.transforms.split_nodes(gk.datasets.load("karate"), val=4, test=10)
    assert data.train_mask.sum() == 20
    ```

    Args:
        data: A `gk.Data`, `gk.Batch` or `gk.HeteroData`. Each labelled side of a bipartite graph is split, as
            is each labelled node type. A node type that has the field `time` is split by it instead, with the
            latest nodes for testing and equal times kept together.
        stratify: If `y` is one integer for each node, keep the classes in proportion in each split. Where
            the sizes allow, a member of every class stays in training.
        groups: An integer for each node. A group stays in one split, and `val` and `test` then count groups.
            By default, connected components are the groups if they are many (at least six, and three for
            each class) and each has one label, as when atoms carry their molecule's label. `False`, or a
            count for `val` or `test`, turns that default off.

    Returns:
        A copy with the boolean node fields `train_mask`, `val_mask` and `test_mask`, which replace any that
            were there. An unlabelled node is in none of them.
    """
    if isinstance(data := converted(data), HeteroData):
        return _split_types(data, val=val, test=test, seed=seed, stratify=stratify, groups=groups)
    if not isinstance(data, Data):
        raise InputTypeError(f"data is {describe(data)}; expected a Data with labels in nodes['y']")
    rng = numpy.random.default_rng(check_count("seed", seed))

    def masks_of(y: Any) -> list[Tensor]:
        labelled, classes = _read_labels("nodes['y']", y, stratify)
        own = None
        if groups is None and not any(isinstance(share, int) and share for share in (val, test)):
            values = y.detach().cpu().reshape(len(y), -1)[labelled].double().nan_to_num(torch.inf).numpy()
            labels = numpy.unique(values, axis=0 if values.shape[1] > 1 else None, return_inverse=True)[1]
            is_class = not y.is_floating_point()
            own = labelled_components(data.graph, numpy.flatnonzero(labelled), labels.ravel(), is_class)
        elif groups is not None and groups is not False:
            if check_integers("groups", groups).shape != labelled.shape:
                raise InputError(f"groups is {describe(groups)}; expected one for each of {len(y)} nodes")
            own = groups.cpu().numpy()[labelled]
        return _masks(labelled, draw_parts(classes, own, val, test, rng), data.graph.device)

    if "y" not in data.nodes:
        fix = "use split_graphs for labels of whole graphs" if "y" in data.globals else "add that field"
        raise InputError(f"split_nodes needs labels in nodes['y'], but the fields are {data.nodes}; {fix}")
    y = data.nodes["y"]
    masks: Any
    if data.graph.is_bipartite and any(side is not None for side in y):
        masks = zip(*([None] * 3 if side is None else masks_of(side) for side in y), strict=True)
    else:
        masks = masks_of(y)
    nodes = {**data.nodes, **dict(zip(MASKS, masks, strict=True))}
    return data._with(data.graph, nodes, data.edges, data.globals)  # type: ignore[return-value]


def _alone(y: Tensor) -> Data:
    return Data(Graph(torch.zeros(2, 0, dtype=torch.int64, device=y.device), len(y)), {"y": y})


def _split_types(data: HeteroData, val: float, test: float, **options: Any) -> Any:
    nodes: dict[str, Any] = dict(data.nodes)
    if not (kinds := [kind for kind, fields in nodes.items() if "y" in fields]):
        raise InputError("split_nodes needs labels, but no node type has the field y")
    for kind in kinds:
        labelled, y = _read_labels(f"the y of {kind!r}", nodes[kind]["y"], False)[0], nodes[kind]["y"]
        if "time" in nodes[kind]:
            times = Clock(data, "time").of[kind][labelled]
            masks = _masks(labelled, parts_in_time(times, f"labelled {kind!r} nodes", val, test), y.device)
        else:
            split = split_nodes(_alone(y), val=val, test=test, **options)
            masks = [split.nodes[name] for name in MASKS]
        nodes[kind] = {**nodes[kind], **dict(zip(MASKS, masks, strict=True))}
    return data._with(data.graphs, nodes, data.edges, data.globals)


def has_force_labels(data: Any) -> bool:
    if not isinstance(data, Data) or "pos" not in data.nodes or "y" in data.nodes or "y" in data.globals:
        return False
    return "energy" in data.globals or any(name in data.nodes for name in FORCE_FIELDS)


def split_graphs(
    batch: Batch,
    *,
    val: float = _GRAPH_SHARE,
    test: float = _GRAPH_SHARE,
    seed: int = 0,
    folds: int | None = None,
    fold: int = 0,
    stratify: bool = True,
) -> Batch:
    """Split a set of graphs at random into training, validation and test sets.

    The labels are the global `y`, read as in `split_nodes`. Structures with energies or forces need no `y`.

    ```python
    graphs = gk.transforms.split_graphs(gk.datasets.load("motifs"), folds=5, fold=0)
    train, test = graphs[graphs.train_mask], graphs[graphs.test_mask]
    ```

    Args:
        batch: A `gk.Batch` or `gk.HeteroBatch`.
        folds: For cross-validation, the number of folds. The test set is then one fold, so leave `test` out,
            and `val` is a fraction of the other graphs. Use one seed for all folds, and each graph is tested
            once.
        fold: The fold to test on, counted from 0.
        stratify: As in `split_nodes`.

    Returns:
        A copy with the boolean globals `train_mask`, `val_mask` and `test_mask`.
    """
    if not isinstance(batch := converted(batch), (Batch, HeteroBatch)):
        raise InputTypeError(f"batch is {describe(batch)}; expected a Batch, such as Batch(graphs)")
    if "y" not in batch.globals and not has_force_labels(batch):
        fix = "use split_nodes for labels of nodes" if "y" in batch.nodes else "add that field"
        raise InputError(
            f"split_graphs needs labels in globals['y'], but the fields are {batch.globals}; {fix}"
        )
    rng = numpy.random.default_rng(check_count("seed", seed))
    y = batch.globals["y"] if "y" in batch.globals else torch.zeros(len(batch))
    labelled, classes = _read_labels("globals['y']", y, stratify)
    if folds is None:
        if fold != 0:
            raise InputError(f"fold is {fold}, but folds is not given; pass the number of folds too")
        num_val, num_test = part_sizes(len(classes), "labelled graphs", val, test)
        is_test = choose(classes, num_test, rng)
    else:
        if test != _GRAPH_SHARE:
            raise InputError(f"test is {test}, but with folds={folds} the test part is a fold; leave it out")
        is_test = _fold(classes, check_count("folds", folds), check_count("fold", fold), rng)
        num_val = part_sizes(int((~is_test).sum()), "labelled graphs outside the fold", val, 0)[0]
    is_typed = isinstance(batch, HeteroBatch)
    masks = _masks(
        labelled,
        _with_validation(classes, is_test, num_val, rng),
        y.device if is_typed else batch.graph.device,
    )
    whole = {**batch.globals, **dict(zip(MASKS, masks, strict=True))}
    return batch._with(batch.graphs if is_typed else batch.graph, batch.nodes, batch.edges, whole)


def _read_labels(name: str, y: Any, stratify: bool) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Which rows have a label, and the class of each of those: all 0 if classes do not matter."""
    if not isinstance(y, Tensor) or y.is_complex():
        raise InputTypeError(f"{name} is {describe(y)}; expected a tensor of class numbers or real values")
    check_tensor(name, y)
    rows = y.detach().cpu().unsqueeze(-1).flatten(1)
    if rows.is_floating_point():
        labelled = (~rows.isnan()).any(1).numpy()
    else:
        rows = rows.long()
        if (rows < -1).any():
            raise InputError(
                f"{name} holds {int(rows.min())}; mark a missing class with -1, or use floats for regression"
            )
        labelled = (rows >= 0).any(1).numpy()
    if not labelled.any():
        raise InputError(f"{name} has no label in any of its {len(rows)} rows, so there is nothing to split")
    if stratify and rows.shape[1] == 1 and not rows.is_floating_point():
        return labelled, rows.numpy()[labelled, 0]
    return labelled, numpy.zeros(labelled.sum(), dtype=numpy.int64)


def _fold(classes: numpy.ndarray, folds: int, fold: int, rng: numpy.random.Generator) -> numpy.ndarray:
    if not 2 <= folds <= len(classes):
        raise InputError(f"folds is {folds}; expected at least 2 and at most the {len(classes)} labelled")
    if fold >= folds:
        raise InputError(f"fold is {fold}; with {folds} folds, expected 0 to {folds - 1}")
    mask = numpy.zeros(len(classes), dtype=bool)
    mask[by_class(classes, rng)[fold::folds]] = True
    return mask


def draw_parts(
    classes: numpy.ndarray, groups: numpy.ndarray | None, val: float, test: float, rng: numpy.random.Generator
) -> numpy.ndarray:
    """0, 1 or 2 for each row that is for training, validation or testing. A group's first row decides."""
    rows: Any = slice(None)
    if groups is not None:
        _, firsts, rows = numpy.unique(groups, return_index=True, return_inverse=True)
        classes = classes[firsts]
    num_val, num_test = part_sizes(len(classes), "labelled nodes" if groups is None else "groups", val, test)
    return _with_validation(classes, choose(classes, num_test, rng), num_val, rng)[rows]


def _with_validation(
    classes: numpy.ndarray, is_test: numpy.ndarray, num_val: int, rng: numpy.random.Generator
) -> numpy.ndarray:
    parts = numpy.full(len(classes), 2)
    parts[~is_test] = choose(classes[~is_test], num_val, rng)
    return parts


def _masks(labelled: numpy.ndarray, parts: numpy.ndarray, device: torch.device) -> list[Tensor]:
    everywhere = numpy.full(len(labelled), -1)
    everywhere[labelled] = parts
    return [torch.from_numpy(everywhere == part).to(device) for part in range(3)]
