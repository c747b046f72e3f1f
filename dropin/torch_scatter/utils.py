from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Stretch the index `src` to the shape of `other`, by the rule of ``scatter``."""
    shape = list(src.shape)
    if src.dim() == 1:
        shape = [1] * (dim + other.dim() if dim < 0 else dim) + shape
    return src.reshape(shape + [1] * (other.dim() - len(shape))).expand_as(other)
