"""Triton reads a kernel's names from its module."""

import triton
import triton.language as tl


@triton.jit
def mark(pointer):
    tl.store(pointer, 1.0)
