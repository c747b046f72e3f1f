"""Share the rows of a CSR layout between threads, by edges rather than by rows.

Edge position p of row r has the key ``p + ROW_COST * r``. Keys grow along the layout, so a range
of keys is a contiguous piece of work, and a thread finds its own by binary search.
"""

import functools
from typing import Any

# Starting and storing a row takes about as long as this many edges.
ROW_COST = 4
# A longer row is taken in blocks of this many edges, which any thread may take, and the blocks
# are then combined in order. So a hub is shared, rounding does not depend on the thread count,
# and the error of a float32 sum stays that of one block.
BLOCK = 1024


def slot_count(edges: int) -> int:
    """The slots for the results of long rows' blocks."""
    return 2 * (edges // BLOCK + 1)


@functools.cache
def finders() -> tuple[Any, Any]:
    """The kernel functions `locate` and `slot`."""
    from numba import njit

    def locate(ptr: Any, rows: int, key: int) -> tuple[int, int]:
        """The row and position of the first block whose key is at least `key`."""
        low, high = 0, rows
        while low < high:
            middle = (low + high) >> 1
            if ptr[middle] + ROW_COST * middle >= key:
                high = middle
            else:
                low = middle + 1
        if low > 0:  # a later block of the row before may still qualify
            start = ptr[low - 1]
            position = start + (key - ROW_COST * (low - 1) - start + BLOCK - 1) // BLOCK * BLOCK
            if position < ptr[low]:
                return low - 1, position
        return low, ptr[low]

    def slot(first: int, start: int) -> int:
        """At most one first block and one later block of long rows begin in any BLOCK positions."""
        return first // BLOCK * 2 + (first == start)

    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    inlined = njit(error_model="numpy", **options)
    return inlined(locate), inlined(slot)
