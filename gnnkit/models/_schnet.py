"""`SchNet`: continuous-filter convolutions over the distances between atoms."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError, InputTypeError, check_choice, describe, has_float64
from gnnkit.graph import Graph, as_graph
from gnnkit.layers import cosine_cutoff, linear, positive
from gnnkit.messages import propagate, pure

from ._atomistic import Atomistic, Periodicity, is_periodic, reset_linear
from ._edge_networks import plain_mlp

_ELEMENTS = 100  # the rows of PyG's embedding
_READOUTS = {"add": layers.global_add_pool, "sum": layers.global_add_pool, "mean": layers.global_mean_pool}


class ShiftedSoftplus(nn.Module):
    @pure
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.softplus(x) - math.log(2)


class Gaussians(nn.Module):
    """`[E, 1]` to `[E, count]`: bells from 0 to `cutoff`, each as wide as the step between them."""

    offset: Tensor

    def __init__(self, cutoff: float, count: int) -> None:
        super().__init__()
        self.gamma = 0.5 * ((count - 1) / cutoff) ** 2
        self.register_buffer("offset", torch.linspace(0, cutoff, count))

    @pure
    def forward(self, length: Tensor) -> Tensor:
        return (-self.gamma * (length - self.offset).square()).exp()


@pure
def _message(x: Tensor, _: None, length: Tensor, basis: nn.Module, mlp: nn.Module, cutoff: float) -> Tensor:
    return x * mlp(basis(length)) * cosine_cutoff(length, cutoff)


class Interaction(nn.Module):
    def __init__(self, channels: int, num_gaussians: int, num_filters: int) -> None:
        super().__init__()
        self.act = ShiftedSoftplus()
        self.mlp = plain_mlp(num_gaussians, num_filters, num_filters, ShiftedSoftplus())
        # PyG's checkpoints hold the filter network under both names.
        maps = {"lin1": linear(channels, num_filters, bias=False), "lin2": linear(num_filters, channels)}
        self.conv = nn.ModuleDict({**maps, "nn": self.mlp})
        self.lin = linear(channels, channels)

    def forward(self, h: Tensor, graph: Graph, lengths: Tensor, basis: Gaussians, cutoff: float) -> Tensor:
        message = functools.partial(_message, basis=basis, mlp=self.mlp, cutoff=cutoff)
        total = propagate(graph, message, src=self.conv["lin1"](h), edge=lengths)
        return self.lin(self.act(self.conv["lin2"](total)))


class SchNet(Atomistic):
    """The network of Schütt et al. (2017), which predicts the energy of a molecule or a crystal.

    Each call finds the atoms within `cutoff`. Each interaction block then computes this, in one fused
    message, where `d` is the distance between two atoms:

    ```text
    h[i] += mlp(sum(W h[j] * filter_mlp(gaussians(d)) * (1 + cos(pi d / cutoff)) / 2 for j -> i))
    ```

    Energies and forces are continuous as an atom crosses the cutoff. The neighbour search cannot be exported.

    Args:
        hidden_channels: The width of each atom's features.
        num_filters: The width of the messages.
        num_interactions: The number of message-passing blocks.
        num_gaussians: The size of the radial basis.
        cutoff: Atoms that are closer than this exchange messages. Lower it for a crystal, where 10 Å holds
            hundreds of neighbours.
        interaction_graph: A function from `(pos, batch)` to the edges and their lengths `[E]`, to use instead
            of the radius search.
        max_num_neighbors: Keep only each atom's nearest neighbours. Forces then jump when two trade places.
        readout: "add" (or "sum") or "mean", over the atoms.
        dipole: Take the atoms' outputs as charges, and give the length of their dipole about the centre of
            mass. This needs ASE, for the masses.
        mean: Added to each atom's output.
        std: Multiplies each atom's output, before `mean` is added.
        atomref: The initial values of a learned term for each atomic number, `[100]` or `[100, 1]`.

    Differences from PyG:
        - `max_num_neighbors` has no limit by default, where PyG's is 32, and a limit keeps the nearest.
          Weights that were trained on atoms with more than 32 neighbours give other results.
        - `forward` takes periodic cells, though not with `interaction_graph` or `dipole`.
        - An edge from `interaction_graph` that is longer than `cutoff` sends nothing.
        - Giving only one of `mean` and `std` is an error. PyG ignores it.
        - There are no other readouts, no `from_qm9_pretrained` and no `scale`.
    """

    def __init__(
        self,
        hidden_channels: int = 128,
        num_filters: int = 128,
        num_interactions: int = 6,
        num_gaussians: int = 50,
        cutoff: float = 10.0,
        interaction_graph: Callable[[Tensor, Tensor], tuple[Graph | Tensor, Tensor]] | None = None,
        max_num_neighbors: int | None = None,
        readout: str = "add",
        dipole: bool = False,
        mean: float | None = None,
        std: float | None = None,
        atomref: Tensor | None = None,
    ) -> None:
        super().__init__(cutoff, max_num_neighbors)
        check_choice("readout", readout, tuple(_READOUTS))
        if (mean is None) != (std is None):
            raise InputError(f"mean is {mean} and std is {std}; pass both or neither")
        if interaction_graph is not None and not callable(interaction_graph):
            raise InputTypeError(f"interaction_graph is {describe(interaction_graph)}; expected a function")
        self.hidden_channels = width = positive("hidden_channels", hidden_channels, 2)
        self.num_filters = positive("num_filters", num_filters)
        self.num_interactions = positive("num_interactions", num_interactions)
        self.num_gaussians = positive("num_gaussians", num_gaussians, 2)
        self.interaction_graph, self.readout, self.dipole = interaction_graph, readout, bool(dipole)
        self.mean, self.std = (None if value is None else float(value) for value in (mean, std))

        if dipole:
            self.register_buffer("atomic_mass", _masses())
        self.embedding = nn.Embedding(_ELEMENTS, width, padding_idx=0)
        self.distance_expansion = Gaussians(self.cutoff, self.num_gaussians)
        self.interactions = nn.ModuleList(
            Interaction(width, self.num_gaussians, self.num_filters) for _ in range(self.num_interactions)
        )
        self.lin1, self.act, self.lin2 = linear(width, width // 2), ShiftedSoftplus(), linear(width // 2, 1)
        self.atomref = None if atomref is None else nn.Embedding(_ELEMENTS, 1)
        if atomref is not None:
            self.register_buffer("initial_atomref", _column(atomref))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.embedding.reset_parameters()
        reset_linear(self)
        if self.atomref is not None:
            self.atomref.weight.detach().copy_(self.get_buffer("initial_atomref"))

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
            z: Atomic numbers `[N]`, up to 99.
            pos: Positions `[N, 3]`.
            batch: The structure of each atom, sorted.
            cell: The lattice vectors of periodic structures, as for `transforms.periodic_radius_graph`.
            pbc: The directions in which they repeat. With a `cell`, the default is all three.
        """
        z = self._elements(z, pos)
        if self.dipole and is_periodic(cell, pbc):
            raise InputError("dipole is True, but a periodic structure has no centre of mass; leave out cell")
        graph, lengths = self._lengths(pos, batch, cell, pbc)
        h = self.embedding(z)
        for interaction in self.interactions:
            h = h + interaction(h, graph, lengths, self.distance_expansion, self.cutoff)
        h = self.lin2(self.act(self.lin1(h)))
        if self.dipole:
            return self._dipole(h, z, pos, batch, batch_size)
        if self.mean is not None and self.std is not None:
            h = h * self.std + self.mean
        if self.atomref is not None:
            h = h + self.atomref(z)
        return _READOUTS[self.readout](h, batch, batch_size)

    def _lengths(
        self, pos: Tensor, batch: Tensor | None, cell: Tensor | None, pbc: Periodicity
    ) -> tuple[Graph, Tensor]:
        if self.interaction_graph is None:
            graph, vectors = self._neighbours(pos, batch, cell, pbc)
            return graph, vectors.norm(dim=1, keepdim=True)
        if is_periodic(cell, pbc):
            raise InputError("interaction_graph does not support a periodic cell; leave out one of the two")
        batch = pos.new_zeros(len(pos), dtype=torch.int64) if batch is None else batch
        edges, lengths = self.interaction_graph(pos, batch)
        return as_graph(edges, len(pos)), lengths.reshape(-1, 1).to(self.embedding.weight.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "SchNet":
        """The masses are float64, as in PyG, which must not keep the model off a device that has none."""
        mass = self._buffers.get("atomic_mass")
        if mass is not None and not has_float64(fn(mass.float()).device):
            self._buffers["atomic_mass"] = mass.float()
        return super()._apply(fn, recurse)

    def _dipole(
        self, charges: Tensor, z: Tensor, pos: Tensor, batch: Tensor | None, size: int | None
    ) -> Tensor:
        total = functools.partial(layers.global_add_pool, batch=batch, size=size)
        mass = self.get_buffer("atomic_mass")[z].unsqueeze(1).to(pos.dtype)
        moment, whole = total(mass * pos), total(mass)
        centre = moment / whole if batch is None else moment[batch.long()] / whole[batch.long()]
        return total(charges * (pos - centre).to(charges.dtype)).norm(dim=1, keepdim=True)


def _masses() -> Tensor:
    try:
        from ase.data import atomic_masses
    except ImportError as error:
        raise ImportError(
            'dipole=True needs the masses in ASE; install it with pip install ".[ase]"'
        ) from error
    return torch.tensor(atomic_masses.tolist(), dtype=torch.float64)


def _column(atomref: Tensor) -> Tensor:
    values = torch.as_tensor(atomref)
    if values.shape not in ((_ELEMENTS,), (_ELEMENTS, 1)) or not values.is_floating_point():
        raise InputError(f"atomref is {describe(values)}; expected {_ELEMENTS} floats, one for each z")
    return values.detach().reshape(_ELEMENTS, 1).clone()
