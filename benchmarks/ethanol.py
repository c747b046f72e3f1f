"""SchNet on the forces of rMD17 ethanol: ``python -m benchmarks.ethanol [train | race]``.

GNNKIT_DATA names a folder that holds molecules/ethanol/train.xyz.gz and test_MD.xyz.gz.
"""

import argparse
import functools
import os
import time
from pathlib import Path

import torch

import gnnkit as gk
from benchmarks.harness import heading, race
from gnnkit.training import evaluate, fit

SMALL = {"hidden_channels": 64, "num_filters": 64, "num_interactions": 3, "num_gaussians": 25, "cutoff": 5.0}


def read(name):
    if "GNNKIT_DATA" not in os.environ:
        raise SystemExit("set GNNKIT_DATA to the folder that holds molecules/ethanol")
    return gk.datasets.read_atoms(Path(os.environ["GNNKIT_DATA"], "molecules", "ethanol", f"{name}.xyz.gz"))


def train(epochs, seed):
    """Fifty of the 1,000 training structures choose the epoch. The test file is read only afterwards."""
    data = gk.transforms.split_graphs(read("train"), val=0.05, test=0, seed=seed)
    torch.manual_seed(seed)
    start, processor = time.perf_counter(), time.process_time()

    def report(row):
        if row["epoch"] % 25 == 0:
            print(f"epoch {row['epoch']}: {1e3 * row['val_force_mae']:.1f} meV/Å on validation", flush=True)

    fitted = fit(gk.models.SchNet(**SMALL), data, epochs=epochs, seed=seed, progress=report)
    print(
        f"{time.perf_counter() - start:.0f} s, and {time.process_time() - processor:.0f} s of processor time"
    )
    scores = evaluate(fitted, read("test_MD"), "all")
    print(
        f"epoch {fitted.best_epoch} of {epochs}, on the test file: force MAE {1e3 * scores['force_mae']:.1f} "
        f"meV/Å, energy MAE {1e3 * scores['energy_mae']:.1f} meV"
    )


def by_cdist(pos, batch, cutoff):
    """PyG's search, without torch-cluster. The molecules are of one size, so each gets its own matrix."""
    molecules = pos.detach().view(int(batch[-1]) + 1, -1, 3)
    size = molecules.shape[1]
    is_near = (torch.cdist(molecules, molecules) < cutoff) & ~torch.eye(size, dtype=torch.bool)
    owner, target, source = is_near.nonzero().T
    edges = torch.stack([source, target]) + owner * size
    return edges, (pos[edges[0]] - pos[edges[1]]).norm(dim=1)


def step(model, optimiser, batch):
    """Search, energies, forces, the loss's gradient and Adam. It gives two results to compare."""
    pos = batch.pos.detach().requires_grad_()
    energy = model(batch.z, pos, batch.batch).flatten()
    (slope,) = torch.autograd.grad(energy.sum(), pos, create_graph=True)
    target = (batch.energy - batch.energy.mean()).float()
    optimiser.zero_grad()
    ((slope + batch.forces).square().mean() + 0.01 * (energy - target).square().mean()).backward()
    optimiser.step()
    return slope.detach(), model.interactions[0].mlp[0].weight.grad


def main():
    from torch_geometric.nn.models import SchNet

    heading("A training step on the forces of 32 ethanol molecules")
    batch = read("train")[:32]
    for case, sizes in (("SchNet, 3 blocks of width 64", SMALL), ("SchNet, 6 blocks of width 128", {})):
        ours = gk.models.SchNet(**sizes)
        theirs = SchNet(**sizes, interaction_graph=functools.partial(by_cdist, cutoff=ours.cutoff))
        theirs.load_state_dict(ours.state_dict())
        own, peer = (
            functools.partial(step, model, torch.optim.Adam(model.parameters(), 1e-4, fused=True), batch)
            for model in (ours, theirs)
        )
        race(case, own, {"PyG": peer}, repeats=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ethanol")
    parser.add_argument("what", nargs="?", choices=("train", "race"), default="race")
    parser.add_argument("--epochs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    train(options.epochs, options.seed) if options.what == "train" else main()
