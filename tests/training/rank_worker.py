"""What each of two ranks runs for test_ranks. The test runs `CASES` alone too, as the oracle."""

import math
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from gnnkit import distributed, models, transforms
from gnnkit.loaders import GraphStore
from gnnkit.training import _checkpoint, evaluate, fit, predict

from .support import NODES, OnBlocks, Pairs, Recorder, Whole, network, small_graphs, springs

STACKS = {
    "gcn": lambda **options: models.GCN(-1, 4, 2, **options),
    "sage": lambda **options: models.GraphSAGE(5, 4, 2, **options),
    "gat": lambda **options: models.GAT(5, 4, 2, heads=2, **options),
}


def lopsided():
    """The upper half of the nodes has no training row, and the lower half lacks a class."""
    data, is_low = network(), torch.arange(NODES) < NODES // 2
    data.y = torch.where(is_low, data.y % 2, data.y)
    data.train_mask = data.train_mask & is_low
    return data


def values():
    data = network()
    data.y = (10 * data.x[:, :3] + torch.arange(NODES).unsqueeze(1)).masked_fill(
        data.x[:, 2:] < 0.3, math.nan
    )
    return data


PARTITIONED = {"network": network, "lopsided": lopsided, "values": values}


def write_files(folder):
    GraphStore.create(folder / "store", network())
    for name, make in PARTITIONED.items():
        distributed.partition(make(), 2, folder / name, method="ranges")


def part(name):
    return lambda folder: (
        distributed.load_part(folder / name) if "RANK" in os.environ else PARTITIONED[name]()
    )


def links(folder):
    """The supervised pairs are not edges, since a shard hides only its own from the blocks."""
    split = transforms.split_links(network(), val=0.2)
    split.train.pairs, split.train.labels = split.test.pairs[:, :7], torch.ones(7)
    return split


def node_model(name, **options):
    return lambda: STACKS[name](out_channels=3, **options)


def graph_model(name, **options):
    return lambda: models.GraphPredictor(STACKS[name](**options), 2)


# Of 37 training nodes and 11 to validate, and of 13 graphs and 7, the last mini-batch leaves a rank empty.
SAMPLED, GRAPHS = {"fanout": [3, 2], "batch_size": 9}, {"batch_size": 3}
CASES = {
    **{f"sampled {name}": (node_model(name), lambda _: network(), SAMPLED) for name in STACKS},
    **{f"graphs {name}": (graph_model(name), lambda _: small_graphs(), GRAPHS) for name in STACKS},
    **{f"parts {name}": (node_model(name), part("network"), {}) for name in STACKS},
    "store": (OnBlocks, lambda folder: GraphStore(folder / "store"), {**SAMPLED, "use_weights": True}),
    "subgraphs": (Whole, lambda _: network(), {**SAMPLED, "fanout": [-1, -1]}),
    "one rank is always empty": (
        node_model("gcn"),
        lambda _: network(),
        {**SAMPLED, "batch_size": 1, "epochs": 1},
    ),
    "sampled regression": (node_model("sage"), lambda _: values(), {**SAMPLED, "standardize_targets": True}),
    "links": (node_model("sage"), links, {**SAMPLED, "batch_size": 3}),
    "graphs with batch norm": (graph_model("sage", norm="batch_norm"), lambda _: small_graphs(), GRAPHS),
    "forces": (Pairs, lambda _: springs(), GRAPHS),
    "parts with batch norm": (node_model("sage", norm="batch_norm"), part("network"), {}),
    "parts and a user's model": (Whole, part("network"), {"normalize_features": True, "use_weights": True}),
    "parts with regression": (node_model("sage"), part("values"), {"standardize_targets": True}),
    "lopsided parts": (node_model("gcn"), part("lopsided"), {"epochs": 40, "patience": 1}),
}


