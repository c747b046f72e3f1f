"""What the commands `train` and `predict` do, from files to files. `gnnkit` offers each as one call."""

from ._checks import check_output, devices
from ._predict import predict, run_prediction
from ._recipes import MODELS
from ._request import OTHER_COLUMNS, Request, Voice, input_files
from ._sources import Source, kind_of, source
from ._train import Trained, run_training, train
