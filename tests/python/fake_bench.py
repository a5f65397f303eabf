"""The body of a stand-in for bench_alloc under `check`. `builders` prepends its SETTINGS.

gpus     a results document for each GPU
after    context keys that differ once a GPU has been measured
seconds  how long a measurement takes
ending   "hang" or "crash", after the first row
"""

import json
import os
import sys
import time

settings = globals()["SETTINGS"]
visible = os.environ.get("CUDA_VISIBLE_DEVICES")
gpus = [settings["gpus"][int(n)] for n in visible.split(",")] if visible else settings["gpus"]
for gpu in gpus:
    own = [key for key in gpu["context"] if "check" in key and key != "gpu_sharing_check"]
    gpu["context"] = {key: value for key, value in gpu["context"].items() if key not in own}

if "--list_gpus" in sys.argv:
    after = settings.get("after", {}) if os.access("measured.log", os.F_OK) else {}
    keys = [key for key in gpus[0]["context"] if key.startswith(("gpu_", "pcie_replays"))]
    print(json.dumps([{key: gpu["context"][key] for key in keys} | after for gpu in gpus]))
    sys.exit(0)

start = time.time()
time.sleep(settings.get("seconds", 0))
with open("measured.log", "a") as log:  # noqa: PTH123 (pathlib is slow to import)
    record = {"gpu": gpus[0]["context"]["gpu_uuid"], "start": start, "end": time.time()}
    record |= {"cpus": sorted(os.sched_getaffinity(0)), "parent": os.getppid()}
    print(json.dumps(record | {"flags": os.environ.get("BENCHMARK_OUT")}), file=log)
text = json.dumps(gpus[0], indent=2)
if ending := settings.get("ending"):
    print(text[: text.index('"name": "copy/')], flush=True)
    time.sleep(60) if ending == "hang" else os.abort()
print(text)
