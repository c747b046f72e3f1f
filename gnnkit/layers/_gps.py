from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, check_choice, check_probability, check_tensor, describe
from gnnkit.graph import Graph

from ._activations import Activation, Options, activation_module
from ._arguments import positive
from ._dense_batch import to_dense_batch
from ._guard import Guarded
from ._linear import compute_dtype, linear
from ._networks import check_module
from ._norms import Norm, normalisation, takes_batch
from ._parameters import reset
from ._performer import Performer


class GPSConv(Guarded):
    """The graph transformer layer of Rampášek et al. (2022): a convolution beside attention to all nodes.

    ```text
    h   = norm1(x + conv(x)) + norm2(x + attention(x))
    out = norm3(h + mlp(h))
    ```

    A node attends to every node of its own graph, so pass `batch` when there are several. The input usually
    holds a positional encoding, such as that of `transforms.add_random_walk_pe`. The layer does not run on a
    block, and cannot be exported.

    Args:
        channels: The width of the input and the output. It cannot be inferred.
        conv: A layer that keeps the width, or None to leave the first term out.
        heads: The number of attention heads, which must divide `channels`.
        dropout: The dropout probability after the convolution, after the attention, and in the MLP.
        act: The MLP's activation: a module, a function, or a name as for the models.
        act_kwargs: Arguments for an activation given by name.
        norm: "batch_norm", "layer_norm", "graph_norm", a module to copy, or None, as for the models.
        norm_kwargs: Arguments for a norm given by name.
        attn_type: "multihead" or "performer". If the largest graph has `n` nodes, each graph takes time in
            proportion to `n * n` or to `n`. `layer.attn.redraw_projection_matrix()` samples a performer's
            random features again.
        attn_kwargs: Arguments for `torch.nn.MultiheadAttention`. A performer takes `head_channels=64`,
            `kernel=torch.relu`, `qkv_bias=False`, `attn_out_bias=True` and `dropout=0.0`.

    Differences from PyG:
        - A performer gives each graph what PyG gives it alone. In a batch, PyG counts the padding too.
        - `batch` may be unsorted. PyG then mixes the graphs up.
        - A keyword such as `edge_attr` is an error if `conv` is None. PyG ignores it.
    """

    def __init__(
        self,
        channels: int,
        conv: nn.Module | None,
        heads: int = 1,
        dropout: float = 0.0,
        act: Activation = "relu",
        act_kwargs: Options = None,
        norm: Norm = "batch_norm",
        norm_kwargs: Options = None,
        attn_type: str = "multihead",
        attn_kwargs: Options = None,
    ) -> None:
        super().__init__()
        self.channels, self.heads = positive("channels", channels), positive("heads", heads)
        check_probability("dropout", dropout)
        check_choice("attn_type", attn_type, ("multihead", "performer"))
        if channels % heads:
            raise InputError(f"channels is {channels}; it must be a multiple of heads, which is {heads}")
        if conv is not None:
            check_module("conv", conv)
        step = activation_module(act, act_kwargs)
        self.conv, self.dropout, self.attn_type = conv, dropout, attn_type
        self.attn: Any = (
            Performer(channels, heads, **attn_kwargs or {})
            if attn_type == "performer"
            else nn.MultiheadAttention(channels, heads, batch_first=True, **attn_kwargs or {})
        )
        up, down = linear(channels, 2 * channels), linear(2 * channels, channels)
        self.mlp = nn.Sequential(up, step, nn.Dropout(dropout), down, nn.Dropout(dropout))
        self.norm1, self.norm2, self.norm3 = (normalisation(norm, channels, norm_kwargs) for _ in range(3))
        self._norms_take_batch = takes_batch(self.norm1)

    def reset_parameters(self) -> None:
        """Initialise the weights again, including those of `conv`."""
        reset(self)
        if self.attn_type == "multihead":
            self.attn._reset_parameters()

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, batch: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        """Update dense `x [N, channels]`. The `kwargs`, such as `edge_attr`, go to `conv`."""
        dtype = self._check(x, edge_index, kwargs)

        def joined(norm: nn.Module, base: Tensor, change: Tensor) -> Tensor:
            return norm(base + change, batch) if self._norms_take_batch else norm(base + change)

        local = None if self.conv is None else joined(self.norm1, x, self._convolve(x, edge_index, kwargs))
        h = joined(self.norm2, x, self._attend(x, batch))
        h = h if local is None else local + h
        return joined(self.norm3, h, self.mlp(h)).to(dtype)

    def _convolve(self, x: Tensor, edge_index: Graph | Tensor, options: dict[str, Any]) -> Tensor:
        assert self.conv is not None
        out = self.conv(x, edge_index, **options)
        if not isinstance(out, Tensor) or out.shape != x.shape:
            raise InputError(f"what conv returned is {describe(out)}; it must keep the shape {list(x.shape)}")
        return nn.functional.dropout(out, self.dropout, self.training)

    def _attend(self, x: Tensor, batch: Tensor | None) -> Tensor:
        dense, is_node = to_dense_batch(x, batch)
        if not len(x):
            return x
        # A graph with no nodes attends to its padding: with nothing to attend to it would give NaN.
        is_seen = is_node | ~is_node.any(1, keepdim=True)
        if self.attn_type == "performer":
            dense = self.attn(dense, is_seen)
        else:
            dense = self.attn(dense, dense, dense, key_padding_mask=~is_seen, need_weights=False)[0]
        out = dense[is_node]
        if batch is not None:  # the rows are now sorted by graph
            out = out.new_empty(out.shape).index_copy(0, batch.argsort(stable=True), out)
        return nn.functional.dropout(out, self.dropout, self.training)

    def _check(self, x: Tensor, edge_index: Graph | Tensor, options: dict[str, Any]) -> Any:
        """The dtype of the result."""
        check_tensor("x", x)
        if x.dim() != 2:
            raise InputError(f"x has shape {list(x.shape)}; GPSConv takes [N, F]")
        if isinstance(edge_index, Graph) and edge_index._narrows:
            raise InputError("GPSConv attends to every node, so it takes no block; use sample.subgraph()")
        if self.conv is None and (given := [name for name, value in options.items() if value is not None]):
            raise InputError(f"conv is None, so nothing would read {', '.join(given)}; leave it out")
        first: Any = self.mlp[0]
        return compute_dtype(x, first.weight)
