"""Sending the pool's tensors to other processes. Each test runs one of sharing_programs.py."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("sharing_programs.py")


@pytest.mark.parametrize(
    ("program", "option"),
    [
        ("queue", "default"),
        ("queue", "compact"),
        ("queue", "unmapped"),
        ("loader", "default"),
        ("loader", "unmapped"),
        ("strangers", "default"),
        ("late_child", "default"),
        ("ended_sender", "default"),
    ],
)
def test_tensors_arrive_and_stay_shared(gpu, request, program, option):
    if request.config.getoption("--allocator") != "pool":
        pytest.skip("each program chooses its allocator, so once is enough")
    result = subprocess.run(
        [sys.executable, PROGRAMS, program, option], capture_output=True, text=True, timeout=180
    )
    assert (result.stdout, result.returncode) == ("right\n", 0), result.stderr
