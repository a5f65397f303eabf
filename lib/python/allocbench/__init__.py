"""What it costs to create and move a tensor on a GPU, and whether a change made it slower."""

import pkgutil
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Measurement", "measure"]

if TYPE_CHECKING:
    from allocbench.timing.measurement import Measurement
    from allocbench.timing.sampling import measure
else:

    def __getattr__(name: str) -> object:
        """Imported at first use, so that the command never loads CUDA."""
        homes = {"Measurement": "measurement", "measure": "sampling"}
        if name not in homes:
            raise AttributeError(f"module 'allocbench' has no attribute '{name}'")
        return pkgutil.resolve_name(f"allocbench.timing.{homes[name]}:{name}")
