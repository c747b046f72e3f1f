"""Whatever a release stored opens whole in every later one. Add files for a new version; replace none."""

import pytest

from gnnkit.loaders import GraphStore
from gnnkit.storage.store.format import VERSION

from .support import FOLDER, assert_holds, example


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_a_released_store_opens(version, order):
    assert_holds(GraphStore(FOLDER / f"v{version}" / f"{order}.store"), example(order == "sorted"))


def test_its_digest_stays_what_checkpoints_recorded():
    assert GraphStore(FOLDER / "v1" / "shuffled.store")._digest == (
        "fb310d8c95dab7e0c5825e4f0238edaa119e63abfe2374ef5990b188c661264c"
    )
