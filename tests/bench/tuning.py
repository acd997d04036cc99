"""What gives a PyTorch process its best speed on a CPU."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# To start apt-train with: a BLAS that is preloaded for PyTorch brings its own OpenMP.
WITHOUT_PRELOAD = ["env", "-u", "LD_PRELOAD"]


def keep_freed_pages():
    """Otherwise each large tensor is mapped and faulted in anew, which slows PyTorch down."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
