"""Tuning of the C allocator, for networks that run on the CPU."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@cache
def tune_allocator() -> None:
    """Keep up to 1 GiB of freed memory, since page faults cost a tenth of a forward pass.

    This affects the whole process, so only the commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the maximum that every version accepts
        mallopt(_M_TRIM_THRESHOLD, 2**30)
