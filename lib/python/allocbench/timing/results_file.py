"""The results of a sweep or a pytest run, as Google Benchmark's JSON."""

import json
import os
import platform
import socket
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from allocbench._support.files import write_output
from allocbench.results.record import RowRecord
from allocbench.results.run import Entry
from allocbench.timing.measurement import Measurement

_LIBRARIES = ("torch", "cupy", "triton", "jax")


class ResultsFile:
    """A file that is replaced at the end, or with `growing` one that gains each row at once."""

    def __init__(self, path: Path, growing: bool) -> None:
        self.path, self._growing = path, growing
        self._entries: list[Entry] = []
        self._append('{"benchmarks": [')

    def add(self, entry: Entry) -> None:
        self._append(f"{',' if self._entries else ''}\n{json.dumps(entry)}")
        self._entries.append(entry)

    def close(self, context: Mapping[str, object]) -> None:
        """Only now is it known what the tests imported, so a growing file ends with its context."""
        self._append(f'\n], "context": {json.dumps(context)}}}\n')
        if not self._growing:
            write_results(self.path, context, self._entries)

    def _append(self, text: str) -> None:
        if self._growing:
            with self.path.open("a", encoding="ascii") as file:
                file.write(text)


def write_results(path: Path, context: Mapping[str, object], entries: list[Entry]) -> None:
    document = {"context": context, "benchmarks": entries}
    write_output(path, f"{json.dumps(document, indent=2)}\n".encode())


def entry_of(index: int, name: str, record: RowRecord, fields: Entry) -> Entry:
    """`fields` come from `measured`, `failed` or `skipped`."""
    entry = {
        "name": name,
        "family_index": index,
        "per_family_instance_index": 0,
        "run_name": name,
        "run_type": "iteration",
        "repetitions": 1,
        "repetition_index": 0,
        "threads": 1,
        "iterations": 0,
        "real_time": 0,
        "cpu_time": 0,
        "time_unit": "ns",
    }
    # A user's counter cannot take the place of what names the row.
    entry |= fields | {"name": name, "run_name": name}
    return entry | {"allocbench": asdict(record) | fields.get("allocbench", {})}


def measured(measurement: Measurement) -> Entry:
    mode = f"clock={measurement.clock} cache={measurement.cache}"
    facts: Entry = {"clock": measurement.clock, "cache": measurement.cache}
    facts["notes"] = list(measurement.notes)
    if measurement.samples_ns is not None:
        facts["samples_ns"] = measurement.samples_ns
    if why := measurement.explanation:
        facts["explanation"] = {"summary": why.summary, "kernels": why.kernels, "calls": why.calls}
    return {
        **measurement.counters,
        "iterations": measurement.samples,
        "real_time": measurement.time_ns,
        "cpu_time": measurement.host_ns or 0,
        "label": "; ".join([mode, *measurement.notes]),
        "allocbench": facts,
    }


def failed(message: str) -> Entry:
    return {"error_occurred": True, "error_message": message}


def skipped(message: str) -> Entry:
    return {"skipped": True, "skip_message": message}


def context_of(machine: Mapping[str, str], row_filter: str = "") -> dict[str, Any]:
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "host_name": socket.gethostname(),
        "executable": sys.executable,
        "num_cpus": os.cpu_count(),
        "python_version": platform.python_version(),
        **{f"{name}_version": str(version) for name, version in versions.items() if version},
        "python_sources": os.pathsep.join(_own_sources()),
        "option_clock": "auto",
        "option_filter": row_filter,
        **machine,
    }


def _own_sources() -> list[str]:
    """Where the top-level modules came from, less the environment's, Python's and ours."""
    library = Path(sysconfig.get_path("stdlib")).resolve()
    sources = set()
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("allocbench", "sitecustomize"):
            continue
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            path = Path(file).resolve()
            installed = {"site-packages", "dist-packages"}.intersection(path.parts)
            if not installed and not path.is_relative_to(library):
                sources.add(str(path))
    return sorted(sources)
