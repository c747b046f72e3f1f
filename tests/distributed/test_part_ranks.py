"""Real processes on loopback give one process's outputs, gradients and second derivatives."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from gnnkit.distributed import partition
from gnnkit.distributed._partition import Whole
from tests.distributed import part_tables, part_worker
from tests.support import ROOT

RANKS = int(os.environ.get("GNNKIT_TEST_RANKS", "2"))


def write_partitions(folder):
    data, last = part_tables.whole_graph(), RANKS - 1
    nodes = torch.arange(part_tables.NODES)
    owners = {
        "scattered": torch.randint(RANKS, nodes.shape, generator=torch.Generator().manual_seed(0)),
        "no-edges-in-one": torch.where(nodes < len(nodes) - 5, nodes % last, last),
        "one-empty": 1 + nodes % last,
    }
    for name in part_worker.LAYOUTS:
        Whole(data).write(folder / name, owners[name], RANKS)
    Whole(part_worker.large_graph()).write(folder / "large", (torch.arange(300) - 9).clamp(0, last), RANKS)
    labelled = part_worker.labelled_graph()
    Whole(labelled).write(folder / "labelled", owners["one-empty"], RANKS)
    torch.save(part_worker.fitted_logits(labelled), folder / "logits.pt")
    partition(data, 5, folder / "five", method="ranges")


def run_ranks(folder):
    write_partitions(folder)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(RANKS)}
    shared.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    command, processes = [sys.executable, "-m", part_worker.__name__, str(folder)], []
    with (folder / "log").open("w") as log:
        try:
            for rank in map(str, range(RANKS)):
                environment = {**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank}
                processes.append(subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log))
            for process in processes:
                process.wait(600)
        except subprocess.TimeoutExpired:
            pass
        finally:
            for process in processes:
                process.kill()
    assert [process.wait() for process in processes] == [0] * RANKS, (folder / "log").read_text()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(RANKS)]


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no torch.distributed")
@pytest.mark.skipif(sys.platform == "win32", reason="torch for Windows lacks libuv, which its store asks for")
def test_the_ranks_pass_every_check(tmp_path):
    """One test, so that the processes start once however the suite is shared out."""
    for rank, results in enumerate(run_ranks(tmp_path)):
        assert list(results) == part_worker.NAMES
        failures = [f"rank {rank}, {name}:\n{error}" for name, error in results.items() if error]
        assert not failures, "\n".join(failures)
