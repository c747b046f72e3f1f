"""`to_hetero`: a model for one kind of node and edge, run on several."""

from ._model import HeteroModel, to_hetero
