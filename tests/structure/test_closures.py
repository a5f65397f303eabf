"""A lambda in a header has one layout in .cpp and .cu files, since the linker mixes their code.

The compiler orders implicit captures as it meets them. nvcc rewrites `f(x)` as `this->f(x)`, which
moves `this` to the front. The cure is to name it: `[&, this]`.
"""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
SOURCE = """
#include <allocbench/allocbench.hpp>
#include <allocbench/interop/cub_caching.hpp>
#include <allocbench/layout/transfer.hpp>
#include <allocbench/transfer/file.hpp>
#include <allocbench/pool/offline_pool.hpp>
#include <allocbench/transfer/detail/rows.hpp>
template class allocbench::Registration<char>;
template class allocbench::Recording<allocbench::Pool>;
"""


def include_flags():
    toolkit = Path(NVCC).resolve().parents[1] / "include"
    return [f"-I{folder}" for folder in (INCLUDE, toolkit, toolkit / "cccl")]


def capture_orders(source):
    """The captures, in order, of each closure that holds `this`. g++ shows them as `.__name=`."""
    dump = source.with_suffix(".trees")
    flags = ["-std=c++17", "-S", "-o", "/dev/null", f"-fdump-tree-original={dump}"]
    subprocess.run(["g++", *flags, *include_flags(), source], check=True)
    orders = (re.findall(r"\.__(\w+)=", line) for line in dump.read_text().splitlines())
    return Counter(tuple(order) for order in orders if "this" in order)


@pytest.mark.skipif(not NVCC or "CXX" in os.environ, reason="needs the default nvcc and g++")
def test_nvcc_and_the_host_compiler_order_captures_alike(tmp_path):
    plain, rewritten = tmp_path / "plain.cpp", tmp_path / "rewritten.ii"
    plain.write_text(SOURCE)
    command = [NVCC, "-std=c++17", f"-I{INCLUDE}", "-x", "cu", "--cuda", plain, "-o", rewritten]
    subprocess.run(command, check=True)
    orders = capture_orders(plain)
    assert orders
    assert capture_orders(rewritten) == orders
