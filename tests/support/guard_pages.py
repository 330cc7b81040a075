"""Arrays that lie against unreadable pages, so that touching a byte outside them ends the process."""

import ctypes
import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

SIDES = ("start", "end")

_PROT_NONE = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(array, side="end", writable=True):
    """A copy of `array` with its strides, whose lowest ("start") or highest ("end") byte is next to a guard.

    With `writable=False` the pages are read-only too, so a kernel that writes to an input is caught.
    """
    assert side in SIDES
    array = np.asarray(array)
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    span, page = high - low, mmap.PAGESIZE
    usable = max(-(-span // page), 1) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    # All ones is NaN in every float dtype, so a gap that is read by mistake shows in the result.
    memory[:] = 0xFF
    start = page + (usable - span if side == "end" else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, start + array.ctypes.data - low, array.strides)
    copy[...] = array
    _protect(memory[:page], _PROT_NONE)
    _protect(memory[-page:], _PROT_NONE)
    if not writable:
        _protect(memory[page:-page], mmap.PROT_READ)
        copy.flags.writeable = False
    return copy


def guarded_empty(shape, dtype, side="end"):
    """A C-contiguous array to pass as `out=`, next to a guard."""
    return guarded(np.zeros(shape, dtype), side)


def _protect(pages, protection):
    if _mprotect(pages.ctypes.data, pages.size, protection):
        raise OSError(ctypes.get_errno(), "mprotect failed")
