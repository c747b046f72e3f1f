"""Small training loops for any model. A plain PyTorch loop works just as well."""

from ._evaluate import evaluate
from ._fit import fit
from ._fitted import Fitted
from ._infer import infer
from ._predict import predict
from ._seen import splits_of

__all__ = ["Fitted", "evaluate", "fit", "infer", "predict", "splits_of"]
