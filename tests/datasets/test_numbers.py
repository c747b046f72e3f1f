"""The tables of numbers in the TU and OGB sets."""

import re

import numpy
import pytest
from numpy import nan

from gnnkit.datasets import DatasetError
from gnnkit.datasets._numbers import read_numbers
from gnnkit.datasets._unpack import Bundle

LABELS = {"dtype": "float64", "has_gaps": True}


def read(folder, content, options):
    (folder / "table").write_bytes(content)
    return read_numbers(Bundle(folder), "table", **options)


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        (b"\xef\xbb\xbf+1\r\n-1\r\n\r\n", {}, [[1], [-1]]),
        (b"1\xa0\n2\xa0\n", {}, [[1], [2]]),
        (b"\xef\xbb\xbf", {}, numpy.zeros((0, 1))),
        (b"\xef\xbb\xbf", LABELS, numpy.zeros((0, 1))),
        (b"1,0\n,\n0,\n  \n", LABELS, [[1, 0], [nan, nan], [0, nan]]),
        (b"1\n0\n \t", LABELS, [[1], [0]]),
        (b'\n1\r\n\r\n""\n\n', LABELS, [[nan], [1], [nan], [nan], [nan]]),
        (b"\n", LABELS, [[nan]]),
    ],
)
def test_what_is_read(tmp_path, content, options, rows):
    numpy.testing.assert_array_equal(read(tmp_path, content, options), rows)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"1\n0x10\n", {}, "line 2: found '0x10'; expected one integer"),
        (b"1,0XFFFFFFFFFFFFFFFF\n", {}, "line 1: found '1,0XFFFFFFFFFFFFFFFF'"),
        (b"1,0\n\n0,1\n", LABELS, "line 2: found ''; expected 2 numbers"),
        (b"1,0\r\n\r\n0,1\r\n", LABELS, "line 2: found ''; expected 2 numbers"),
        ("1\u00a0\n".encode(), {}, r"line 1: found '1\xa0'; expected one integer"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, options, message):
    with pytest.raises(DatasetError, match=re.escape(message)):
        read(tmp_path, content, options)
