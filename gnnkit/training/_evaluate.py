"""`evaluate`."""

from torch import nn

from ._calling import Forward
from ._data import Dataset, as_dataset, choose_task
from ._feed_choice import Fanout, feed_for, group_for
from ._fitted import Fitted
from ._scoring import scores


def evaluate(
    model: nn.Module | Fitted,
    data: Dataset,
    split: str = "test",
    *,
    task: str | None = None,
    batch_size: int | None = None,
    fanout: Fanout = None,
    forward: Forward | None = None,
) -> dict[str, float]:
    """Compute the loss and every metric of the task on one split.

    On a `distributed.Part`, every rank must call it, and each gets the scores of the whole graph. On other
    data, any rank may call it alone.

    Args:
        split: `"train"`, `"val"` or `"test"`; or, except for links, `"all"` for every labelled row.
        batch_size: The size of a mini-batch, where the data is run in mini-batches. By default it is 256
            graphs, 32 structures for forces, 1,024 seed nodes, or 4,096 nodes when run layer by layer.
        fanout: Estimate the scores on a sample, which is the same on each call. By default every neighbour
            is used, except that a model trained with times is sampled as in training.

    Returns:
        `"loss"` and each metric by name. A key such as `"constant_accuracy"` holds the score of the best
            constant prediction on the same rows. A metric that is undefined, such as the AUC or balanced
            accuracy of a split with one class, is NaN.
    """
    data = as_dataset(data)
    with group_for(data).guard():
        task = choose_task(data, task or model.task if isinstance(model, Fitted) else task)
        return scores(feed_for(model, data, task, forward, batch_size, fanout), split)
