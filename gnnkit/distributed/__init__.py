"""Train in several processes, and on graphs that are too large for one machine.

`distributed.partition` cuts a graph into parts, and `distributed.load_part` gives each process its own.
Sampled training and data sets of many graphs need neither: start `training.fit` with `torchrun`. The rest of
this introduction applies to all three.

## The process group

gnnkit uses the default process group, or starts it from torchrun's environment, with gloo for CPU tensors and
NCCL for those on a GPU. In `training.fit`, `"cuda"` means the GPU numbered `LOCAL_RANK`. A group that has
only NCCL sends everything through one GPU: the one given to `torch.cuda.set_device` or as `device_id`, or
else the one numbered `LOCAL_RANK`. Without that variable, the ranks take the GPUs in turn.

| Call | Who makes it | Result |
|---|---|---|
| `training.fit` | Every rank | The same weights and history on all, starting from rank 0's weights |
| `training.evaluate` on a part | Every rank | The scores of the whole graph, on all |
| `training.predict` on a part | Every rank | The rows of `part.global_ids` |
| Either of those on other data | Any rank | All rows, without communication |

## Differences from one process

Each rank's loss is weighted by its number of labels. A step therefore has the gradients of one process, up to
rounding, even if a rank has few labels or none. Validation outputs are gathered before they are scored, so
all ranks stop at the same epoch. Lazy layers and unused parameters need no special care. These differ:

- Each rank has its own dropout masks.
- Batch norm takes its statistics over all ranks, but counts a neighbour twice if two ranks sampled it. On
  data sets of graphs and on parts it is exact.
- A model's other buffers are copied from rank 0 after each epoch.
- In `loaders.Sample.subgraph`, a node's neighbours depend on the hop that first reached it, and so on the
  rank's seeds. With a fan-out of -1 it is exact.
- With sampled links, a rank hides only its own pairs from its blocks.

## Failures

Before training, the ranks compare their data, model, optimiser and settings, and all raise an error that
names the first difference. If one rank fails later, the others raise `torch.distributed.DistError` with its
message within seconds. If it is killed, they raise when they next need it. The process group cannot be used
after either.

If a machine drops off the network, the others wait for the group's timeout. That is 30 minutes unless you
start the group yourself. The timeout also limits the final scoring of `gnnkit train`, which rank 0 does alone
unless the data is a partition. A rank that waits in NCCL is ended by torchrun or by the timeout. On macOS and
Windows, gloo notices any lost rank only at the timeout. On Windows, `torchrun` may also fail to start,
because torch is built without libuv there.

On resuming, rank 0 reads the checkpoint and sends it to the others. On the CPU and with the same number of
ranks, the result is bit for bit that of an uninterrupted run. Mini-batch training can also resume with
another number of ranks.
"""

from ._group import Group, join
from ._part import Part, load_part
from ._partition import partition
from ._statistics import OverRanks
from ._swap import Channel

__all__ = ["Part", "load_part", "partition"]
