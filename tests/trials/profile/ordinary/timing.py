"""What the programs here share: a timed NVTX range, and a digest of their outputs."""

import hashlib
import json
import os
import sys
import time
from contextlib import contextmanager

import torch

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True, warn_only=True)
torch.utils.deterministic.fill_uninitialized_memory = False
torch.manual_seed(0)


def _tell(message):
    """And under the trial, wait for it."""
    print(f"\ntrial: {json.dumps(message)}", flush=True)
    if "TRIAL_TURNS" in os.environ:
        sys.stdin.readline()


@contextmanager
def work():
    """Yields a list for the outputs, which are tensors and numbers."""
    outputs = []
    torch.cuda.synchronize()
    _tell("ready")
    start = time.perf_counter()
    with torch.cuda.nvtx.range("work"):
        yield outputs
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    digest = hashlib.sha256()
    for output in outputs:
        if isinstance(output, torch.Tensor):
            digest.update(
                repr((output.dtype, output.device, output.shape, output.stride())).encode()
            )
            digest.update(output.detach().flatten().view(torch.uint8).cpu().numpy())
        else:
            digest.update(repr(output).encode())
    _tell({"seconds": seconds, "digest": digest.hexdigest()})
