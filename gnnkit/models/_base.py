"""What every model has: input dropout, and an activation and a kind of norm to put between layers."""

from typing import Any

from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError, InputTypeError, check_probability, describe
from gnnkit.graph import Graph, as_graph
from gnnkit.layers import Activation, Norm, Options, activation, normalisation, reset, takes_batch

from ._per_type import PerType


def one_node_set(model: nn.Module, x: Tensor, graph: Graph | Tensor) -> Graph:
    """The graph of a model's input. A plain edge_index is looked up here, once for all layers."""
    if x.dim() < 2:
        raise InputError(f"x has shape {list(x.shape)}; expected [N, F]")
    if not isinstance(graph, Graph):
        return as_graph(graph, x.shape[-2])
    if graph.is_bipartite:
        raise InputError(f"the graph is bipartite, but {type(model).__name__} needs one node set")
    return graph


class Model(nn.Module):
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]  # from which a saved model is built again

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        model = super().__new__(cls)
        model.__dict__["_arguments"] = args, kwargs
        return model

    def __init__(
        self,
        act: Activation = None,
        act_first: bool = False,
        act_kwargs: Options = None,
        norm: Norm = None,
        norm_kwargs: Options = None,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_probability("input_dropout", input_dropout)
        self.input_dropout = layers.Dropout(input_dropout)
        self.act, self.act_first = activation(act, act_kwargs), act_first
        # Building one also checks the arguments of a model that is too shallow to need any.
        example = normalisation(norm, 1, norm_kwargs)
        self._norm_takes_batch = takes_batch(example)
        self._norm_spans_graph = self._norm_takes_batch and getattr(example, "mode", None) != "node"

    def reset_parameters(self) -> None:
        """Initialise the weights again."""
        reset(self)

    def _unused_inputs(self) -> tuple[str, ...]:
        """The parameters of `forward` that this model, as it was built, would refuse."""
        return ()

    def _input(self, x: Any) -> Tensor:
        if not isinstance(x, (Tensor, PerType)):
            raise InputTypeError(f"x is {describe(x)}; {type(self).__name__} takes one tensor [N, F]")
        return self.input_dropout(x)

    def _normalise(self, norm: nn.Module, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        return norm(x, batch, size) if self._norm_takes_batch else norm(x)

    def _activate(self, norm: nn.Module, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        if self.act_first:
            return self._normalise(norm, self.act(x), batch, size)
        return self.act(self._normalise(norm, x, batch, size))


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside what `torch.compile` returned."""
    while "_orig_mod" in module._modules:
        module = module.get_submodule("_orig_mod")
    return module
