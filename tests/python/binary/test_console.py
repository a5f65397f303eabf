"""What a person sees at a terminal, and that nothing else changes with it."""

import os
import pty
import re
import subprocess

from programs import NO_GPU, path_of, run

QUICKLY = "--benchmark_min_time=0.001"


def on_terminal(program, *flags):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [path_of(program), QUICKLY, *flags],
        stdout=terminal,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **NO_GPU},
    ):
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(screen, 1 << 16):
                shown += chunk
        except OSError:  # how a terminal says that its other end has closed
            pass
    os.close(screen)
    return shown.decode().splitlines()


def test_the_table_is_aligned_in_real_units_and_ends_with_winners_and_a_command():
    pattern = "--benchmark_filter=^index/host|pageable_to_pageable|/pool(_compact)?_offline"
    lines = on_terminal("bench_alloc", pattern, "--sizes=4KiB")
    assert max(map(len, lines[:-1])) <= 120
    titles = next(line for line in lines if line.startswith("row "))
    assert lines.index(titles) <= 3
    rows = [line for line in lines if re.match(r"(index|copy|replay)/[^:]+ ", line)]
    assert len(rows) == 8
    for row in rows:
        assert re.search(r" [\d.]+ [nµm]s$", row[: titles.index("time") + len("time")])
        assert row[: titles.index("clock") + len("clock")].endswith(" host")
    assert "[1] host source rotated" in lines
    assert "copy/pageable_to_pageable: host clock, hot cache" in lines
    headings, point = lines[lines.index("index/host: host clock, hot cache") + 1 :][:2]
    assert headings.split()[:3] == ["size", "fastest", "time"]
    assert point.split()[1] in headings.split()[3:]
    assert len(point) == len(headings)
    assert not any(line.startswith("replay/") and " clock" in line for line in lines)
    assert lines[-1].endswith(f"'{pattern}' --sizes=4KiB --benchmark_out=baseline.json")


def test_the_terminal_and_summary_name_the_same_winner(tmp_path, cli):
    out = tmp_path / "run.json"
    lines = on_terminal("probe_rows", "--benchmark_filter=^gemm/", f"--benchmark_out={out}")
    title = "gemm/square: host clock, hot cache"
    summary = [line.removeprefix("    ") for line in cli("summary", out).out.splitlines()]
    table = lines[lines.index(title) :][:6]
    assert summary[summary.index(title) :][:6] == table
    assert re.match(r" +128 +256 +(tiled|naive) ", table[4])
    assert table[5].endswith("failed at n:0 type:half scale:2: no such size")


def test_failures_counters_and_aggregates_show_within_the_width(tmp_path):
    flags = "--benchmark_filter=^bad/prepare|^host/owner_a|^wrong", "--benchmark_repetitions=2"
    lines = on_terminal("probe_rows", *flags, f"--benchmark_out={tmp_path}/it's.json")
    text = "\n".join(lines)
    assert max(map(len, lines[:-1])) <= 120
    assert re.search(r'bad/prepare +FAILED: a "quoted",   cause', text)
    assert "alive=1" in text
    assert re.search(r"host/owner_a_cv +[\d.]+%", text)
    assert lines[-1].endswith("/it'\\''s.json' -o report.html")


def test_a_named_format_and_a_pipe_get_google_benchmarks_own_table():
    row = "--benchmark_filter=^index/host/flat"
    piped = run("bench_alloc", row, QUICKLY).out.splitlines()
    for lines in piped, on_terminal("bench_alloc", row, "--benchmark_format=console"):
        (line,) = (line for line in lines if "index/host/flat/1000x1000/manual_time" in line)
        assert "clock=host cache=hot" in line
        assert "allocbench_" not in line


def test_help_lists_the_families():
    families = {
        name.split("/")[0] for name in run("bench_alloc", "--benchmark_list_tests").out.split()
    }
    listed = re.findall(r"^  (\w+)  +\w", run("bench_alloc", "--help").out, re.MULTILINE)
    assert families <= set(listed)
