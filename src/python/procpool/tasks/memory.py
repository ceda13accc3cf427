"""Pieces of bytes in a file that exists only in memory."""
from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import struct
import weakref
from collections.abc import Sequence

ALIGNMENT = 64
MFD_CLOEXEC = 1
MAP_FAILED = ctypes.c_void_p(-1).value

# conda's Python has no os.memfd_create, and before 3.13 each mmap.mmap keeps a descriptor.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def _checked(result: int, failed: bool) -> int:
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _starts(lengths: Sequence[int]) -> list[int]:
    """The file begins with the number of its pieces, and their lengths."""
    spans = [8 * (1 + len(lengths)), *lengths]
    return list(itertools.accumulate(-(-span // ALIGNMENT) * ALIGNMENT for span in spans))


def store(pieces: Sequence[memoryview]) -> int:
    """Returns the file's descriptor."""
    fd: int = _libc.memfd_create(b"procpool", MFD_CLOEXEC)
    _checked(fd, fd < 0)
    try:
        lengths = [piece.nbytes for piece in pieces]
        head = memoryview(struct.pack(f"{1 + len(lengths)}Q", len(lengths), *lengths))
        starts = _starts(lengths)
        os.ftruncate(fd, starts[-1])
        for start, piece in zip([0, *starts], [head, *pieces]):
            while piece:
                count = os.pwrite(fd, piece, start)
                start, piece = start + count, piece[count:]
        return fd
    except BaseException:
        os.close(fd)
        raise


def load(fd: int) -> list[memoryview]:
    """Closes the descriptor. The pieces are writable, private, and freed with the last of them."""
    try:
        size = os.fstat(fd).st_size
        address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE, fd, 0)
    finally:
        os.close(fd)
    mapping = (ctypes.c_char * size).from_address(_checked(address, address == MAP_FAILED))
    weakref.finalize(mapping, _libc.munmap, address, size).atexit = False
    whole = memoryview(mapping).cast("B")
    count, = struct.unpack_from("Q", whole)
    lengths = struct.unpack_from(f"{count}Q", whole, 8)
    return [whole[start:start + length] for start, length in zip(_starts(lengths), lengths)]
