"""`PaiNN`: messages between atoms that carry vectors as well as scalars."""

import functools
import math

import torch
from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.layers import cosine_cutoff, linear, positive
from gnnkit.messages import propagate, pure

from ._atomistic import Atomistic, Periodicity, reset_linear
from ._edge_networks import plain_mlp

_ELEMENTS = 119
_EPSILON = 1e-8  # a norm has no derivative at 0, where a lone or symmetrically placed atom's vectors are


@pure
def _message(
    src: tuple[Tensor, Tensor], _: None, vector: Tensor, orders: Tensor, filters: nn.Module, cutoff: float
) -> tuple[Tensor, Tensor]:
    phi, v = src
    length = vector.norm(dim=1, keepdim=True)
    basis = (orders * length * (math.pi / cutoff)).sin() / length
    scalar, kept, along = (phi * filters(basis) * cosine_cutoff(length, cutoff)).chunk(3, 1)
    return scalar, v * kept.unsqueeze(1) + (vector / length).unsqueeze(2) * along.unsqueeze(1)


class Block(nn.Module):
    """A message and an update, on scalars `s [N, F]` and vectors `v [N, 3, F]`."""

    def __init__(self, width: int, num_radial: int) -> None:
        super().__init__()
        self.phi, self.filters = plain_mlp(width, width, 3 * width, nn.SiLU()), linear(num_radial, 3 * width)
        self.mix = linear(width, 2 * width, bias=False)
        self.gates = plain_mlp(2 * width, width, 3 * width, nn.SiLU())

    def forward(
        self, s: Tensor, v: Tensor, graph: Graph, vectors: Tensor, orders: Tensor, cutoff: float
    ) -> tuple[Tensor, Tensor]:
        message = functools.partial(_message, orders=orders, filters=self.filters, cutoff=cutoff)
        ds, dv = propagate(graph, message, src=(self.phi(s), v), edge=vectors)
        s, v = s + ds, v + dv

        u, w = self.mix(v).chunk(2, 2)
        size = (w.square().sum(1) + _EPSILON).sqrt()
        a_vv, a_sv, a_ss = self.gates(torch.cat([s, size], 1)).chunk(3, 1)
        return s + a_ss + a_sv * (u * w).sum(1), v + a_vv.unsqueeze(1) * u


class PaiNN(Atomistic):
    """The network of Schütt, Unke and Gastegger (2021), whose atoms carry vectors as well as scalars.

    Each call finds the atoms within `cutoff`. From a neighbour `j` at distance `d` in direction `r`, the
    scalars `s` and the vectors `v` of atom `i` gain this, in one fused message:

    ```text
    a, b, c = mlp(s[j]) * W(sin(n pi d / cutoff) / d) * (1 + cos(pi d / cutoff)) / 2
    s[i]   += a
    v[i]   += b v[j] + c r
    ```

    Energies and forces are continuous as an atom crosses the cutoff. The neighbour search cannot be exported.

    Args:
        hidden_channels: The number of scalars, and of vectors, on each atom.
        num_interactions: The number of message-passing blocks.
        num_radial: The size of the radial basis, which is the greatest `n`.
        cutoff: Atoms that are closer than this exchange messages.
        max_num_neighbors: Keep only each atom's nearest neighbours. Forces then jump when two trade places.
    """

    def __init__(
        self,
        hidden_channels: int = 128,
        num_interactions: int = 3,
        num_radial: int = 20,
        cutoff: float = 5.0,
        max_num_neighbors: int | None = None,
    ) -> None:
        super().__init__(cutoff, max_num_neighbors)
        self.hidden_channels = width = positive("hidden_channels", hidden_channels, 2)
        self.num_interactions = positive("num_interactions", num_interactions)
        self.num_radial = positive("num_radial", num_radial)
        self.embedding = nn.Embedding(_ELEMENTS, width)
        self.register_buffer("orders", torch.arange(1.0, self.num_radial + 1))
        self.blocks = nn.ModuleList(Block(width, self.num_radial) for _ in range(self.num_interactions))
        self.head = plain_mlp(width, width // 2, 1, nn.SiLU())
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.embedding.reset_parameters()
        reset_linear(self)

    def forward(
        self,
        z: Tensor,
        pos: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        cell: Tensor | None = None,
        pbc: Periodicity = None,
    ) -> Tensor:
        """Give the energy of each structure, `[graphs, 1]`.

        Args:
            z: Atomic numbers `[N]`, up to 118.
            pos: Positions `[N, 3]`. Two atoms in the same place are an error.
            batch: The structure of each atom, sorted.
            cell: The lattice vectors of periodic structures, as for `transforms.periodic_radius_graph`.
            pbc: The directions in which they repeat. With a `cell`, the default is all three.
        """
        s = self.embedding(self._elements(z, pos))
        graph, vectors = self._neighbours(pos, batch, cell, pbc)
        if not (is_apart := vectors.any(1)).all():
            first, second = sorted(graph.edge_index[:, ~is_apart][:, 0].tolist())
            raise InputError(f"atoms {first} and {second} are in the same place; remove one of them")
        v = s.new_zeros(len(s), 3, self.hidden_channels)
        for block in self.blocks:
            s, v = block(s, v, graph, vectors, self.orders, self.cutoff)
        return layers.global_add_pool(self.head(s), batch, batch_size)
