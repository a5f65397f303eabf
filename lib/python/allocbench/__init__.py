"""What it costs to create and move a tensor on a GPU, and whether a change made it slower."""

import pkgutil
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Measurement", "Sweep", "Workload", "measure", "sweep"]

if TYPE_CHECKING:
    from allocbench.timing.measurement import Measurement
    from allocbench.timing.sampling import measure
    from allocbench.timing.strategies import Workload
    from allocbench.timing.sweep_result import Sweep
    from allocbench.timing.sweeping import sweep
else:

    def __getattr__(name: str) -> object:
        """Imported at first use, so that the command never loads CUDA."""
        homes = {
            "Measurement": "measurement",
            "measure": "sampling",
            "Sweep": "sweep_result",
            "sweep": "sweeping",
            "Workload": "strategies",
        }
        if name not in homes:
            raise AttributeError(f"module 'allocbench' has no attribute '{name}'")
        return pkgutil.resolve_name(f"allocbench.timing.{homes[name]}:{name}")
