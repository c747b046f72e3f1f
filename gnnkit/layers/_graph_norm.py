import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, check_device, check_tensor, widened
from gnnkit.messages import graph_means

from ._arguments import positive


class GraphNorm(nn.Module):
    """The normalisation of Cai et al. (2021), of each feature within each graph.

    ```text
    c   = x - mean_scale * mean(x)
    out = weight * c / sqrt(mean(c ** 2) + eps) + bias
    ```

    Both means run over the nodes of one graph.

    Args:
        in_channels: The number of features. It cannot be inferred.
        eps: Added under the square root.
        device: Where to create the parameters.

    Differences from PyG:
        - A constant float32 feature far from 0 gives the bias. PyG amplifies the rounding in its mean.
    """

    def __init__(self, in_channels: int, eps: float = 1e-5, device: torch.device | str | None = None) -> None:
        super().__init__()
        self.in_channels, self.eps = positive("in_channels", in_channels), eps
        if not eps >= 0:
            raise InputError(f"eps is {eps}; it must be at least 0")
        self.weight = nn.Parameter(torch.ones(self.in_channels, device=device))
        self.bias = nn.Parameter(torch.zeros(self.in_channels, device=device))
        self.mean_scale = nn.Parameter(torch.ones(self.in_channels, device=device))

    def reset_parameters(self) -> None:
        """Set `weight` and `mean_scale` to 1, and `bias` to 0."""
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)
        nn.init.ones_(self.mean_scale)

    def forward(self, x: Tensor, batch: Tensor | None = None, batch_size: int | None = None) -> Tensor:
        """Normalise `x [N, in_channels]`, which keeps its shape and dtype."""
        self._check(x)
        mean, to_nodes = graph_means(self, x, batch, batch_size)
        values, share = widened(x).unsqueeze(0), widened(self.mean_scale)
        # The mean is taken in two parts. Far from 0 the first is rounded by more than sqrt(eps),
        # which alone would turn a constant feature into noise.
        rough = mean(values.detach())
        gaps = values - to_nodes(rough)
        centred = gaps - to_nodes(share * mean(gaps) - (1 - share) * rough)
        variance = mean(centred * centred)
        scale = to_nodes(self.weight * (variance + self.eps).rsqrt())
        return torch.addcmul(widened(self.bias), centred, scale).squeeze(0).to(x.dtype)

    def _check(self, x: Tensor) -> None:
        check_tensor("x", x)
        if x.dim() != 2 or x.shape[1] != self.in_channels:
            raise InputError(f"x has shape {list(x.shape)}; this GraphNorm takes [N, {self.in_channels}]")
        check_device("x", x, "the layer", self.weight.device)
        if not x.is_floating_point() or (x.dtype is torch.float64) != (self.weight.dtype is torch.float64):
            raise InputTypeError(
                f"x is {x.dtype} but the layer is {self.weight.dtype}; convert one with .to()"
            )

    def extra_repr(self) -> str:
        return str(self.in_channels)
