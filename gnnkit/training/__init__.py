"""Small training loops for any model. A plain PyTorch loop works just as well."""

from ._data import SPLITS, about, labelled_level
from ._defaults import weight_field
from ._digests import digest_of
from ._evaluate import evaluate
from ._fit import fit
from ._fitted import Fitted
from ._importance import Importance, importance
from ._infer import infer
from ._link_graph import LINK_KINDS, LinkGraph
from ._objectives import merit, objective_for
from ._parts import is_part
from ._predict import predict
from ._progress import progress_bar
from ._random import seeded
from ._ranking import CUTOFF, Exam, best_new, ranking_metric
from ._recipes import FOR_GRAPHS, MODELS, WEIGHTED, Recipe, edge_width, recipe_for, relations_of
from ._recommender import LinkRecipe, fit_recommender
from ._runs import Run, checkpoints, scorer, train_run, without_edges
from ._scoring import CONSTANT
from ._seen import row_ids, splits_of

__all__ = ["Fitted", "Importance", "evaluate", "fit", "importance", "infer", "predict", "splits_of"]
