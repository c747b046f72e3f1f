"""Make many malformed calls. Each must raise cleanly or succeed, and write only inside `out`."""

import inspect
import random
import sys

import torch

from gnnkit import ops
from gnnkit.base.errors import InputError

GUARD = 77
WILD = [-1, -(2**31), 2**31 - 1, 2**31, -(2**63), 2**63 - 1, 5, 9]


def shape(rng):
    return [rng.choice([0, 1, 2, 3, 3, 3]) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 3]))]


def guarded(sizes, dtype):
    """A strided tensor in the middle of a larger one."""
    whole = torch.full([2 * n + 2 for n in sizes], GUARD).to(dtype)
    return whole, whole[tuple(slice(1, 2 * n + 1, 2) for n in sizes)]


def random_call(rng):
    name = rng.choice(ops.__all__)
    accepted = inspect.signature(getattr(ops, name)).parameters
    dtype = rng.choice([torch.float32] * 6 + [torch.int64, torch.bool, torch.complex64])
    src = (3 * torch.randn(shape(rng))).to(dtype)
    index = torch.randint(3, shape(rng) if rng.random() < 0.3 else src.shape[: rng.randint(1, 3)])
    if index.dim() and rng.random() < 0.6:
        index = index.sort().values
    if index.numel() and rng.random() < 0.3:
        index.view(-1)[rng.randrange(index.numel())] = rng.choice(WILD)
    index = rng.choice([index] * 12 + [index.int(), index.float(), index.bool(), index.tolist(), None])
    options = {
        "dim": rng.choice([0, -1, 1, 2, -5, None, 0.5]),
        # Always given: a wild index would otherwise ask for gigabytes, and might get them.
        "dim_size": rng.choice([3, 3, 3, 4, 0, -1, 2**63, 2.5, torch.tensor([1, 2])]),
        "reduce": rng.choice(["sum", "mean", "max", "min", "mul", "nope", None]),
        "k": rng.choice([0, 2, -1]),
        "length": rng.choice([0, 2]),
    }
    whole = None
    if "out" in accepted and (rng.random() < 0.5 or name == "gather_csr"):
        sizes = shape(rng) if rng.random() < 0.3 else [rng.choice([n, n, 2]) for n in src.shape]
        whole, options["out"] = guarded(sizes, rng.choice([dtype] * 5 + [torch.float64]))
    if dtype.is_floating_point:
        src.requires_grad_()
    args = [src, index] if "src" in accepted else [index]
    return name, args, {key: value for key, value in options.items() if key in accepted}, whole


def main(seed, calls):
    rng, outcomes = random.Random(seed), {True: 0, False: 0}
    torch.manual_seed(seed)
    for _ in range(calls):
        name, args, options, whole = random_call(rng)
        before = None if whole is None else whole.clone()
        try:
            result = getattr(ops, name)(*args, **options)
            result = result[0] if isinstance(result, tuple) else result
            if result.requires_grad:
                result.sum().backward()
            if whole is not None:
                inside = tuple(slice(1, n - 1, 2) for n in whole.shape)
                before[inside] = whole.detach()[inside]
            outcomes[True] += 1
        except InputError:
            outcomes[False] += 1
        except Exception:
            print(name, args, options)
            raise
        if whole is not None:
            torch.testing.assert_close(whole, before, rtol=0, atol=0, equal_nan=True)
    print(outcomes[True], outcomes[False])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