def run_case(name, folder, rank=0):
    make_model, make_data, options = CASES[name]
    torch.manual_seed(rank)  # rank 0's weights and generator are the ones that count
    model, data, steps = make_model().double(), make_data(folder), []
    fitted = fit(model, data, **{"epochs": 2, **options}, optimizer=lambda model: Recorder(model, steps))
    weights = {k: v for k, v in model.state_dict().items() if not torch.nn.parameter.is_lazy(v)}
    found = {"gradients": steps, "history": fitted.history, "weights": weights, "best": fitted.best_epoch}
    if isinstance(data, distributed.Part) or not rank:  # otherwise one rank may evaluate by itself
        found |= {"scores": evaluate(fitted, data, "val"), "predictions": predict(fitted, data)}
        if fitted.task == "forces":  # torch.load takes no named tuple
            found["predictions"] = tuple(found["predictions"])
    return found


def message(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def sampled(model=None, data=None, **options):
    model = model or node_model("sage", dropout=0.5)()
    return fit(model.double(), data or network(), **{"epochs": 2, "seed": 0, **SAMPLED, **options})


def dropout_masks():
    model, masks = node_model("sage", dropout=0.5)(), []
    model.dropout.register_forward_hook(
        lambda *_: masks.append(torch.rand(1).item()) if model.training else None
    )
    sampled(model)
    return masks


def resumed(name, folder, rank):
    """Each rank has a folder of its own, and the first run's last state is that of epoch 2."""
    data, epochs = part("network")(folder) if name == "parts" else network(), []
    options = {"data": data, **({"fanout": None} if name == "parts" else {})}
    keeping = {"checkpoint": folder / str(rank) / name, "resume": True}
    torch.manual_seed(0)
    whole = sampled(epochs=4, **options)
    torch.manual_seed(0)
    sampled(**options, **keeping)
    again = sampled(epochs=4, progress=lambda row: epochs.append(row["epoch"]), **options, **keeping)
    return epochs, *((run.history, run.model.state_dict()) for run in (whole, again))


def resumed_alone(folder):
    """The two ranks' checkpoint of epoch 4, continued by one process."""
    return sampled(epochs=5, checkpoint=folder / "0" / "sampled", resume=True).history


def refusals(folder, rank):
    other = network()
    other.x[0, 0] += rank
    calls = {
        "data": lambda: sampled(data=other),
        "batch size": lambda: sampled(batch_size=8 + rank),
        "rate": lambda: sampled(lr=0.1 + rank),
        "model": lambda: sampled(node_model(["gcn", "sage"][rank])()),
        "wrapped": lambda: sampled(torch.nn.parallel.DistributedDataParallel(node_model("sage")())),
        "whole graph": lambda: sampled(fanout=None),
        "sampled part": lambda: sampled(data=part("network")(folder)),
        "checkpoint": lambda: sampled(checkpoint=folder / str(rank) / "sampled", resume=True, lr=0.5),
    }
    return {name: message(call) for name, call in calls.items()}


def one_rank_fails(folder, rank):
    """Between two exchanges. The process then stays until the other has seen the error."""

    def fail(module, args):
        if rank and module.training:
            raise ZeroDivisionError("a mistake in the model")

    model = node_model("gcn")().double()
    model.convs[1].register_forward_pre_hook(fail)
    found = message(lambda: fit(model, part("network")(folder)))
    (folder / f"failed {rank}").touch()
    while not (folder / f"failed {1 - rank}").exists():
        time.sleep(0.01)
    return found


def main(folder, rank):
    _checkpoint._OVERHEAD = math.inf
    found = {"cases": {name: run_case(name, folder, rank) for name in CASES}, "masks": dropout_masks()}
    found["resumed"] = {name: resumed(name, folder, rank) for name in ("sampled", "parts")}
    found["refusals"], found["backend"] = refusals(folder, rank), dist.get_backend()
    found["failure"] = one_rank_fails(folder, rank)
    torch.save(found, folder / f"{rank}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
