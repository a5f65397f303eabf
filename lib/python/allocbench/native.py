"""The compiled part, which pip builds only where there is a CUDA Toolkit."""

import importlib.util

if importlib.util.find_spec("allocbench._native") is None:
    raise ImportError(
        "this allocbench has no compiled module: run `pip install .` at the top of its checkout, "
        "on a machine with the CUDA Toolkit"
    )

from allocbench import _native as native

__all__ = ["native"]
