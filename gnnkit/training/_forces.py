"""Run a model of atoms for its energies, and for the forces that are their gradient."""

import copy
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, describe, evaluating, holder_of
from gnnkit.distributed import Group
from gnnkit.graph import Batch
from gnnkit.models import is_periodic
from gnnkit.transforms import FORCE_FIELDS

from ._calling import Forward
from ._digests import digest_of
from ._feeds import Feed
from ._fitted import Fitted
from ._modules import model_dtype, name_of, names_of, takes_data
from ._objectives import first_atoms


class EnergyAndForces(NamedTuple):
    """What `predict` gives for atoms: ``energy [graphs]`` in float64, and ``forces [N, 3]``."""

    energy: Tensor
    forces: Tensor


class ForceFeed(Feed):
    """Its outputs and labels have a row for each atom, laid out as the `Forces` objective describes."""

    def __init__(
        self, fitted: Fitted, data: Any, forward: Forward | None, batch_size: int, group: Group
    ) -> None:
        _check_structures(data)
        if forward is None:
            _check_cells_are_read(fitted, data)
        self.dtype, self._labelled_data = model_dtype(fitted.model, data.nodes["pos"].dtype), data
        super().__init__(fitted, data, forward, batch_size, group)

    def _prepared(self, data: Any) -> Any:
        """Without its labels, which a model must not be handed."""
        data = super()._prepared(data)
        nodes = {name: value for name, value in data.nodes.items() if name not in FORCE_FIELDS}
        whole = {name: value for name, value in data.globals.items() if name != "energy"}
        return data._with(data.graph, nodes, data.edges, whole)

    def digest(self) -> str:
        return super().digest() + digest_of([self._targets])

    @functools.cached_property
    def _targets(self) -> Tensor:
        data, count = self._labelled_data, self.data.graph.num_nodes
        energy = data.globals.get("energy", torch.full((len(data),), math.nan))
        name = next((name for name in FORCE_FIELDS if name in data.nodes), "forces")
        forces = data.nodes.get(name, torch.full((count, 3), math.nan))
        if not isinstance(energy, Tensor) or energy.numel() != len(data) or energy.isinf().any():
            raise InputError(f"energy is {describe(energy)}; expected a finite number or NaN for each graph")
        if not isinstance(forces, Tensor) or forces.shape != (count, 3) or forces.isinf().any():
            raise InputError(f"{name} is {describe(forces)}; expected [{count}, 3], finite or NaN")
        by_graph = torch.stack([energy.detach().cpu().double().flatten(), self._sizes.double()], 1)
        owners = data.batch.cpu()
        places = torch.arange(count, device="cpu") - data.ptr.cpu()[owners]
        return torch.column_stack([forces.detach().cpu().double(), by_graph[owners], places])

    @functools.cached_property
    def _sizes(self) -> Tensor:
        return self.data.ptr.cpu().diff()

    def _atoms_of(self, graphs: Tensor) -> Tensor:
        graphs = graphs.cpu()
        sizes = self._sizes[graphs]
        shifts = self.data.ptr.cpu()[graphs] - (sizes.cumsum(0) - sizes)
        return shifts.repeat_interleave(sizes) + torch.arange(int(sizes.sum()), device="cpu")

    def _labelled(self) -> Tensor:
        owners = self.data.batch.cpu()[self.objective.labelled(self._targets)]
        return (owners.bincount(minlength=len(self.data)) > 0).to(self.data.graph.device)

    def _labels_at(self, rows: Any) -> Tensor:
        return self._targets[self._atoms_of(rows)]

    def call(self, data: Any, rows: int, what: str) -> Tensor:
        is_training = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            data = self._differentiable(data)
            energy, pos = super().call(data, rows, what), data.nodes["pos"]
            if energy.numel() != rows:
                raise InputError(
                    f"the model's output is {describe(energy)}; expected one energy for each graph"
                )
            slope = None
            if energy.requires_grad:
                (slope,) = torch.autograd.grad(energy.sum(), pos, create_graph=is_training, allow_unused=True)
        if slope is None:
            raise InputError(
                "the model's energy has no gradient in pos, so it gives no forces; compute the edges' "
                "lengths from pos inside forward, as transforms.edge_vectors does"
            )
        scale = self.fitted.target_scale[1][0] if self.fitted.target_scale else 1.0
        # Whole energies need float64, so a device that has none leaves the last steps to the CPU.
        place = holder_of(torch.float64, self.device)
        energy = energy.flatten().to(place).double() * scale + self._references(data, place)
        return torch.cat([slope.to(place).double() * -scale, energy[data.batch.to(place)].unsqueeze(1)], 1)

    def _differentiable(self, data: Batch) -> Batch:
        """In the model's dtype, and with no tensor from inference mode, which autograd would refuse."""

        def usable(name: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            value = value.to(self.dtype).to(self.device) if name in ("pos", "cell") else value
            value = value.clone() if value.is_inference() else value
            return value.detach().requires_grad_() if name == "pos" else value

        levels = data.nodes, data.edges, data.globals
        return data._with(data.graph, *({k: usable(k, v) for k, v in level.items()} for level in levels))

    def _references(self, data: Batch, device: torch.device) -> Tensor | float:
        if (known := self.fitted.reference_energies) is None:
            return 0.0
        elements, counts = _compositions(data)
        if unseen := [element for element in elements if element not in known]:
            raise InputError(
                f"a structure has the atomic number {unseen[0]}, but the training split has only "
                f"{sorted(known)}; train on structures with that element, or leave these out"
            )
        return torch.from_numpy(counts @ numpy.array([known[z] for z in elements])).to(device)

    def predictions(self) -> EnergyAndForces:
        with evaluating(self.model):
            out = torch.cat([out.cpu() for out, _ in self.outputs(None)])
        if len(bad := (~out.isfinite()).nonzero()):
            raise InputError(
                f"the model gives {out[tuple(bad[0])]} for graph {int(self.data.batch[bad[0, 0]])}. Look for "
                "atoms in the same place, or NaN in the weights"
            )
        return EnergyAndForces(out[self.data.ptr.cpu()[:-1], 3], out[:, :3].to(self.dtype).contiguous())

    def _has_forces(self, split: str) -> bool:
        return not self.labels(split)[:, :3].isnan().all()

    def metric_for(self, asked: str | None) -> str:
        """The score that chooses an epoch, among those that the labels can give."""
        split = "val" if self.has("val") else "train"
        has = {"force": self._has_forces(split), "energy": not self.labels(split)[:, 3].isnan().all()}
        if asked and not has.get(label := asked.partition("_")[0], True):
            raise InputError(
                f"metric is {asked!r}, but the {split} split has no {label} labels; choose another"
            )
        return asked or ("force_mae" if has["force"] else "energy_mae")

    def _by_element(self, own: numpy.ndarray | float) -> tuple[dict[int, float], numpy.ndarray]:
        """Least squares on the training energies less `own`: each element's energy, and the residuals."""
        y, (elements, counts) = self.labels("train"), _compositions(self.data[self.rows("train")])
        rest = y[first_atoms(y), 3].numpy() - own
        known = ~numpy.isnan(rest)
        # Where compositions cannot tell elements apart, as one molecule's cannot, this is the least solution.
        energies = numpy.linalg.lstsq(counts[known], rest[known], rcond=1e-10)[0]
        return dict(zip(elements, energies.tolist(), strict=True)), rest - counts @ energies

    def scale(self) -> list[list[float]]:
        """The unit of the model's output: the size of the training forces, or else of the energies."""
        values = self.labels("train")[:, :3].numpy() if self._has_forces("train") else self._by_element(0)[1]
        return [[0.0], [float(numpy.nanmean(values**2)) ** 0.5 or 1.0]]

    def reference_energies(self) -> dict[int, float]:
        """They are fitted to what the model leaves over, so one that gives whole energies keeps them."""
        alone = copy.copy(self)
        alone.group, alone.fitted = Group(), dataclasses.replace(self.fitted, reference_energies=None)
        with evaluating(self.model):
            own = torch.cat([out[:, 3].cpu() for out, _ in alone.outputs(self.rows("train"))])
        if not own.isfinite().all():
            raise InputError(f"the model gives the energy {own[~own.isfinite()][0]} for a training structure")
        return self._by_element(own[first_atoms(self.labels("train"))].numpy())[0]


def _compositions(data: Batch) -> tuple[list[int], numpy.ndarray]:
    """The elements that occur, and how many atoms of each every graph has."""
    elements, columns = numpy.unique(data.nodes["z"].cpu().numpy(), return_inverse=True)
    cells = data.batch.cpu().numpy() * len(elements) + columns
    counts = numpy.bincount(cells, minlength=len(data) * len(elements))
    return elements.tolist(), counts.reshape(len(data), -1).astype(numpy.float64)


def _check_structures(data: Any) -> None:
    if not isinstance(data, Batch) or data.graph.is_bipartite:
        raise InputError(f"the task is forces, but data is {describe(data)}; pass a Batch or a list of Data")
    z, pos = data.nodes.get("z"), data.nodes.get("pos")
    if not isinstance(z, Tensor) or z.dim() != 1 or z.is_floating_point():
        raise InputError(f"nodes['z'] is {describe(z)}; expected an integer for each atom, its atomic number")
    if not isinstance(pos, Tensor) or pos.shape[1:] != (3,):
        raise InputError(f"nodes['pos'] is {describe(pos)}; expected the positions, [N, 3]")
    if len(empty := (data.ptr.diff() == 0).nonzero()):
        raise InputError(f"graph {int(empty[0])} has no atoms; remove it")


def _check_cells_are_read(fitted: Fitted, data: Batch) -> None:
    names, cell, pbc = names_of(fitted.model), data.globals.get("cell"), data.globals.get("pbc")
    if takes_data(fitted.model):
        return
    model = name_of(fitted.model)
    if "cell" not in names and is_periodic(cell, pbc):
        raise InputError(f"the structures are periodic, but {model}.forward takes no cell; add cell and pbc")
    if "cell" in names and "pbc" not in names and isinstance(pbc, Tensor) and not pbc.all():
        raise InputError(
            f"not every cell repeats in all directions, but {model}.forward takes no pbc; add it"
        )
