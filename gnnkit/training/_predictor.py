"""`predictor`: a trained model together with what `fit` did around it, for export."""

import functools
import inspect
from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.models import unwrapped

from ._fitted import Fitted
from ._modules import names_of, takes_data
from ._objectives import objective_for
from ._preparation import normalised
from ._same_inputs import check_given


class _Predictor(nn.Module):
    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        self.model, self.objective = unwrapped(fitted.model), objective_for(fitted.task, fitted.target_scale)
        self.normalises, self.names = fitted.normalize_features, list(names_of(self.model))
        self.inputs = [*fitted.inputs, *["edge_weight"] * fitted.use_weights]
        # Exporters name a program's inputs after the parameters of `forward`.
        vars(self)["forward"] = functools.partial(_Predictor.forward, self)
        vars(self.forward)["__signature__"] = inspect.signature(self.model.forward)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        given = dict(zip(self.names, args, strict=False)) | kwargs
        check_given(self.inputs, [name for name in given if given[name] is not None], "pass it by that name")
        if self.normalises and "x" in kwargs:
            kwargs["x"] = normalised(kwargs["x"])
        elif self.normalises:
            at = self.names.index("x") if "x" in self.names else 0
            args = (*args[:at], normalised(args[at]), *args[at + 1 :])
        return self.objective.predictions(self.model(*args, **kwargs))


def predictor(fitted: Fitted) -> nn.Module:
    """Wrap a trained model in a module that returns what `predict` does. Use it to export the model.

    `fitted.model` alone expects normalised features if it was trained on them, and returns logits or
    standardised values. This module takes the same arguments with the raw `x`, and returns probabilities, or
    values in the units of the labels. It shares the model's weights, and puts it in evaluation mode.

    ```python
    data = gk.transforms.split_nodes(gk.datasets.load("karate"))
    fitted = gk.training.fit(gk.models.GCN(-1, 16, 2, 2), data, epochs=10, normalize_features=True)
    probabilities = gk.training.predictor(fitted)(data.x, data.edge_index)
    assert torch.allclose(probabilities, gk.training.predict(fitted, data))
    ```

    Args:
        fitted: The result of `fit`, for the nodes or graphs of one node type.

    Raises:
        InputError: For links, forces, heterogeneous or bipartite graphs, a model trained with times or
            with `forward=`, or one whose `forward` takes a `gk.Data`. The module raises it if it lacks an
            input that the model was trained with, such as `edge_weight` or `edge_attr`.
    """
    if not isinstance(fitted, Fitted):
        raise InputTypeError(f"fitted is {describe(fitted)}; expected the result of training.fit")
    is_typed = fitted.node_type or fitted.time or fitted.side is not None
    if fitted.task in ("link", "forces") or is_typed:
        raise InputError(
            "a predictor needs a model that predicts for nodes or graphs, with one node type and no times. "
            "Use training.predict, or export fitted.model for its raw outputs"
        )
    if fitted.uses_forward or takes_data(fitted.model):
        raise InputError(
            "a predictor passes tensors to the model, but it was trained on a Data or through a forward= "
            "function. Train a module whose own forward takes the tensors, as in forward(self, x, edge_index)"
        )
    return _Predictor(fitted).eval()
