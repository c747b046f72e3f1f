"""SchNet and PaiNN keep the symmetries of physics. All are of one size, so that they share their kernels."""

import math

import pytest
import torch
from torch.nn import functional as F

import gnnkit as gk
from gnnkit import models

CUTOFF = 2.5
SIZES = {"hidden_channels": 6, "num_filters": 5, "num_interactions": 2, "num_gaussians": 4, "cutoff": CUTOFF}
Z, BATCH = torch.tensor([6, 1, 8, 1, 7, 1, 1]), torch.tensor([0, 0, 0, 0, 1, 1, 1])
CELL = torch.tensor([[2.0, 0, 0], [0.6, 2.2, 0], [-0.3, 0.4, 1.9]], dtype=torch.float64)


@pytest.fixture(params=["SchNet", "PaiNN"])
def model(request, _same_start):
    model = models.SchNet(**SIZES) if request.param == "SchNet" else models.PaiNN(4, 2, 3, CUTOFF)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model.double()


@pytest.fixture
def pos(_same_start):
    return 2 * torch.rand(7, 3, dtype=torch.float64)


def run(model, z, pos, *args, **options):
    energy = model(z, pos := pos.clone().requires_grad_(), *args, **options)
    return energy, -torch.autograd.grad(energy.sum(), pos, create_graph=True)[0]


@pytest.mark.parametrize("cell", [None, CELL], ids=["molecule", "crystal"])
@pytest.mark.parametrize("sign", [1, -1], ids=["rotation", "reflection"])
def test_turning_and_moving_a_structure_turns_its_forces(model, pos, cell, sign):
    skew = torch.randn(3, 3, dtype=torch.float64)
    turn = sign * (skew - skew.T).matrix_exp()
    energy, forces = run(model, Z, pos, BATCH, cell=cell)
    moved = run(model, Z, pos @ turn + 30, BATCH, cell=None if cell is None else cell @ turn)
    assert energy.shape == (2, 1) and forces.abs().max() > 1e-3
    torch.testing.assert_close(moved, (energy, forces @ turn))


def test_the_order_of_atoms_and_the_rest_of_the_batch_do_not_matter(model, pos):
    (energy, forces), order = run(model, Z, pos, BATCH), torch.tensor([2, 0, 3, 1])
    torch.testing.assert_close(run(model, Z[order], pos[order]), (energy[:1], forces[order]))


def test_a_supercell_has_as_many_times_the_energy(model, pos):
    energy, forces = run(model, Z, pos, cell=CELL)
    copies = torch.cat([pos + n * CELL[1] for n in range(3)])
    found = run(model, Z.repeat(3), copies, cell=CELL * torch.tensor([[1], [3], [1]]))
    torch.testing.assert_close(found, (3 * energy, forces.repeat(3, 1)))
    assert not torch.allclose(energy, model(Z, pos))


def test_a_molecule_and_a_slab_share_a_batch(model, pos):
    pbc = torch.tensor([[False, False, False], [True, True, False]])
    found = model(Z, pos, BATCH, 3, cell=torch.stack([0 * CELL, CELL]), pbc=pbc)
    alone = model(Z[:4], pos[:4], cell=CELL, pbc=False), model(Z[4:], pos[4:], cell=CELL, pbc=[1, 1, 0])
    torch.testing.assert_close(found, torch.cat([*alone, found.new_zeros(1, 1)]))


def test_an_atom_leaves_smoothly_and_is_then_alone(model):
    def at(distance):
        return run(
            model, Z[:3], torch.tensor([[-1, 0.5, 0], [0, 0, 0], [distance, 0, 0]], dtype=torch.float64)
        )

    torch.testing.assert_close(at(CUTOFF - 1e-7), at(CUTOFF), atol=1e-6, rtol=0)
    assert at(CUTOFF - 0.5)[1][2].abs().max() > 1e-4 and not at(CUTOFF)[1][2].any()


