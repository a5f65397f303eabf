"""Has a program record its calls in a folder, and reads that folder."""

import json
import os
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from allocbench.errors import InputError
from allocbench.files import read_input, write_output
from allocbench.profile.log import LOG_FORMAT, MAX_TEXT_BYTES, Log, check_format, read_logs
from allocbench.profile.places import Place, Symbols, find_symbols

LIBRARY_VARIABLE = "ALLOCBENCH_PROFILER"
CUPTI_VARIABLE = "ALLOCBENCH_CUPTI"
_INJECTION_VARIABLE = "CUDA_INJECTION64_PATH"
_LIBRARY = "liballocbench_profiler.so"
_MANIFEST = "run.json"


@dataclass(frozen=True)
class Recording:
    command: list[str]
    status: int  # negative for a signal
    duration: int  # ns
    logs: list[Log]
    symbols: Symbols


def watching_environment(folder: Path, max_records: int) -> dict[str, str]:
    """What makes CUDA load the profiler, in a program and in all that it starts."""
    if other := os.environ.get(_INJECTION_VARIABLE):
        raise InputError(
            f"another profiler is attached ({_INJECTION_VARIABLE}={other}), and CUDA allows one"
        )
    library = Path(os.environ.get(LIBRARY_VARIABLE) or Path(__file__).parents[1] / _LIBRARY)
    if not library.is_file():
        raise InputError(
            f"cannot find {library}: install CUPTI, which is part of the CUDA Toolkit, and run "
            f"make again; or name the library in {LIBRARY_VARIABLE}"
        )
    return os.environ | {
        _INJECTION_VARIABLE: str(library.absolute()),
        CUPTI_VARIABLE: os.environ.get(CUPTI_VARIABLE) or ":".join(_cupti_candidates()),
        "ALLOCBENCH_PROFILE_LOGS": str(folder.absolute()),
        "ALLOCBENCH_PROFILE_RECORDS": str(max_records),
    }


def _cupti_candidates() -> list[str]:
    """pip's first, since a PyTorch that is imported later will want that one."""
    nvcc = shutil.which("nvcc")
    toolkits = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1]]
    found = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib/libcupti.so.*"))
    for toolkit in filter(None, [*toolkits, "/usr/local/cuda"]):
        for folder in ("lib64", "lib", "extras/CUPTI/lib64"):
            found += Path(toolkit, folder).glob("libcupti.so.[0-9][0-9]")
    return [*map(str, found), "libcupti.so.13", "libcupti.so.12"]


def collect(folder: Path, command: Sequence[str], status: int, duration: int) -> Recording:
    logs = read_logs(folder)
    symbols = find_symbols(site for log in logs for site in log.sites.values())
    return Recording(list(command), status, duration, logs, symbols)


def save(recording: Recording, folder: Path) -> None:
    """Add to the logs what makes them readable once the program has changed or gone."""
    manifest = {
        "allocbench_log": LOG_FORMAT,
        "command": recording.command,
        "status": recording.status,
        "duration_ns": recording.duration,
        "symbols": recording.symbols,
    }
    write_output(folder / _MANIFEST, f"{json.dumps(manifest)}\n".encode())


def load(folder: Path) -> Recording:
    path = folder / _MANIFEST
    if not path.is_file():
        raise InputError(f"{folder}: not a folder from allocbench profile --save: no {_MANIFEST}")
    try:
        manifest = json.loads(read_input(path, MAX_TEXT_BYTES))
        check_format(path, manifest["allocbench_log"])
        symbols = {
            frame: [Place(str(function), str(file), int(line)) for function, file, line in places]
            for frame, places in manifest["symbols"].items()
        }
        command, status, duration = (manifest[key] for key in ("command", "status", "duration_ns"))
        if not (isinstance(command, list) and -64 <= status <= 255 and 1 <= duration < 1 << 63):
            raise ValueError("out of range")
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{path}: damaged, or not written by allocbench profile") from error
    return Recording([*map(str, command)], int(status), int(duration), read_logs(folder), symbols)
