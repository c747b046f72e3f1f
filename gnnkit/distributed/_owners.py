"""Choose the part that owns each node, from the incoming edges of all nodes in compressed rows."""

import numpy
import torch
from torch import Tensor


def _work(ptr: Tensor) -> Tensor:
    """Each node's in-degree plus the mean one, so that nodes and edges each make half of the work."""
    return ptr.diff() + max(round(int(ptr[-1]) / (len(ptr) - 1)), 1)


def by_ranges(ptr: Tensor, sources: Tensor, num_parts: int) -> Tensor:
    work = _work(ptr)
    middles = work.cumsum(0).double() - work / 2
    steps = torch.arange(num_parts, device="cpu")
    starts = torch.searchsorted(middles, steps.double() * (int(work.sum()) / num_parts))
    # A hub may outweigh several shares, which would leave those parts without a node.
    starts = (starts - steps).cummax(0).values.clamp(max=len(work) - num_parts) + steps
    return steps.repeat_interleave(starts.diff(append=starts.new_tensor([len(work)])))


def by_metis(ptr: Tensor, sources: Tensor, num_parts: int) -> Tensor:
    try:
        import pymetis
    except ImportError as error:
        raise ImportError(
            'method="metis" needs pymetis; install it with pip install ".[metis]", or use method="ranges"'
        ) from error
    import scipy.sparse

    size, dtype = len(ptr) - 1, pymetis.zero_copy_dtype()
    rows = numpy.ones(len(sources), dtype), sources.numpy(), ptr.numpy()
    directed = scipy.sparse.csr_array(rows, shape=(size, size), copy=True)
    # METIS does not check that its graph is symmetric, with no loops or repeats.
    upper = scipy.sparse.triu(directed + directed.T, 1).tocsr()
    both = (upper + upper.T).tocsr()
    if num_parts == 1 or not both.nnz:
        return by_ranges(ptr, sources, num_parts)
    found = pymetis.part_graph(
        num_parts,
        pymetis.CSRAdjacency(both.indptr.astype(dtype), both.indices.astype(dtype)),
        vweights=_work(ptr).numpy().astype(dtype),
        eweights=both.data.astype(dtype),
        options=pymetis.Options(seed=0),
    )
    return torch.from_numpy(numpy.array(found.vertex_part, numpy.int64))
