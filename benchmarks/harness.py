"""Check that contenders agree, time them in turn, and print the median ratio."""

import statistics
import time

import torch


def heading(title):
    print(f"\n### {title}\n\n| Case | gnnkit, ms | Peer | Peer, ms | Ratio |\n|---|--:|---|--:|--:|")


def seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def bandwidth():
    """Bytes read and written in a second, by the best of several copies that overflow the caches."""
    source, target = torch.ones(2, 1 << 26)
    return 2 * source.nbytes / min(seconds(lambda: target.copy_(source)) for _ in range(7))


def assert_agree(ours, theirs):
    """Compare against the size of the result, since contenders add in different orders."""
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_agree(*pair)
    elif ours.is_floating_point():
        error = (ours.double() - theirs.double()).norm() / theirs.double().norm()
        assert error < (1e-3 if ours.element_size() > 2 else 5e-2), f"results differ by {error:.2g}"
    else:
        assert torch.equal(ours, theirs)


def race(case, ours, peers, floors=None, rounds=15, repeats=1, pause=0):
    """Print a row for each peer. `floors` are timed too, but compute something else.

    Another process's threads spin for a while after their work, so each turn can start with a `pause`.
    """
    result = ours()
    for peer in peers.values():
        assert_agree(result, peer())
    del result
    contenders = {"": ours, **peers, **(floors or {})}
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            time.sleep(pause)
            times[name].append(seconds(call, repeats))
    own = times.pop("")[1:]
    for name, (_, *theirs) in times.items():
        ratio = statistics.median(t / o for t, o in zip(theirs, own, strict=True))
        ms = [f"{1e3 * statistics.median(values):.3g}" for values in (own, theirs)]
        print(f"| {case} | {float(ms[0]):g} | {name} | {float(ms[1]):g} | {ratio:.2f} |", flush=True)
    return statistics.median(own)
