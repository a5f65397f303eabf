"""What a side's name is taken to mean. tests/module runs real suites."""

import sys
from pathlib import Path

import pytest

from allocbench._support.errors import InputError
from allocbench.programs.suites import find_program


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("repo/.git", "repo/package.json", "repo/bench/test_a.py", "runs/0.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("env/bin").mkdir(parents=True)
    Path("env/bin/python").symlink_to(sys.executable)


def find(name, tests=None, flags=()):
    return find_program(Path(name), tests and Path(tests), flags, None)


@pytest.mark.parametrize(
    ("name", "tests"),
    [("repo", "bench"), ("repo", "bench/test_a.py::test_b"), ("repo/bench", None)],
)
def test_tests_run_in_their_checkout(name, tests):
    suite = find(name, tests)
    assert (suite.checkout, suite.python) == (Path("repo").resolve(), Path(sys.executable))
    assert suite.tests == Path("repo", tests or "bench").resolve()


@pytest.mark.parametrize("name", ["env", "env/bin/python"])
def test_an_environment_is_entered_by_its_own_link_to_python(name):
    suite = find(name, "repo/bench")
    assert (suite.python, suite.checkout) == (Path("env/bin/python"), None)


@pytest.mark.parametrize("tests", [None, "bench"])
@pytest.mark.parametrize("name", ["runs", "runs/0.json"])
def test_results_stay_results(name, tests):
    assert find(name, tests) is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("env", "absent"), "no such tests"),
        (("repo", "absent"), "the checkout repo has no such tests"),
        (("repo", "/bench"), "within each checkout"),
        (("repo", "bench", ["--benchmark_repetitions=3"]), "means nothing to a pytest suite"),
        (("repo", "bench", ["--allocbench-out=x"]), "collects the results"),
    ],
)
def test_mistakes_are_named(words, message):
    with pytest.raises(InputError, match=message):
        find(*words)