@pytest.mark.parametrize("cell", [None, CELL], ids=["no edges", "its own images"])
def test_a_lone_atom_has_no_force_and_finite_gradients(model, pos, cell):
    energy, forces = run(model, Z[:1], pos[:1], cell=cell)
    (energy.sum() + forces.square().sum()).backward()
    assert forces.abs().max() < 1e-12
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_two_derivatives_in_positions_cell_and_weights(model, pos):
    names = [name for name, _ in model.named_parameters() if ".0.mlp" in name or ".0.filters" in name]

    def energy(pos, cell, *weights):
        given = dict(zip(names, weights, strict=True))
        return torch.func.functional_call(model, given, (Z[:3], pos), {"cell": cell})

    inputs = [t.detach().clone().requires_grad_() for t in (pos[:3], CELL, *map(model.get_parameter, names))]
    assert names and torch.autograd.gradcheck(energy, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(energy, inputs, fast_mode=True)


@pytest.mark.usefixtures("numba_only")
def test_a_step_on_forces_fuses_every_message(model, pos):
    with gk.explain() as plan:
        energy, forces = run(model, Z, pos, BATCH)
        (energy.sum() + forces.square().sum()).backward()
    steps = [step for step in plan.steps if step.op != "scatter_sum"]  # which adds up the atoms
    assert [step.op for step in steps].count("propagate_sum") == 2 < len(steps)
    assert all(step.fused and "not fused" not in step.note for step in steps), plan


def test_no_neighbour_is_dropped_unless_asked(pos):
    whole, capped = (models.SchNet(**SIZES, max_num_neighbors=cap).double() for cap in (None, 32))
    capped.load_state_dict(whole.state_dict())
    torch.testing.assert_close(whole(Z, pos), capped(Z, pos))
    assert not torch.allclose(whole(Z, pos, cell=CELL), capped(Z, pos, cell=CELL))


def test_painn_follows_its_paper_atom_by_atom(pos):
    model = models.PaiNN(4, 2, 3, CUTOFF).double()
    s, v = model.embedding(Z), torch.zeros(7, 3, 4, dtype=torch.float64)
    for block in model.blocks:
        ds, dv = torch.zeros_like(s), torch.zeros_like(v)
        for i, j in torch.cartesian_prod(torch.arange(7), torch.arange(7)):
            if 0 < (d := (pos[j] - pos[i]).norm()) < CUTOFF:
                basis = torch.stack([torch.sin(n * math.pi * d / CUTOFF) / d for n in (1, 2, 3)])
                fade = torch.cos(math.pi * d / CUTOFF / 2) ** 2
                a, b, c = (block.phi(s[j]) * block.filters(basis) * fade).view(3, 4)
                ds[i] += a
                dv[i] += b * v[j] + torch.outer((pos[j] - pos[i]) / d, c)
        s, v = s + ds, v + dv
        u, w = (F.linear(v, weight) for weight in block.mix.weight.view(2, 4, 4))
        gates = block.gates(torch.cat([s, w.norm(dim=1)], 1)).view(7, 3, 4)
        s, v = s + gates[:, 1] * torch.einsum("nkf,nkf->nf", u, w) + gates[:, 2], v + gates[:, :1] * u
    torch.testing.assert_close(model(Z, pos)[0], model.head(s).sum(0), atol=1e-5, rtol=1e-5)


BAD_CALLS = {
    "z has dtype": lambda pos: (Z.double(), pos),
    r"z has shape \[7, 1\]": lambda pos: (Z[:, None], pos),
    r"z\[0\] is 120, which is out of range": lambda pos: (20 * Z, pos),
    r"pos has shape \[7, 2\]": lambda pos: (Z, pos[:, :2]),
    "pos has dtype": lambda pos: (Z, pos.long()),
    "is nan": lambda pos: (Z, pos * math.nan),
    "batch is not sorted": lambda pos: (Z, pos, BATCH.flip(0)),
}


def test_bad_input(model, pos):
    for text, arguments in BAD_CALLS.items():
        with pytest.raises(gk.InputError, match=text):
            model(*arguments(pos))
    with pytest.raises(gk.InputError, match="but cell is None"):
        model(Z, pos, pbc=True)
    with pytest.raises(gk.InputError, match="cutoff is 0"):
        type(model)(cutoff=0)


def test_what_would_be_silently_wrong_is_refused(pos):
    with pytest.raises(gk.InputError, match="atoms 0 and 2 are in the same place"):
        models.PaiNN(4)(Z[:3], pos[[0, 1, 0]])
    with pytest.raises(gk.InputError, match="pass both or neither"):
        models.SchNet(mean=1.0)
    with pytest.raises(gk.InputError, match="does not support a periodic cell"):
        models.SchNet(**SIZES, interaction_graph=within_cutoff)(Z, pos, cell=CELL)


def within_cutoff(pos, batch):
    is_near = (torch.cdist(pos, pos) < CUTOFF) & (batch[:, None] == batch)
    edges = is_near.fill_diagonal_(False).nonzero().T
    return edges, (pos[edges[0]] - pos[edges[1]]).norm(dim=1)


@pytest.mark.parity
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"readout": "mean", "mean": -3.0, "std": 2.0},
        {"atomref": torch.linspace(0, -50, 100).unsqueeze(1)},
        {"dipole": True},
        {"interaction_graph": within_cutoff},
    ],
    ids=lambda options: "-".join(options),
)
def test_schnet_loads_pygs_weights_and_gives_its_results(pos, options, tmp_path):
    from tests.models.parity import copy_weights

    pyg = pytest.importorskip("torch_geometric.nn")
    theirs = pyg.SchNet(**SIZES, **{"interaction_graph": within_cutoff, **options})
    pair, results = copy_weights(models.SchNet(**SIZES, **options), theirs), []
    for model in pair:
        energy, forces = run(model, Z, pos, BATCH)
        weights = [weight for _, weight in sorted(model.named_parameters(remove_duplicate=False))]
        loss = energy.sum() + forces.square().sum()
        results.append((energy, forces, torch.autograd.grad(loss, weights)))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)  # PyG rounds two constants to float32
    if "interaction_graph" not in options:
        gk.save(pair[0], tmp_path / "model")
        assert gk.load(tmp_path / "model")(Z, pos, BATCH).equal(results[0][0])
