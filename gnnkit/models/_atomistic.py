"""What the models of molecules and crystals share: checks of their input, neighbours and a smooth cutoff."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gnnkit import transforms
from gnnkit.base import InputError, InputTypeError, check_device, check_integers, check_tensor
from gnnkit.graph import Graph
from gnnkit.layers import Guarded, check_ids, positive

from ._base import Model

Periodicity = bool | Sequence[bool] | Tensor | None


def is_periodic(cell: Tensor | None, pbc: Any) -> bool:
    """Whether anything repeats. The search refuses a `pbc` that makes no sense."""
    if pbc is None:
        return cell is not None
    if isinstance(pbc, (list, tuple)):
        return any(is_periodic(cell, part) for part in pbc)
    return bool(pbc.any() if hasattr(pbc, "any") else pbc)


class Atomistic(Model, Guarded):
    """A model of atomic numbers `z [N]` and positions `pos [N, 3]`, which finds its own edges."""

    def __init__(self, cutoff: float, max_num_neighbors: int | None) -> None:
        super().__init__()
        if not isinstance(cutoff, numbers.Real) or not 0 < float(cutoff) < math.inf:
            raise InputError(f"cutoff is {cutoff!r}; it must be a positive length")
        self.embedding: nn.Embedding
        self.out_channels = 1
        self.cutoff: float = float(cutoff)
        self.max_num_neighbors: int | None = (
            None if max_num_neighbors is None else positive("max_num_neighbors", max_num_neighbors)
        )

    def _elements(self, z: Tensor, pos: Tensor) -> Tensor:
        """`z`, once it is known to fit `pos` and the embedding."""
        z = check_integers("z", z)
        check_tensor("pos", pos)
        if z.dim() != 1:
            raise InputError(f"z has shape {list(z.shape)}; expected [N], the atomic number of each atom")
        if pos.shape != (len(z), 3):
            raise InputError(f"pos has shape {list(pos.shape)}; expected [{len(z)}, 3], a row for each of z")
        if not pos.is_floating_point():
            raise InputTypeError(f"pos has dtype {pos.dtype}; expected floats. Pass pos.float()")
        for name, value in (("z", z), ("pos", pos)):
            check_device(name, value, "the model", self.embedding.weight.device)
        return check_ids("z", z, self.embedding.num_embeddings, "atomic numbers in the embedding")

    def _neighbours(
        self, pos: Tensor, batch: Tensor | None, cell: Tensor | None, pbc: Periodicity
    ) -> tuple[Graph, Tensor]:
        """The pairs within the cutoff, and the vector `[E, 3]` from each atom to its neighbour."""
        cap = self.max_num_neighbors
        if not is_periodic(cell, pbc):
            graph = transforms.radius_graph(pos, self.cutoff, batch, max_num_neighbors=cap)
            vectors = transforms.edge_vectors(graph, pos)
        elif cell is None:
            raise InputError(
                "pbc says that the structure repeats, but cell is None; pass its lattice vectors"
            )
        else:
            graph, shifts = transforms.periodic_radius_graph(
                pos, self.cutoff, cell, batch, max_num_neighbors=cap, pbc=True if pbc is None else pbc
            )
            vectors = transforms.edge_vectors(graph, pos, shifts, cell, batch)
        # Rounded after the subtraction, so that float64 positions may lie far from the origin.
        return graph, vectors.to(self.embedding.weight.dtype)


def reset_linear(model: nn.Module) -> None:
    """Glorot's weights and no bias, as both papers' code starts."""
    for part in model.modules():
        if isinstance(part, nn.Linear):
            nn.init.xavier_uniform_(part.weight)
            if part.bias is not None:
                nn.init.zeros_(part.bias)
