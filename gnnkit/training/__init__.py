"""Train, evaluate and explain any model. A plain PyTorch loop works too.

The functions here share the arguments `data`, `task`, `forward` and `fanout`. All but `fit` take as `model`
either the `Fitted` that `fit` returned or a bare module, which gets its data as `fit` last prepared it.
Bad input raises `gk.InputError`.

## Data

`data` decides what is predicted. The labels are the field `y`, and the split is the boolean fields
`train_mask`, `val_mask` and `test_mask`.

| Predict for | `data` | Labels and masks |
|---|---|---|
| Nodes | `gk.Data`, `loaders.GraphStore` or `distributed.Part` | Node fields |
| Nodes of one type | `gk.HeteroData` | Node fields of that type |
| Graphs | `gk.Batch`, `gk.HeteroBatch` or a list of graphs | Globals |
| Links | `transforms.LinkSplit` | In the split |
| Energies and forces | `gk.Batch` or a list of graphs | Node field `forces`; the rest are globals |

PyG's `Data`, `Batch` and data sets are converted. The three results of its `RandomLinkSplit`, passed
together, are taken as a `transforms.LinkSplit`.

## Tasks

By default the labels decide the `task`. Pass it to override them, as for a regression on integers. Rows
without a label get a prediction, but are neither trained on nor scored.

| `task` | `y` | No label | Loss | Metrics, the default first |
|---|---|---|---|---|
| `"classification"` | Integers `[N]` | -1 | Cross-entropy | `accuracy`, `balanced_accuracy`, `macro_f1` |
| `"multilabel"` | Integers `[N, T]`, 0 or 1 | -1 | Binary cross-entropy | `auc`, `ap` |
| `"regression"` | Floats `[N]` or `[N, T]` | NaN | Mean squared error | `rmse`, `mae`, `r2` |
| `"link"` | | | Binary cross-entropy | `auc`, `ap` |
| `"forces"` | | NaN | See below | `force_mae`, `force_rmse`, `energy_mae`, `energy_rmse` |

Balanced accuracy is the mean of the classes' recalls. With two classes, the model may give one logit, and
`auc` and `ap` (average precision) are available too. For a multilabel task, those two are means over the
labels that have both outcomes.

A link model returns node embeddings. A pair's logit is their dot product, or `model.decode(z, pairs)` if the
model has that method. Each epoch samples as many new negatives as there are training pairs, or all that a
dense graph has. They follow the rules of `transforms.negative_edges`, and are neither training links nor, if
enough other pairs remain, their reverses.

## How the model is called

The parameters of the model's `forward` method are filled by name. To call it in any other way, pass
`forward=lambda model, data: ...`. A trained model must be called as it was in training: it is an error to
leave out that function, or a field that the model got.

| Parameter | Gets |
|---|---|
| `data` or `batch`, if it is the first | The whole `gk.Data` or `gk.Batch`, and nothing else is passed |
| `graph`, `g`, `adj`, `adj_t` | The `gk.Graph` |
| `edge_index` | A `[2, E]` tensor, so PyG's layers work too |
| `blocks` | The blocks of a sample |
| `batch`, `ptr` | Those of a `gk.Batch` |
| `batch_size`, `num_graphs`, or a required `size` | The number of graphs |
| `edge_weight` | That field, or `edges["weight"]` (see `use_weights` in `fit`) |
| `edge_type` | That field, or `edges["relation"]` if the parameter is required or the model is gnnkit's |
| A field's name, such as `x` or `edge_attr` | That field, but never `y`, `labels` or a mask |
| Another name, as the first or second required one | `x`, then the graph, unless another parameter names it |

A `forward(self, data)` may read `data.edge_index`, `num_nodes`, `num_edges` and `batch`, as in PyG.
`edge_index` is the `gk.Graph` itself on a part of a partition, and on a sample if the model has gnnkit layers
that normalise by degree. gnnkit's own models get only the edge fields that they use. On a whole single graph,
they get `x` as a sparse tensor if under 15% of it is non-zero.

## Neighbour sampling

`fanout` lists how many neighbours to sample for each layer, from the seed nodes outward; -1 takes all. On a
`gk.HeteroData` it may be a dict by edge type. Only samples move to the device, and a thread prepares the next
one meanwhile. A store's features are never loaded whole, and each sample's are cast to the model's dtype.

Without a `fanout`, `evaluate` and `predict` use every neighbour. How they do so depends on the model:

- gnnkit's node models train on the blocks, and are then run layer by layer, as by `infer`.
- A `forward` that names `blocks` gets them, with the input nodes' fields and each edge field as a list. It is
  evaluated with -1 for each hop of the training fan-out.
- Any other model, or `forward=`, trains on `sample.subgraph()` and is evaluated on the whole graph. On a
  store it gets -1 for each hop of the fan-out or each of its layers, whichever are more, plus one hop so that
  degrees are right. Hops written in plain torch cannot be counted, so give `fanout` a number for each.
- A model that takes no graph gets only the seed nodes.

A few hops of -1 can reach most of a graph. If that is too much, lower `batch_size` or pass a `fanout`. A norm
over the whole graph cannot be evaluated exactly in mini-batches, and raises an error.

## Bipartite graphs

Put `y` and the masks on one side, or pass a `transforms.LinkSplit`. An ordinary model sees one graph, with
the sources first, then the destinations, and each edge in both directions. Each side has its own columns of
`x`, so build the model with `in_channels=-1` or the sum of the two widths. If both widths equal
`in_channels`, the sides share the columns. A side without features gets four that are computed from degrees.

Your own model may instead take `x` as a pair with the bipartite graph, and return a pair or the labelled
side's rows. Such a model cannot be trained with a `fanout`.

## Heterogeneous graphs

Parameter names may end in `_dict`, and each parameter gets a dict by type. `n_id` gets the nodes' ids, for an
embedding table. With `blocks`, an edge field is a list of such dicts. The model returns a dict by type, or
the labelled type's rows. A `gk.HeteroData` trains in one process only.

To label one node at several times, put `seed_type`, `seed_ids`, `seed_times`, `y` and the masks in the
globals, with one row for each label.

## Energies and forces

A set of graphs has the task `"forces"` if it has `pos`, no `y`, and `energy` or `forces` (or PyG's `force`).
It also needs the atomic numbers `z`. Either label may be absent, or NaN for some structures. Forces with a
`y` but no `energy` are an error unless `task="regression"`, since `y` may hold the energies.

The model returns one energy for each graph. It must compute its distances from `pos`, and take `cell` if the
structures are periodic; both arrive in the dtype of its weights. Forces are minus the gradient of the energy,
and are computed under `torch.no_grad` and `torch.inference_mode` too.

The loss is the mean over atoms of the length of the force error, plus `energy_weight` times the absolute
error of the energy per atom. Force metrics are over components, and energy metrics over whole structures.
Without force labels, the default metric is `energy_mae`.
"""

from ._checkpoint import Checkpoint
from ._data import SPLITS, about, labelled_level, labels_of
from ._digests import digest_of
from ._edge_weights import weight_field
from ._evaluate import evaluate
from ._fit import fit
from ._fitted import Fitted
from ._importance import Importance, importance
from ._infer import infer
from ._link_graph import LINK_KINDS, LinkGraph
from ._objectives import merit, objective_for, task_of
from ._parts import is_part
from ._predict import predict
from ._predictor import predictor
from ._progress import progress_bar
from ._random import seeded
from ._ranking import CUTOFF, Exam, best_new, ranking_metric
from ._scorer import scorer
from ._scoring import CONSTANT
from ._seen import row_ids, splits_of

__all__ = [
    "Fitted",
    "Importance",
    "evaluate",
    "fit",
    "importance",
    "infer",
    "predict",
    "predictor",
    "splits_of",
]
