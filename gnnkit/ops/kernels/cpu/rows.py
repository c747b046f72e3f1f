"""Share the rows of a CSR layout between threads, by edges rather than by rows.

Edge position p of row r has the key ``p + ROW_COST * r``. Keys grow along the layout, so a range
of keys is a contiguous piece of work, and a thread finds its own by binary search.
"""

import functools
from typing import Any

# Starting and storing a row takes about as long as this many edges.
ROW_COST = 4
# A block length that never splits a row.
WHOLE_ROWS = 2**60


def key_count(rows: int, edges: int) -> int:
    return edges + ROW_COST * rows


@functools.cache
def locator(block: int) -> Any:
    """A kernel function ``(ptr, rows, key) -> (row, position)``.

    Rows are cut into blocks of `block` edges. The result is the row and position of the first
    block whose key is at least `key`.
    """
    from numba import njit

    def locate(ptr: Any, rows: int, key: int) -> tuple[int, int]:
        low, high = 0, rows
        while low < high:
            middle = (low + high) >> 1
            if ptr[middle] + ROW_COST * middle >= key:
                high = middle
            else:
                low = middle + 1
        if low > 0:  # a later block of the row before may still qualify
            start = ptr[low - 1]
            position = start + (key - ROW_COST * (low - 1) - start + block - 1) // block * block
            if position < ptr[low]:
                return low - 1, position
        return low, ptr[low]

    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(error_model="numpy", **options)(locate)
