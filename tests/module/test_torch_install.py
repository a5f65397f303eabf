"""What use_pool does before there is a pool. A script stands in for the compiler."""

import platform
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")
build = ab.build

COMPILER = """#!/bin/sh
here=$(dirname "$0")
case "$*" in *--version) exec cat "$here/version" ;; esac
echo "$@" >>"$here/calls"
[ -e "$here/errors" ] && cat "$here/errors" >&2 && exit 1
for output; do :; done
sleep 0.05
: >"$output"
"""


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    (tmp_path / "c++").write_text(COMPILER)
    (tmp_path / "c++").chmod(0o755)
    (tmp_path / "version").write_text("13.1")
    (tmp_path / "calls").touch()
    (tmp_path / "cuda/include").mkdir(parents=True)
    (tmp_path / "cuda/include/cuda_runtime_api.h").write_text("#define CUDART_VERSION 13000")
    monkeypatch.setenv("CXX", str(tmp_path / "c++"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "__version__", "2.11.0+cu130")
    return tmp_path


@pytest.fixture
def install(monkeypatch):
    """Stands in for the library's entry point, in a process that seems not to have started CUDA."""
    ctypes = mock.Mock()
    monkeypatch.setattr(ab.pool, "ctypes", ctypes)
    monkeypatch.setattr(ab.pool, "_library", ab.pool._library.__wrapped__)
    monkeypatch.setattr(ab.pool, "sharing", mock.Mock())
    monkeypatch.setattr(ab.pool, "_options_in_use", None)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        monkeypatch.delenv(variable, raising=False)
    return ctypes.CDLL.return_value.allocbench_use_pool


def compilations(tools):
    return (tools / "calls").read_text().splitlines()


def warnings_of_use_pool():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ab.use_pool()
    assert all(each.filename == __file__ for each in caught)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        ({}, (False, True)),
        ({"compact": True}, (True, True)),
        ({"map_pages": False}, (False, False)),
    ],
)
def test_the_options_are_passed_once_and_cannot_change(install, options, passed):
    ab.use_pool(**options)
    ab.use_pool(**options)
    install.assert_called_once_with(*passed)
    with pytest.raises(RuntimeError, match=f"already in use, with .*map_pages={passed[1]}"):
        ab.use_pool(compact=passed[0], map_pages=not passed[1])


@pytest.mark.parametrize("variable", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_another_backend_is_refused(install, tools, monkeypatch, variable):
    monkeypatch.setenv(variable, "max_split_size_mb:64, backend : cudaMallocAsync")
    with pytest.raises(RuntimeError, match=f"backend:cudaMallocAsync in {variable} .* remove"):
        ab.use_pool()
    assert not compilations(tools)


def test_only_idle_settings_are_named(install, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    monkeypatch.setenv(
        "PYTORCH_ALLOC_CONF",
        "backend:native,pinned_use_background_threads:True,per_process_memory_fraction:0.5,"
        "roundup_power2_divisions:[256:1,>:4],max_split_size_mb:64",
    )
    assert warnings_of_use_pool() == [
        f"{key} in PYTORCH_ALLOC_CONF has no effect on allocbench's pool"
        for key in ("roundup_power2_divisions", "max_split_size_mb")
    ]


@pytest.mark.parametrize("version", ["2.10.0", "2.16.0a0+git1234567"])
def test_an_untried_release_compiles_with_a_warning(install, tools, monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    (warning,) = warnings_of_use_pool()
    assert warning.endswith(f"and not with {version}")
    assert len(compilations(tools)) == 1


@pytest.mark.parametrize("version", ["1.13.1", "2.9.1+cu128", "2.17.0.dev20270101", "3.11.0"])
def test_any_other_release_gets_one_sentence(install, tools, monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(RuntimeError) as error:
        ab.use_pool()
    assert (
        str(error.value) == f"allocbench's pool needs PyTorch 2.10 to 2.16, and this is {version}"
    )
    assert not compilations(tools)


def test_a_failed_compilation_names_its_log_and_is_tried_again(tools):
    (tools / "errors").write_bytes(b"error: no such member \xff\n" * 100)
    with pytest.raises(RuntimeError, match=r"did not compile against PyTorch 2\.11") as error:
        build.allocator_library()
    assert "no such member" not in str(error.value)
    log = Path(str(error.value).rpartition(" is in ")[2])
    assert log.read_bytes().count(b"no such member") == 100
    (tools / "errors").unlink()
    library = build.allocator_library()
    assert list(library.parent.iterdir()) == [library]


@pytest.mark.parametrize("part", ["pytorch", "toolkit", "compiler", "flags", "architecture"])
def test_a_change_of_any_part_compiles_again(tools, monkeypatch, part):
    first = build.allocator_library()
    assert build.allocator_library() == first
    assert len(compilations(tools)) == 1
    match part:
        case "pytorch":
            monkeypatch.setattr(torch, "__version__", "2.11.1+cu130")
        case "toolkit":
            (tools / "cuda/include/cuda_runtime_api.h").write_text("#define CUDART_VERSION 13010")
        case "compiler":
            (tools / "version").write_text("14.2")
        case "flags":
            monkeypatch.setenv("CXX", f"{tools / 'c++'} -g")
        case "architecture":
            monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    assert build.allocator_library() != first
    assert len(compilations(tools)) == 2


def test_ranks_that_arrive_together_compile_once(tools):
    with ThreadPoolExecutor(4) as ranks:
        libraries = set(ranks.map(lambda _: build.allocator_library(), range(4)))
    assert (len(libraries), len(compilations(tools))) == (1, 1)


@pytest.mark.parametrize(
    ("variable", "message"),
    [("CXX", "compiler once, not /absent: set CXX"), ("CUDA_HOME", "/absent has none: set CUDA")],
)
def test_a_tool_is_needed_only_until_the_cache_has_a_library(monkeypatch, variable, message):
    built = build.allocator_library()
    monkeypatch.setenv(variable, "/absent")
    assert build.allocator_library() == built
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(RuntimeError, match=message):
        build.allocator_library()


def test_the_driver_is_not_started_so_that_the_program_may_still_fork(install, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.utils.cpp_extension", raising=False)
    monkeypatch.delattr(torch.utils, "cpp_extension", raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", count := mock.Mock(return_value=0))
    ab.use_pool()
    count.assert_not_called()
