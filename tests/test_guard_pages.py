"""The guard pages themselves: other tests prove nothing unless a stray access is fatal."""

import ctypes
import os

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds
from support.guard_pages import SIDES, guarded


def is_readable(address):
    """The kernel refuses to copy from a protected page, where a load would crash."""
    reader, writer = os.pipe()
    try:
        return os.write(writer, (ctypes.c_char * 1).from_address(address)) == 1
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, 1::2], np.s_[2]])
def test_the_byte_beside_a_guarded_array_is_unreadable(side, view):
    source = np.arange(35, dtype=np.float32).reshape(5, 7)[view]
    copy = guarded(source, side, writable=False)
    assert copy.strides == source.strides
    np.testing.assert_array_equal(copy, source)
    low, high = byte_bounds(copy)
    assert is_readable(low) and is_readable(high - 1)
    assert not is_readable(low - 1 if side == "start" else high)
