"""One rank of test_part_ranks.py. It writes each check's traceback, or null, to a JSON file."""

import copy
import gc
import json
import os
import pickle
import shutil
import sys
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import gnnkit as gk
from gnnkit import fn, layers
from gnnkit.distributed import load_part
from tests.distributed import part_tables as tables

LAYOUTS = {"scattered": list(tables.MODELS), "no-edges-in-one": tables.AWKWARD, "one-empty": tables.AWKWARD}
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def refused(match, error=gk.InputError):
    return pytest.raises(error, match=match)


def compare(part, model, expected):
    with part.shared_statistics():
        found = tables.derivatives(model, part)
    assert found.keys() == expected.keys()
    shares = {key: value for key, value in found.items() if key[0] == "sum"}
    total = nn.utils.parameters_to_vector(shares.values())
    dist.all_reduce(total)
    nn.utils.vector_to_parameters(total, shares.values())
    rows = {"nodes": part.global_ids, "edges": part.edge_ids}
    for (level, name), value in found.items():
        wanted = expected[level, name][rows.get(level, ...)]
        torch.testing.assert_close(value, wanted, rtol=1e-8, atol=1e-8, msg=f"{name}: {{}}".format)


@check
def each_tensor_is_sent_once(part, folder):
    with pytest.MonkeyPatch.context() as patch:
        sent, exchange = [], part.graph._parent.exchange
        patch.setattr(part.graph._parent, "exchange", lambda rows: sent.append(rows) or exchange(rows))
        gk.attend(part.graph, lambda s, d, e: (s[0] * s[1]).sum(1), part.x, src=(part.x, part.x))
    assert len(sent) == 1


@check
def degrees_are_those_of_the_whole_graph(part, folder):
    whole = tables.whole_graph().graph
    assert torch.equal(part.graph.out_degree(), whole.out_degree()[part.global_ids])
    assert torch.equal(part.graph.in_degree(), whole.in_degree()[part.global_ids])
    assert torch.equal(*(layers.PNAConv.get_degree_histogram([graph]) for graph in (part, whole)))


@check
def training_with_ddp_follows_one_process(part, folder):
    whole, one = tables.whole_graph(), tables.build("GCN")
    many = nn.parallel.DistributedDataParallel(copy.deepcopy(one))
    for model, data, scale in ((one, whole, 1), (many, part, part.num_parts)):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            (model(data).square().sum() * scale / tables.NODES).backward()
            optimiser.step()
    torch.testing.assert_close(many.module.state_dict(), one.state_dict())


@check
def fit_follows_one_process_though_a_part_is_empty(part, folder):
    """METIS can leave one so."""
    part = load_part(folder / "labelled")
    assert bool(len(part.global_ids)) == bool(part.rank)
    torch.testing.assert_close(fitted_logits(part), torch.load(folder / "logits.pt")[part.global_ids])


@check
def autocast_and_inference_mode_work(part, folder):
    torch.manual_seed(0)
    whole, model = tables.whole_graph(), gk.models.GCN(4, 4, 2)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        fresh = load_part(folder / "scattered")
        out, expected = (model(data.x.float(), data.graph) for data in (fresh, whole))
    torch.testing.assert_close(out, expected[fresh.global_ids])
    model(fresh.x.float(), fresh.graph).sum().backward()


@check
def a_compiled_model_gives_the_same(part, folder):
    model = tables.build("EdgeConv-batch-norm")
    with part.shared_statistics():
        torch.testing.assert_close(torch.compile(copy.deepcopy(model), backend="eager")(part), model(part))


@check
def ranks_out_of_step_all_raise(part, folder):
    x, first = part.x, part.rank == 0
    for rows in (x[:, : 2 + first], x.float() if first else x, x.clone().requires_grad_(first)):
        with refused("out of step: rank 0 is at .*an exchange"):
            gk.propagate(part.graph, fn.copy_src, src=rows)
    outs = [gk.propagate(part.graph, fn.copy_src, src=x.clone().requires_grad_()) for _ in range(2)]
    with refused("out of step: rank 0 is at .the gradient of"):
        outs[first].sum().backward()
    with refused("sparse on some ranks"):
        layers.SAGEConv(4, 4).double()(x.to_sparse() if first else x, part.graph)
    with refused("out of step"):
        load_part(folder / "scattered") if first else gk.propagate(part.graph, fn.copy_src, src=x)


