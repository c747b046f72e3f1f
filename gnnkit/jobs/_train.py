"""`train`: choose the job, run it and save its model."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from gnnkit import storage
from gnnkit._saving import save
from gnnkit.base import FilePath, InputError, check_choice, check_count, check_probability
from gnnkit.datasets import EdgeTarget
from gnnkit.distributed import join
from gnnkit.layers import positive
from gnnkit.loaders import fanout_counts
from gnnkit.training import Fitted

from . import _labelled, _links, _related, _report
from ._checks import check_output, present
from ._request import Request, Voice


@dataclasses.dataclass(repr=False)
class Trained:
    """What `train` returns. It prints as the command's summary.

    Attributes:
        fitted: The run that validated best, for `predict` and `save`.
        report: The scores, baselines and assumptions, as `gnnkit train --json` prints them.
    """

    fitted: Fitted
    report: dict[str, Any]
    _lines: list[str]

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def train(
    name: FilePath | None = None,
    *,
    edges: Any = None,
    nodes: Any = None,
    molecules: Any = None,
    tables: Any = None,
    labels: Any = None,
    schema: Any = None,
    model: str | None = None,
    runs: int = 1,
    seed: int = 0,
    epochs: int | None = None,
    patience: int | None = None,
    hidden: int | None = None,
    layers: int | None = None,
    dropout: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
    metric: str | None = None,
    out: FilePath | None = None,
    checkpoint: FilePath | None = None,
    resume: bool = False,
    device: str | torch.device = "cpu",
    verbose: bool = True,
    **reading: Any,
) -> Trained:
    """Read data, train a suitable model, and score it beside a baseline.

    This is the command `gnnkit train` as one call. It takes the command's options as keywords, with the
    meanings that `gnnkit train --help` gives: `model`, `runs`, `seed`, `epochs`, `patience`, `hidden`,
    `layers`, `dropout`, `lr`, `batch_size`, `fanout` (a list), `metric`, `out`, `checkpoint`, `resume` and
    `device`. A table is a path, a DataFrame, or a list of them to join. To train a model of your own, use
    `training.fit`.

    ```python
    trained = gk.train("karate", epochs=20)
    print(trained)  # the test score and the baselines
    model, accuracy = trained.fitted.model, trained.report["test"]
    ```

    Args:
        name: A data set's name, or the path of its files, a saved graph, a store or a partition.
        edges: A table of edges. With `task="link"`, the model learns to recommend new ones.
        nodes: A table with a row for each node.
        molecules: A table with a column of SMILES.
        tables: Related tables, as for `datasets.read_tables`, which also describes `labels` and `schema`.
        verbose: Show the notes and a progress bar on stderr.
        **reading: `target`, `task` and the other options of the reader: `datasets.read_graph`,
            `datasets.read_molecules`, `datasets.read_tables` or `datasets.read_labelled_edges`.

    Returns:
        An object that prints as the command's summary. Its `fitted` is the `training.Fitted` of the run with
        the best validation score, and its `report` is the dict that `--json` prints.

    Raises:
        InputError: If the data is ambiguous, or an option has no effect on this kind of data.

    **Default splits and models**

    | Data | Split of a run | Model |
    |---|---|---|
    | Planetoid | The published one | `gcn` |
    | OGB molecules | The published one | `gin`, as `models.GINE` |
    | Heterophilous sets | The published one numbered by the seed, modulo their count | `sage` |
    | Other named graphs | 60/20/20% of each class | `gcn` |
    | Other sets of graphs | One fold of ten for testing, a tenth of the rest for validation | `gin` |
    | Tables | Their own, or 60/20/20% | `sage`; `rgcn` with edge weights, relations or features |
    | Tables of many graphs | Their own, or 60/20/20% | `gin`; `rgcn` with edge weights or relations |
    | SMILES | Its own, or 80/10/10% by scaffold | `gin`, as `models.GINE` |
    | Store or partition | Its own masks | As for the data set that it came from, or for tables |
    | Saved graph or set | Its own masks, or as for other graphs or sets | As for tables |
    | With `model="gae"` | 85/5/10% of the links | `gae` |
    | `task="link"` | Its own, or 70/10/20% by time or at random | `models.LightGCN` |
    | Related tables, labelled edges | Their own, or 60/20/20% by time or at random | `models.TableGNN` |

    With ten folds, seeds 0 to 9 make one cross-validation. Regression targets are standardised for training.
    Imbalanced classes get equal weight, as in `training.fit`. A public data set keeps its publisher's metric
    and has no class weights, so that its scores can be compared.

    `gcn`, `rgcn`, `sgc` and `gcnii` use edge weights, and `rgcn` uses relations. `rgcn`, `gin` and the
    attention models use edge features, and the last two use bond types. A note says what a model ignores.

    **Default settings**

    All use Adam. The attention models have 8 heads.

    | Model and data | Width | Layers | Dropout | Learning rate | Weight decay | Epochs | Patience |
    |---|--:|--:|--:|--:|--:|--:|--:|
    | Any not listed below | 64 | 2; `gcnii` 8 | 0.5 | 0.01 | 5e-4 | 300 | 50 |
    | `gcn`, Planetoid | 16 | 2 | 0.5 | 0.01 | 5e-4, first layer | 200 | |
    | `gat`, `gatv2`, Planetoid | 64 | 2 | 0.6 | 0.005 | 5e-4 | 1,000 | 100 |
    | `sgc`, Planetoid | | 2 hops | | 0.2 | Best of five, 1e-6 to 1e-4 | 100 | |
    | `gcnii`, Planetoid | 64 | 64 | 0.6 | 0.01 | 0.01; 5e-4 on the linear layers | 1,500 | 100 |
    | `gae` | 32, then 16 | 2 | 0 | 0.01 | 0 | 200 | |
    | Heterophilous sets | 32 | 5 | 0.2 | 0.01 | 0 | 300 | |
    | Sets of graphs | 32 | 5 | 0.5, in the head | 0.003 | 0 | 100 | 30 |
    | Molecules | 64 | 4 | 0.2 | 0.001 | 0 | 100 | 30 |
    | `task="link"` | 64 | 3 | | 0.1 | | 100 | 20 |
    | Related tables, labelled edges | 32 | Up to 3 | 0.2 | 0.003 | 0 | 12 | 4 |

    - Planetoid and karate use the settings of Kipf and Welling (2017) for `gcn`, Veličković et al. (2018) for
      `gat` (ELU, and one output head), Wu et al. (2019) for `sgc` and Chen et al. (2020) for `gcnii`. The
      last two choose the epoch by loss. Feature rows are scaled to sum to 1, and dropout applies to them too.
    - `gae` follows Kipf and Welling (2016), with sampled non-edges in place of all pairs and no scaling.
    - The heterophilous sets use the residual blocks of Platonov et al. (2023), whose width is 512. `sgc`,
      `gcnii` and `mlp` keep the first row's settings there.
    - Sets of graphs use BatchNorm, concatenate all layers' outputs and pool by sum. Molecules pool by mean.
    - Related tables sample the latest 32 rows of each table that refers to the labelled row or its parents,
      the latest 4 that refer to each of those, and their parents. `fanout=[20, 5]` sets a number for each hop
      instead, and also reaches siblings, such as a product's other orders. A foreign key that no training
      label sees is not followed. A mini-batch is a fortieth of the training labels, from 32 to 512. There are
      fewer epochs, down to 3, where 12 would exceed a million labels in all. The model keeps a moving average
      of its weights. The metric is AUC for two classes and MAE for numbers.

    **Recommending**

    `task="link"` takes `source_column`, `destination_column`, `link_column`, `split_column`, `time_column`,
    `bipartite`, `directed` and the options for the file format. The order of the rows does not matter.

    - The time column holds dates, or Unix times under a name such as `timestamp` or with no header. Failing
      that, it is a column of numbers named just `time`, `day`, `step` or the like. Rows with the same time
      stay together, and a repeated link counts once, at its earliest row. All runs share the split.
    - A split column is used if there is one, unless `split_column="none"` or `time_column` names a column. If
      it has no validation or test rows, they are sampled from the training rows.
    - The loss is a softmax over a link and eight random destinations, with an L2 penalty on the embeddings. A
      mini-batch is half of the links. Each step passes over the whole graph, so small ones are slow.
    - Held-out links give the model no degree, node or negative sample. For the test, the validation links
      join the graph while the weights stay fixed, and the baselines count the same links.
    - Each source ranks every destination that it has no earlier link to. `recall@20` is the share of its
      held-out links in the top 20. `ndcg@20` counts each of those as `1 / log2(rank + 1)`, as a share of the
      best possible total. `auc` is the chance that a held-out link ranks above a non-link. Ties count as if
      shuffled. Scores are means over at most 2,000 sources for validation and 10,000 for the test.
    - `fitted` is retrained on all the links, but its `history` is that of the run that was scored.

    **The report**

    | Field | Value |
    |---|---|
    | `dataset`, `model`, `task`, `metric` | Names |
    | `test`, `validation` | Means over the runs. Accuracy and AUC are fractions |
    | `test_std` | The sample standard deviation over the runs, or `None` |
    | `runs` | Their number |
    | `results` | For each run: `seed`, `best_epoch`, `weight_decay`, `validation`, `test`, `test_metrics` |
    | `constant` | `test`, `validation` and `test_std` of the best constant prediction |
    | `baseline` | For your own tables: the same of a model that ignores the edges, and its name as `model` |
    | `balanced_classes` | Whether the classes had equal weight |
    | `classes` | For each class: its test `rows`, how many were `found`, and the `false_alarms` |
    | `schema` | For related tables: their keys and times |
    | `assumptions` | The notes |
    | `out`, `seconds` | The saved file or `None`, and the wall time |

    The baseline for nodes is an MLP, or the constant if they have no features. For whole graphs it is a
    random forest of 200 trees on the size and the pooled node features. For molecules that forest reads
    Morgan counts (radius 2, 2,048 bins) and 16 descriptors such as weight, logP and polar surface area. For
    related tables it is gradient boosting on the labelled row's own columns.

    With `task="link"` there are no fields about constants, classes or weight decay, and these are added:

    | Field | Value |
    |---|---|
    | `test_metrics` | Recall, NDCG and AUC, as means over the runs. Each baseline has its own |
    | `baseline`, `other_baselines` | Most popular; and a list with common neighbours, for one node type |
    | `split` | `by` is `"column"`, `"time"` or `"random"`. `train`, `validation` and `test` count `links` |

    Its `validation` and `test` also count the `unseen` links, which are left out, and the scored `sources`.
    """
    options = {key: value for key, value in locals().items() if key != "verbose"}
    return run_training(Request(**options, voice=Voice(verbose)))


def run_training(request: Request) -> Trained:
    with (group := join()).guard():
        _check_settings(request)
        group.from_first(lambda: _check_files(request))
        request.device, start = group.place(present(request.device)), time.perf_counter()
        outcome = _run(request)
        if request.out is not None and not group.rank:
            save(outcome.fitted, request.out)
            for file in outcome.checkpoints if request.checkpoint is None else ():
                file.unlink(missing_ok=True)
    report = {**outcome.report, "assumptions": request.voice.notes, "out": request.out and str(request.out)}
    report["seconds"] = round(time.perf_counter() - start, 3)
    saved = [f"saved the model to {request.out}"] * (request.out is not None)
    return Trained(outcome.fitted, report, [*_report.lines(report), *saved])


def _run(request: Request) -> _report.Outcome:
    if request.reading.get("task") == "link" or request.model == _links.MODEL:
        return _links.train(request)
    if request.tables is not None or request.labels:
        return _related.train(request)
    try:
        return _labelled.train(request)
    except EdgeTarget:
        return _related.train(request)


def _check_settings(request: Request) -> None:
    check_choice("task=", request.reading.get("task", "link"), ("classification", "regression", "link"))
    check_count("seed", request.seed)
    for name in ("runs", "epochs", "patience", "hidden", "layers", "batch_size"):
        if (value := getattr(request, name)) is not None:
            positive(name, value)
    if request.dropout is not None:
        check_probability("dropout", request.dropout)
    if request.fanout is not None:
        request.fanout = tuple(fanout_counts(request.fanout))
        if request.layers not in (None, len(request.fanout)):
            raise InputError(
                f"layers= is {request.layers}, but fanout= is {','.join(map(str, request.fanout))}; it "
                "takes a number for each layer, so leave out layers="
            )
        request.layers = len(request.fanout)


def _holds(kind: str) -> Callable[[Path], bool]:
    return lambda path: storage.kind_of(path) == kind


def _check_files(request: Request) -> None:
    first = request.checkpoint_of()
    check_output("out", request.out, "a trained model", _holds("fitted"), *request.files, request.checkpoint)
    check_output("checkpoint", first, "a checkpoint", _holds("checkpoint"), *request.files)
    if request.resume and first is None:
        raise InputError("resume= needs the out= or checkpoint= of the run to continue")
    if request.resume and first is not None and not first.exists():
        request.voice.show(f"note: there is no {first}, so training starts from the beginning")
