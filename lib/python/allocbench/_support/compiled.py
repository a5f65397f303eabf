"""The compiled modules, which pip builds only where there is a CUDA Toolkit."""

import importlib
import importlib.util
from types import ModuleType


def compiled(name: str) -> ModuleType:
    if importlib.util.find_spec(name) is None:
        raise ImportError(
            "this allocbench has no compiled module: run `pip install .` at the top of its "
            "checkout, on a machine with the CUDA Toolkit"
        )
    return importlib.import_module(name)
