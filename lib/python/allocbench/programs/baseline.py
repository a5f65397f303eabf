"""`allocbench baseline`: several processes of each program in one file, so its spread is known."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from allocbench._support.arguments import bounded, seconds
from allocbench._support.errors import InputError
from allocbench._support.files import check_outputs, write_output
from allocbench._support.text import count, notice
from allocbench.programs.folders import find_programs, is_filtered_out, joined
from allocbench.programs.own_code import foreign_code
from allocbench.programs.runner import Program, locate
from allocbench.programs.suites import add_pytest_option, find_program
from allocbench.results.facts import SHARED_GPU
from allocbench.results.run import PROCESS_KEY, Entry, run_from


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Other flags, and everything after --, go to the program. "
        "Exit status: 0 recorded, 1 recorded with a failed row, 2 not recorded."
    )
    parser.add_argument("program", help="an executable, a folder of them, or a pytest suite")
    add_pytest_option(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    parser.add_argument(
        "--runs", type=bounded(int, 2, 1000), default=8, metavar="N", help="processes (default: 8)"
    )
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help="for one process")
    parser.set_defaults(run=run, passes_flags=True)


def run(arguments: argparse.Namespace) -> int:
    path = locate(arguments.program)
    if not arguments.pytest and (folder := find_programs(path, arguments.flags, arguments.timeout)):
        check_outputs([arguments.output], [program.path for program in folder.values()])
        merged = _record_folder(folder, arguments.flags, arguments.runs)
    elif program := find_program(path, arguments.pytest, arguments.flags, arguments.timeout):
        check_outputs([arguments.output], [path])
        merged = _record(program, arguments.runs)
    else:
        problem = (
            "a folder with no benchmark programs or tests" if path.is_dir() else "not an executable"
        )
        raise InputError(f"{path}: {problem if path.exists() else 'no such program'}")
    rows = run_from(merged, f"the output of {path}").rows.values()
    write_output(arguments.output, f"{json.dumps(merged, indent=2)}\n".encode())

    measured = count(sum(row.measured for row in rows), "row")
    notice(f"wrote {arguments.output}: {measured}, {arguments.runs} processes")
    if shared := sum(row.has_note(SHARED_GPU) for row in rows):
        notice(f"warning: the GPU was shared in {count(shared, 'row')}; record it when it is idle")
    failed = [row for row in rows if row.error is not None]
    for row in failed:
        notice(f"{row.name} failed: {row.error}")
    return int(bool(failed))


def _record(program: Program, runs: int) -> dict[str, Any]:
    documents = []
    for index in range(runs):
        notice(f"running {program.path} ({index + 1} of {runs})")
        documents.append(program.record()[1])
        if index == 0 and (problem := foreign_code(program)):
            raise InputError(problem)
    merged = merge(documents)
    rows = run_from(merged, f"the output of {program.path}").rows.values()
    if not any(row.measured or row.error for row in rows):
        why = next((f": {row.skipped}" for row in rows), "")
        raise InputError(f"{program.path} measured no rows{why}")
    return merged


def _record_folder(
    folder: Mapping[str, Program], flags: Sequence[str], runs: int
) -> dict[str, Any]:
    pattern = dict(flag.partition("=")[::2] for flag in flags).get("--benchmark_filter", "")
    if names := [name for name, one in folder.items() if not is_filtered_out(one, pattern)]:
        return joined({name: _record(folder[name], runs) for name in names})
    raise InputError(f"no program has a row that matches the filter '{pattern}'")


def merge(documents: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """To other tools, the processes look like repetitions of one run."""
    rows: dict[str, list[Entry]] = {}
    for process, document in enumerate(documents):
        for row, entries in _by_row(document["benchmarks"]).items():
            rows.setdefault(row, []).extend(
                entry | {PROCESS_KEY: process} for entry in _repetitions(entries)
            )
    context = documents[0].get("context")
    return {
        "context": (context if isinstance(context, dict) else {})
        | {"allocbench_processes": str(len(documents))},
        "benchmarks": [
            entry | {"repetitions": len(entries), "repetition_index": index}
            for entries in rows.values()
            for index, entry in enumerate(entries)
        ],
    }


def _by_row(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    rows: dict[str, list[Entry]] = {}
    for entry in entries:
        name = entry.get("run_name", entry.get("name"))
        identity = name, entry.get("family_index"), entry.get("per_family_instance_index")
        rows.setdefault(repr(identity), []).append(entry)
    return rows


def _repetitions(entries: Sequence[Entry]) -> list[Entry]:
    """One process's aggregates would pass for the file's. A mean stands in where it is all."""
    if repetitions := [entry for entry in entries if entry.get("run_type") != "aggregate"]:
        return repetitions
    return [
        {key: value for key, value in entry.items() if not key.startswith("aggregate_")}
        | {"name": entry.get("run_name", entry.get("name")), "run_type": "iteration"}
        for entry in entries
        if entry.get("aggregate_name") == "mean"
    ]