@check
def statistics_of_one_part_are_refused(part, folder):
    x, zeros = part.x.float(), torch.zeros_like(part.global_ids)
    for norm in (nn.BatchNorm1d(4), layers.GraphNorm(4), gk.models.MLP([4, 4, 4], norm="layer_norm")):
        with refused("shared_statistics"):
            norm(x)
    with refused("shared_statistics"):
        nn.BatchNorm1d(3)(part.attr.float())
    torch.testing.assert_close(nn.BatchNorm1d(4, eps=1e-30).eval()(x), x)
    with part.shared_statistics():
        with refused(r"pass part\.graph"):
            _ = part.edge_index
        for pool in (layers.global_mean_pool, layers.to_dense_batch, layers.DynamicEdgeConv(nn.Tanh(), 2)):
            with refused("would miss the other parts"):
                pool(x, None)
        with refused("leave batch out"):
            layers.GraphNorm(4)(x, zeros)
        with refused("batch norm has 5 features"):
            nn.BatchNorm1d(5)(x)
    assert not torch.overrides.has_torch_function((x,))


@check
def what_needs_the_whole_graph_is_refused(part, folder):
    x, graph = part.x.float(), part.graph
    with refused("cannot be reversed"):
        graph.reverse()
    with refused("outgoing edges"):
        layers.SAGEConv(4, 4, flow="target_to_source")(x, graph)
    with refused("pass part.global_ids"):
        layers.RGCNConv(len(x), 4, 3)(None, graph, part.type)
    with refused("nodes in this part"):
        gk.propagate(graph, fn.copy_src, src=torch.ones(graph.num_src))
    with refused("cannot pass between processes"):
        torch.func.jvp(lambda rows: gk.propagate(graph, fn.copy_src, src=rows), (x,), (x,))
    with refused("cannot be pickled"):
        pickle.dumps(part)


@check
def a_bad_load_raises_on_every_rank(part, folder):
    first = part.rank == 0
    with refused("parts of different partitions", gk.FileError):
        load_part(folder / ("scattered" if first else "one-empty"))
    with refused(f"has 5 parts, but {part.num_parts} processes are running"):
        load_part(folder / "five")
    with refused("nowhere does not exist", gk.FileError):
        load_part(folder / ("nowhere" if first else "scattered"))
    with refused("rank 1 of . processes has part 0 of"):
        load_part(folder / "scattered", 0).graph.out_degree()


@check
def a_rank_needs_only_its_own_file(part, folder):
    own = folder / f"machine-{part.rank}"
    own.mkdir()
    for pattern in ("partition.*", f"part-{part.rank}-*"):
        shutil.copy(next((folder / "scattered").glob(pattern)), own)
    for found in (load_part(own), load_part(own, part.rank)):
        assert torch.equal(found.graph.out_degree(), part.graph.out_degree())


def nothing_stays_after_the_parts():
    gc.collect()
    assert not nn.modules.module._global_forward_pre_hooks and not nn.modules.module._global_forward_hooks


NAMES = [
    *(f"{layout}: {name}" for layout, names in LAYOUTS.items() for name in names),
    *(f"large: {name}" for name in tables.ON_LARGE),
    *CHECKS,
    "nothing_stays_after_the_parts",
]


def large_graph():
    return tables.whole_graph(300, 9000)


def labelled_graph():
    whole = tables.whole_graph()
    return gk.transforms.split_nodes(gk.Data(whole.graph, {"x": whole.x, "y": (whole.x[:, 0] > 0).long()}))


def fitted_logits(data):
    torch.manual_seed(0)
    model = gk.models.GCN(4, 4, 2, 2, norm="layer_norm").double()
    return gk.training.predict(gk.training.fit(model, data, epochs=3, seed=0), data)


def main(folder):
    results = {}

    def run(name, function, *args):
        try:
            results[name] = function(*args)
        except (Exception, pytest.fail.Exception):
            results[name] = traceback.format_exc()
            print(name, results[name], flush=True)

    def oracle(data, names):
        return {name: tables.derivatives(tables.build(name), data) for name in names}

    whole = oracle(tables.whole_graph(), tables.MODELS)
    expected = {layout: {name: whole[name] for name in names} for layout, names in LAYOUTS.items()}
    expected["large"] = oracle(large_graph(), tables.ON_LARGE)
    for layout, answers in expected.items():
        part = load_part(folder / layout)
        for name, answer in answers.items():
            run(f"{layout}: {name}", compare, part, tables.build(name), answer)
    part = load_part(folder / "scattered")
    for name, function in CHECKS.items():
        run(name, function, part, folder)
    del part
    torch.compiler.reset()
    run("nothing_stays_after_the_parts", nothing_stays_after_the_parts)
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
