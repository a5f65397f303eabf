"""Writes a made-up memory snapshot of PyTorch's, with one tensor's life in it."""

import pickle
import sys
from pathlib import Path

block = {"addr": 1 << 30, "size": 4096, "stream": 0}
events = [block | {"action": action} for action in ("alloc", "free_requested", "free_completed")]
Path(sys.argv[1]).write_bytes(pickle.dumps({"segments": [], "device_traces": [events]}))
