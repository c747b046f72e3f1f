"""A little of everything, for other threads and processes to run. As a script, threads run all of it."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

import gnnkit as gk
from gnnkit import layers, loaders, ops, transforms

NODES, EDGES, WIDTH, THREADS, ROUNDS = 300, 12_000, 16, 8, 3


class Jobs:
    """The same numbers in every process, on a graph that has built no layout yet."""

    NAMES = ("scatter", "plain", "message", "gcn", "sage", "gat", "sampler", "transform", "geometry")

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.edge_index = torch.randint(NODES, (2, EDGES))
        self.edge_index[1, ::5] = 7  # a hub, which kernels split into blocks
        self.graph = gk.Graph(self.edge_index, NODES)
        self.x, self.items = torch.randn(NODES, WIDTH), torch.randn(EDGES, WIDTH)
        self.data = gk.Data(self.graph, {"x": self.x})
        self.convs = (
            layers.GCNConv(WIDTH, WIDTH),
            layers.SAGEConv(WIDTH, WIDTH, "max"),
            layers.GATConv(WIDTH, WIDTH // 2, 2),
        )

    def __len__(self):
        return len(self.NAMES)

    def __getitem__(self, position):
        with torch.no_grad():
            return getattr(self, self.NAMES[position])(self.x)

    def with_gradient(self, position):
        x = self.x.clone().requires_grad_()
        out = getattr(self, self.NAMES[position])(x)
        if not isinstance(out, torch.Tensor):
            return comparable(out)
        return out.detach(), torch.autograd.grad(out, x, out.detach().cos())[0]

    def scatter(self, x):
        return ops.scatter_mean(ops.gather_coo(x, self.edge_index[0]) * self.items, self.edge_index[1], 0)

    def plain(self, x):
        return gk.propagate(self.edge_index, gk.fn.copy_src, src=x)

    def message(self, x):
        return gk.propagate(self.graph, lambda s, d, e: (s - d).tanh() * e, src=x, dst=x, edge=self.items)

    def gcn(self, x):
        return self.convs[0](x, self.graph)

    def sage(self, x):
        return self.convs[1](x, self.graph)

    def gat(self, x):
        return self.convs[2](x, self.graph)

    def sampler(self, x):
        loader = loaders.NeighborLoader(self.data, None, [4, 3], 64, shuffle=True, seed=0)
        return torch.cat([self.convs[0](x[sample.input_ids], sample.blocks[0]) for sample in loader])

    def transform(self, x):
        whole = transforms.add_self_loops(transforms.to_undirected(self.data))
        return transforms.k_hop_subgraph(whole, [0, 1], 1), transforms.negative_edges(self.graph, 50, seed=0)

    def geometry(self, x):
        points = self.x[:, :3]
        return gk.Data(transforms.knn_graph(points, 4), {"x": points}), transforms.radius_graph(
            points, 0.5
        ).edge_index


def comparable(result):
    if isinstance(result, torch.Tensor):
        return result
    data, pairs = result
    return data.graph.edge_index, data.x, pairs


def in_threads(jobs, is_in_step):
    """Each thread's results. In step, all meet each cold cache together; if not, they mix the jobs."""
    barrier = threading.Barrier(THREADS)

    def work(rank):
        order, results = list(range(len(jobs))), {}
        if not is_in_step:
            random.Random(rank).shuffle(order)
        try:
            for position in order:
                barrier.wait()
                results[position] = jobs.with_gradient(position)
        except threading.BrokenBarrierError:  # the thread that broke it has the error to report
            pass
        finally:
            if len(results) < len(order):
                barrier.abort()
        return results

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(THREADS)))


if __name__ == "__main__":
    torch.set_num_threads(2)
    sys.setswitchinterval(1e-5)
    torch.save([in_threads(Jobs(seed), seed < ROUNDS - 1) for seed in range(ROUNDS)], sys.argv[1])
