"""The networks that a user hands to a layer, such as the `nn` of `GINConv`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.lazy import LazyModuleMixin

from gnnkit.base import InputError, InputTypeError, describe, has_hooks

from ._linear import LazyLinear, compute_dtype, infer, is_plain


def check_module(name: str, value: Any) -> None:
    if not callable(value):
        raise InputTypeError(f"{name} is {describe(value)}; expected a module or another callable")
    keep_trainable(value)


def check_first_map(name: str, network: Any, x: Tensor, width: int, meaning: str) -> None:
    """If `network` starts with a linear layer, check that it takes `width` features of the dtype of `x`."""
    first: Any = network[0] if type(network) is torch.nn.Sequential and len(network) else network
    if not is_plain(first):
        return
    if first.in_features != width:
        raise InputError(f"{name} takes {first.in_features} features, but it must take {width}: {meaning}")
    compute_dtype(x, first.weight[:, : x.shape[1]])


def keep_trainable(network: Any) -> None:
    """Have torch's lazy modules make their weights outside inference mode, as `LazyLinear` does."""
    for module in network.modules() if isinstance(network, torch.nn.Module) else ():
        if isinstance(module, LazyModuleMixin) and not isinstance(module, LazyLinear):
            for method in ("initialize_parameters", "_load_from_state_dict"):
                vars(module)[method] = functools.partial(_outside_inference, module, method)


def _outside_inference(module: Any, method: str, *args: Any, **kwargs: Any) -> None:
    with torch.inference_mode(False):
        getattr(type(module), method)(module, *args, **kwargs)


def is_mlp(network: Any) -> bool:
    """Whether it is a `models.MLP`, whose norms need to be told the graph of each row."""
    return getattr(network, "_is_mlp", False)


def run_on_nodes(network: Any, x: Tensor, batch: Any, size: int | None) -> Tensor:
    """`network` on a row for each destination. On bipartite graphs `batch` may be a pair."""
    if batch is None or not is_mlp(network):
        return network(x)
    return network(x, batch[1] if isinstance(batch, tuple) else batch, size)


def split_first(network: Any, x: Tensor) -> tuple[Any, Callable[[Tensor, Any, Any], Tensor]] | None:
    """The linear layer that `network` starts with, and the rest as a function of `(x, batch, batch_size)`.

    It is None if there is no such layer, or if a subclass or a hook needs the network to be called whole.
    """
    if vars(type(network)).get("_is_mlp") and not network.input_dropout.p:
        infer(first := network.lins[0], x.shape[-1])
        rest = network._after_first
    elif type(network) is torch.nn.Sequential and len(network):
        first, rest = network[0], lambda x, *_: network[1:](x)
    else:
        return None
    return (first, rest) if is_plain(first) and not has_hooks(network) else None
