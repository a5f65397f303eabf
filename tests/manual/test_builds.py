"""Builds each `cpp` and `cmake` example against an installed copy of the build."""

import os
import re
from pathlib import Path

import pytest
from pages import ROOT, each, write_files, written_in
from running import GIVEN, built, must_work, run

# The folders of the optional libraries' headers, those of RMM's own CCCL first.
INCLUDES = [
    Path(one) for one in os.environ.get("ALLOCBENCH_EXAMPLE_INCLUDES", "").split(":") if one
]
LIBRARIES = {"rmm": "rmm/device_buffer.hpp", "dlpack": "dlpack/dlpack.h"}  # by a word that uses it
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
AT_FILE_SCOPE = re.compile(
    r"^([A-Z_]{4,}\(|template|__global__|\w[\w:]* \w+\(.*\) \{$)", re.MULTILINE
)
PROJECT = """\
cmake_minimum_required(VERSION 3.22)
project(examples LANGUAGES CXX CUDA)
find_package(allocbench REQUIRED)
find_package(GTest REQUIRED)
"""

CPP = [one for one in written_in("cpp") if not one.file]  # a project of its page builds the others
PROGRAMS = [one for one in CPP if "int main(" in one.code and INCLUDE.search(one.code)]
FRAGMENTS = [one for one in CPP if one not in PROGRAMS and not one.skip]
PROJECTS = [one for one in written_in("cmake") if "project(" in one.code]


def library_of(example):
    return next((word for word in LIBRARIES if word in example.code), "")


def source_name(example):
    return f"program{example.line}.{'cu' if re.search(r'[.]cuh>|<<<', example.code) else 'cpp'}"


def as_one_file(fragments):
    """Each has a namespace, and a function if it is made of statements. Errors name its page."""
    includes = dict.fromkeys(line for one in fragments for line in INCLUDE.findall(one.code))
    parts = [*includes, f'#include "{GIVEN / "names.hpp"}"']
    for number, one in enumerate(fragments):
        scope = "" if AT_FILE_SCOPE.search(one.code) else "void run() {"
        start = f"namespace example{number} {{ {scope}\n{one.given}"
        code = INCLUDE.sub("", one.code)
        parts += [start, f'#line {one.line} "{one.page}"', code, "}" * (1 + bool(scope))]
    return "\n".join(parts)


def cmake(folder, *words):
    status, output = run(["cmake", *words], folder)
    assert status == 0, output


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed")
    cmake(prefix, "--install", built().parent, "--prefix", prefix)

    def configured(folder, project):
        (folder / "CMakeLists.txt").write_text(project)
        cmake(folder, "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}")
        return folder / "build"

    return configured


@pytest.fixture(scope="module")
def project(configure, tmp_path_factory):
    """With a target for each program, and one for the fragments that need each library."""
    folder, lines = tmp_path_factory.mktemp("examples"), [PROJECT]
    for number, example in enumerate(PROGRAMS):
        name = f"{number}{source_name(example)}"
        (folder / name).write_text(f'#line {example.line} "{example.page}"\n{example.code}')
        lines.append(f"add_executable(program{number} {name})")
        lines.append(f"target_link_libraries(program{number} PRIVATE allocbench::suite)")
    for library in ("", *LIBRARIES):
        name, target = (f"{library}.cpp" if library else "plain.cu"), f"fragments_{library}"
        (folder / name).write_text(as_one_file([x for x in FRAGMENTS if library_of(x) == library]))
        lines.append(f"add_library({target} OBJECT {name})")
        lines.append(f"target_link_libraries({target} PRIVATE allocbench::suite GTest::gtest)")
        folders = " ".join(f'"{one}"' for one in INCLUDES if library)
        lines.append(f"target_include_directories({target} PRIVATE {folders})")
    return configure(folder, "\n".join(lines))


@pytest.mark.parametrize("library", ["", *LIBRARIES], ids=lambda name: name or "plain")
def test_the_fragments_compile(project, library):
    if library and not any((folder / LIBRARIES[library]).exists() for folder in INCLUDES):
        pytest.skip(f"ALLOCBENCH_EXAMPLE_INCLUDES has no {LIBRARIES[library]}")
    cmake(project, "--build", ".", "--target", f"fragments_{library}")


@each(PROGRAMS)
def test_a_program_builds_and_runs(example, project):
    target = f"program{PROGRAMS.index(example)}"
    cmake(project, "--build", ".", "--target", target)
    must_work(example, *run([project / target], project, BENCHMARK_MIN_TIME="0.001"))


@each(PROJECTS)
def test_a_project_builds_and_runs(example, configure, tmp_path):
    write_files(example.page, tmp_path)
    build = configure(tmp_path, example.code)
    cmake(build, "--build", ".")
    for name in re.findall(r"add_executable\((\w+)", example.code):
        must_work(example, *run([build / name], build, BENCHMARK_MIN_TIME="0.001"))


@each([one for one in written_in("cmake") if one not in PROJECTS])
def test_another_way_to_get_allocbench_configures(example, configure, tmp_path):
    """It takes the place of `find_package` in its page's project. .ci/consumers builds each way."""
    whole = next(one for one in PROJECTS if one.page == example.page)
    if "<url>" in example.code and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    commit = run(["git", "rev-parse", "HEAD"], ROOT)[1].strip()
    way = example.code.replace("<url>", f'"{ROOT.as_uri()}"').replace("<commit>", commit)
    text, replaced = re.subn(r"find_package\(allocbench.*\n", lambda _: way, whole.code)
    assert replaced == 1
    write_files(example.page, tmp_path)
    (tmp_path / "allocbench").symlink_to(ROOT)
    configure(tmp_path, text)
