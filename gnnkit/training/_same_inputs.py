"""A trained model must get what it got in training. With less it still runs, and predicts something else."""

from collections.abc import Collection
from typing import Any

from torch import nn

from gnnkit.base import InputError
from gnnkit.models import HeteroModel, Model, unwrapped

from ._calling import Forward, is_answer
from ._data import typed_part, whole_of
from ._fitted import Fitted
from ._modules import names_of, takes_data


def _fields(data: Any) -> set[str]:
    whole = whole_of(data)
    levels = (
        [*whole.nodes.values(), *whole.edges.values()] if typed_part(data) else [whole.nodes, whole.edges]
    )
    return {name for level in (*levels, whole.globals) for name in level if not is_answer(name)}


def optional_inputs(fitted: Fitted, data: Any) -> list[str]:
    """The fields of the training data that the model gets, but that it could be called without."""
    if fitted.task == "forces":  # a potential that was trained on crystals may be run without a cell
        return []
    module: nn.Module = unwrapped(fitted.model)
    names = {name.removesuffix("_dict") for name, is_required in names_of(module).items() if not is_required}
    if takes_data(module):
        names = {"edge_attr", "edge_weight"}
    elif isinstance(module, (Model, HeteroModel)):
        names -= {name.removesuffix("_dict") for name in module._unused_inputs()}
    # `use_weights` stands for the weights, and a single graph needs no `batch`.
    return sorted(names.intersection(_fields(data)) - {"batch", "ptr", *["edge_weight"] * fitted.use_weights})


def check_given(inputs: Collection[str], given: Collection[str], fix: str) -> None:
    if lacking := [name for name in inputs if name not in given]:
        raise InputError(f"the model was trained with {lacking[0]}, and now lacks it; {fix}")


def check_same_call(fitted: Fitted, data: Any, forward: Forward | None) -> None:
    if forward is None and fitted.uses_forward:
        raise InputError("the model was trained through a forward= function; pass the same one here")
    if forward is None and not takes_data(fitted.model):  # such a model fails only if it reads the field
        check_given(fitted.inputs, _fields(data), "add that field to the data")
