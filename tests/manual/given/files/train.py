"""A program to profile. It needs nothing but the driver, and does nothing without one."""

import ctypes
from contextlib import suppress

with suppress(OSError):
    cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(4096))
    cuda.cuMemcpyHtoD_v2(block, bytes(4096), ctypes.c_size_t(4096))
