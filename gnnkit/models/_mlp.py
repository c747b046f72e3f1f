from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, check_probability
from gnnkit.layers import Activation, Norm, Options, inferable, linear, normalisation, positive
from gnnkit.layers import dropout as drop

from ._base import Model


class MLP(Model):
    """Linear layers, each but the last followed by a norm, an activation and dropout. It uses no edges.

    Give the widths as a list, as in `MLP([16, 32, 4])`, or as `in_channels`, `hidden_channels`,
    `out_channels` and `num_layers`.

    Args:
        channel_list: Every width from input to output. A single integer stands for `in_channels`.
        num_layers: The number of linear layers.
        dropout: The dropout probability after each activation, or a list with one for each linear layer.
        norm: As for the stacks. Unlike them, an `MLP` has batch normalisation unless you pass None.
        plain_last: Leave the last linear layer without a norm and an activation.
        bias: Add learned biases, or a list with a choice for each linear layer.

    Differences from PyG:
        - A module as `norm` is copied for each layer. PyG shares it between them.
        - An unknown keyword is an error, and so are widths that are given twice.
        - There is no `return_emb`.
    """

    _is_mlp = True  # for the layers, which cannot import this class

    def __init__(
        self,
        channel_list: Sequence[int] | int | None = None,
        *,
        in_channels: int | None = None,
        hidden_channels: int | None = None,
        out_channels: int | None = None,
        num_layers: int | None = None,
        dropout: float | Sequence[float] = 0.0,
        act: Activation = "relu",
        act_first: bool = False,
        act_kwargs: Options = None,
        norm: Norm = "batch_norm",
        norm_kwargs: Options = None,
        plain_last: bool = True,
        bias: bool | Sequence[bool] = True,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(act, act_first, act_kwargs, norm, norm_kwargs, input_dropout)
        widths = _widths(channel_list, in_channels, hidden_channels, out_channels, num_layers)
        self.in_channels, self.out_channels, self.num_layers = widths[0], widths[-1], len(widths) - 1
        self.channel_list, self.dropout = widths, _per_layer("dropout", dropout, self.num_layers)
        for probability in self.dropout:
            check_probability("dropout", probability)
        if plain_last and not isinstance(dropout, Sequence):
            self.dropout[-1] = 0.0
        maps = zip(pairwise(widths), _per_layer("bias", bias, self.num_layers), strict=True)
        self.lins = nn.ModuleList(linear(*pair, has_bias) for pair, has_bias in maps)
        activated = widths[1:-1] if plain_last else widths[1:]
        self.norms = nn.ModuleList(normalisation(norm, width, norm_kwargs) for width in activated)

    def forward(self, x: Tensor, batch: Tensor | None = None, batch_size: int | None = None) -> Tensor:
        """Map `x [N, in_channels]` to `[N, out_channels]`."""
        return self._after_first(self.lins[0](self._input(x)), batch, batch_size)

    def _after_first(self, x: Tensor, batch: Tensor | None, batch_size: int | None) -> Tensor:
        for depth, lin in enumerate(self.lins):
            x = lin(x) if depth else x
            if depth < len(self.norms):
                x = self._activate(self.norms[depth], x, batch, batch_size)
            if self.dropout[depth]:
                x = drop(x, self.dropout[depth], self.training)
        return x


def _widths(listed: Any, first: Any, hidden: Any, last: Any, depth: Any) -> list[int]:
    if isinstance(listed, Sequence):
        if any(size is not None for size in (first, hidden, last, depth)):
            raise InputError(
                f"channel_list is {listed}, which gives every width; leave out in_channels, "
                "hidden_channels, out_channels and num_layers"
            )
        if len(listed) < 2:
            raise InputError(f"channel_list is {listed}; expected at least the input and output widths")
        later = [positive(f"channel_list[{i}]", listed[i]) for i in range(1, len(listed))]
        return [inferable("channel_list[0]", listed[0]), *later]
    if listed is not None and first is not None:
        raise InputError(f"the input width is given twice, as {listed} and {first}; leave one out")
    first = inferable("in_channels", first if listed is None else listed)
    middle = [positive("hidden_channels", hidden) for _ in range(positive("num_layers", depth) - 1)]
    return [first, *middle, positive("out_channels", last)]


def _per_layer(name: str, value: Any, count: int) -> list[Any]:
    if not isinstance(value, Sequence):
        return [value] * count
    if len(value) != count:
        raise InputError(f"{name} is {value}; expected one value, or one for each of the {count} layers")
    return list(value)
