"""The `allocbench` script of a build, with a Python that has no packages."""

import venv

import pytest
from programs import run


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return {"ALLOCBENCH_PYTHON": str(folder / "bin/python"), "PYTHONPATH": ""}


@pytest.mark.parametrize("words", ["--help", "--version", "compare --help", "report -h"])
def test_help_and_the_version_need_no_package(bare_python, words):
    done = run("allocbench", *words.split(), env=bare_python)
    assert (done.status, done.err) == (0, "")
    assert "allocbench" in done.out


def test_compare_says_what_to_install_before_it_measures(bare_python):
    done = run("allocbench", "compare", "old", "new", env=bare_python)
    assert done.status == 2
    assert "pip install scipy" in done.err
