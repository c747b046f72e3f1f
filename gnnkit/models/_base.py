"""What every model has: input dropout, and an activation and a kind of norm to put between layers."""

from typing import Any

from torch import Tensor, nn

from gnnkit import layers
from gnnkit._errors import InputTypeError, check_probability, describe
from gnnkit.layers._linear import reset

from ._activations import Activation, Options, activation
from ._norms import Norm, normalisation, takes_batch


class Model(nn.Module):
    def __init__(
        self,
        act: Activation,
        act_first: bool,
        act_kwargs: Options,
        norm: Norm,
        norm_kwargs: Options,
        input_dropout: float,
    ) -> None:
        super().__init__()
        check_probability("input_dropout", input_dropout)
        self.input_dropout = layers.Dropout(input_dropout)
        self.act, self.act_first = activation(act, act_kwargs), act_first
        # Building one also checks the arguments of a model that is too shallow to need any.
        self._norm_takes_batch = takes_batch(normalisation(norm, 1, norm_kwargs))

    def reset_parameters(self) -> None:
        reset(self)

    def _input(self, x: Any) -> Tensor:
        if not isinstance(x, Tensor):
            raise InputTypeError(f"x is {describe(x)}; {type(self).__name__} takes one tensor [N, F]")
        return self.input_dropout(x)

    def _normalise(self, norm: nn.Module, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        return norm(x, batch, size) if self._norm_takes_batch else norm(x)

    def _activate(self, norm: nn.Module, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        if self.act_first:
            return self._normalise(norm, self.act(x), batch, size)
        return self.act(self._normalise(norm, x, batch, size))
