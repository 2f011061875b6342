"""Making glibc keep freed memory.

By default it hands large blocks back to the kernel, by a threshold that depends on what the process
did before. Calls then pay for page faults, and by another amount in each process.
"""

import ctypes
import platform

# These two are mallopt's parameter numbers, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
# As a trim threshold, this turns trimming off.
_NEVER = -1


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def pin_allocator() -> bool:
    """Make malloc keep freed memory for the rest of this process. Returns False where it is not glibc's."""
    libc = _glibc()
    # These symbols show that jemalloc, tcmalloc or mimalloc has replaced glibc's malloc.
    if libc is None or any(hasattr(libc, symbol) for symbol in ("mallctl", "tc_malloc", "mi_malloc")):
        return False
    return bool(libc.mallopt(_M_MMAP_MAX, 0) and libc.mallopt(_M_TRIM_THRESHOLD, _NEVER))


def release_freed_memory() -> None:
    """Hand freed memory back to the kernel, so that the resident size tells what is in use."""
    if libc := _glibc():
        libc.malloc_trim(0)
