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
    """The loss and every metric of the task, on the labelled rows of "train", "val", "test" or "all".

    Beside each metric, such as "accuracy", is what the best constant answer scores: "constant_accuracy".
    A metric that the rows cannot give, such as the AUC of one class, is NaN. A store, or a model that
    was trained on samples, is run a mini-batch at a time and with every neighbour, unless `fanout` asks
    for a sample, which is the same on each call. A model that keeps to times is sampled as in training.
    On a `distributed.Part`, every rank must call this, and
    gets the scores of the whole graph. The other arguments are as for `fit`.
    """
    data = as_dataset(data)
    with group_for(data).guard():
        task = choose_task(data, task or model.task if isinstance(model, Fitted) else task)
        return scores(feed_for(model, data, task, forward, batch_size, fanout), split)
