"""What a side may load. tests/module runs real suites."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from allocbench.programs.own_code import foreign_code
from allocbench.programs.runner import Program
from allocbench.programs.suites import Suite

FAST, SLOW = "def work():\n    spin(1)\n", "def work():\n    spin(2)\n"
OTHER = "import numpy\nclass Tensor: ...\n"
INSTALLED = "site-packages/lib/__init__.py"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def ran(path, loaded, python=None):
    """A suite, one of whose processes has loaded these modules from these files."""
    where = {"python": python} if python else {"checkout": Path(path).resolve()}
    suite = Suite(Path(path), tests=Path(path), **where)
    files = {str(Path(file).resolve()): name for name, file in loaded.items()}
    (suite.scratch / "loaded-1.json").write_text(json.dumps(files))
    return suite


def problem(old, new):
    return foreign_code(old, new) or foreign_code(new, old)


@pytest.mark.parametrize(
    ("name", "source", "texts", "used", "refused"),
    [
        ("lib", "python/lib/__init__.py", (FAST, SLOW, SLOW), INSTALLED, True),
        ("lib", "python/lib/__init__.py", (FAST, SLOW, OTHER), "elsewhere/lib.py", True),
        ("lib", "python/lib/__init__.py", (FAST, FAST, FAST), INSTALLED, True),  # C++ may differ
        ("lib", "python/lib/__init__.py", (FAST, SLOW, SLOW), f"new/.venv/{INSTALLED}", True),
        ("space.ops", "python/space/ops.py", (FAST, SLOW, SLOW), "new/python/space/ops.py", True),
        ("lib.fast", "lib/fast.pyx", (FAST, SLOW, OTHER), "pyxbld/fast.so", True),
        ("libops", "build/libops.so", (FAST, SLOW, SLOW), "usr/libops.so", True),
        ("only_in_new", "lib.py", (FAST, FAST, OTHER), "new/only_in_new.so", True),
        ("torch", "examples/torch.py", (FAST, FAST, OTHER), "site-packages/torch.py", False),
        ("torch", "package/torch.py", (FAST, SLOW, OTHER), "site-packages/torch.py", False),
        ("six", "third_party/six.py", (FAST, FAST, FAST), "site-packages/six.py", False),
        ("six", "third_party/six.py", (FAST, SLOW, FAST), "site-packages/six.py", True),
        ("random", "tools/random.py", (FAST, SLOW, OTHER), "python3/random.py", False),
        ("numpy", "lib.py", (FAST, SLOW, OTHER), "new/env/lib/site-packages/numpy.py", False),
    ],
)
def test_two_checkouts_that_load_one_file(name, source, texts, used, refused):
    write(dict(zip((f"old/{source}", f"new/{source}", used), texts, strict=True)))
    write({"old/package/__init__.py": "", "new/package/__init__.py": ""})
    found = problem(ran("old", {name: used}), ran("new", {name: used}))
    assert (f"took {name} from" in found) if refused else not found


@pytest.mark.parametrize(
    ("outer", "inner", "refused"),
    [("a/m.py", "a/base/m.py", False), ("a/m.py", "a/m.py", True), ("a/base/m.py",) * 2 + (True,)],
)
def test_a_checkout_within_the_other_owns_its_files(outer, inner, refused):
    write({"a/m.py": SLOW, "a/base/m.py": FAST})
    assert bool(problem(ran("a/base", {"m": inner}), ran("a", {"m": outer}))) == refused


def test_a_changed_namesake_of_a_library_is_no_copy_of_it():
    write({"old/examples/pytest.py": FAST, "new/examples/pytest.py": SLOW})
    assert not problem(*(ran(side, {"pytest": pytest.__file__}) for side in ("old", "new")))


def test_a_checkout_may_be_compared_with_itself():
    write({"a/m.py": SLOW})
    assert not problem(ran("a", {"m": "a/m.py"}), ran("a", {"m": "a/m.py"}))


def test_an_extension_that_pip_built_from_one_checkout_is_that_ones(monkeypatch):
    origin = {"url": Path("new").resolve().as_uri(), "dir_info": {}}
    write({"old/k.cu": FAST, "new/k.cu": SLOW, "site/k.so": OTHER})
    write({"site/k-1.dist-info/RECORD": "k.so,,", "site/k-1.dist-info/METADATA": "Name: k"})
    write({"site/k-1.dist-info/direct_url.json": json.dumps(origin)})
    monkeypatch.setattr(sys, "path", [str(Path("site").resolve()), *sys.path])
    assert "old took k" in problem(ran("old", {"k": "site/k.so"}), ran("new", {"k": "site/k.so"}))


@pytest.mark.parametrize(("age", "refused"), [(-60, True), (60, False)])
def test_a_library_that_both_sides_build_in_one_place(age, refused):
    write({"shared/k.so": OTHER})
    sides = [ran(side, {"k": "shared/k.so"}) for side in ("old", "new")]
    os.utime("shared/k.so", (sides[0].created - age,) * 2)
    assert ("a build folder of its own" in problem(*sides)) == refused


@pytest.mark.parametrize(("installed", "refused"), [(SLOW, False), (FAST, True)])
def test_against_a_file_an_installed_copy_must_be_up_to_date(installed, refused):
    write({"new/python/lib/__init__.py": SLOW, INSTALLED: installed})
    assert bool(foreign_code(ran("new", {"lib": INSTALLED}))) == refused


@pytest.mark.parametrize("shadowed", [True, False])
def test_an_environments_package_is_not_shadowed_by_the_tests_folder(shadowed):
    write({"lib/ops.py": SLOW, "conftest.py": OTHER})
    sides = []
    for name, text in (("old", FAST), ("new", SLOW)):
        venv.create(name, symlinks=True)
        own = next(Path(name).glob("lib/python*/site-packages")) / "lib/ops.py"
        write({own: text, own.with_name("__init__.py"): ""})
        loaded = {"lib.ops": "lib/ops.py" if shadowed else own, "conftest": "conftest.py"}
        sides.append(ran(name, loaded, Path(name, "bin/python")))
    assert ("old took lib.ops from" in problem(*sides)) == shadowed
    assert bool(problem(*sides)) == shadowed


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_two_executables_each_load_their_own_library(monkeypatch):
    write({"ops.c": "int f(void) { return 0; }", "main.c": "int f(void); int main() { f(); }"})
    for side in ("old", "new"):
        Path(side).mkdir()
        link = f"cc main.c -o {side}/bench -L{side} -lops -Wl,--enable-new-dtags,-rpath,$PWD/{side}"
        subprocess.run(
            f"cc -shared -fPIC ops.c -o {side}/libops.so && {link}", shell=True, check=True
        )
    shutil.copy("new/bench", "kept")
    old, new, kept = (Program(Path(name)) for name in ("old/bench", "new/bench", "kept"))
    assert not problem(old, new)
    assert not problem(kept, new)
    os.utime("kept", (0, 0))  # as if the library had been built again since
    assert "kept takes libops.so from" in problem(kept, new)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("new").resolve()))
    assert "old/bench takes libops.so from" in problem(old, new)


@pytest.mark.parametrize(("text", "refused"), [(SLOW, True), (FAST, True), (OTHER, False)])
def test_a_package_that_is_installed_under_another_name_than_its_folders(text, refused):
    write({"old/pysrc/__init__.py": FAST, "new/pysrc/__init__.py": SLOW, INSTALLED: text})
    assert bool(problem(ran("old", {"lib": INSTALLED}), ran("new", {"lib": INSTALLED}))) == refused


def test_a_copy_in_a_zip_file_is_a_copy():
    write({"old/python/lib.py": FAST, "new/python/lib.py": SLOW})
    shutil.make_archive("lib", "zip", "new/python")
    loaded = {"lib": "lib.zip/lib.py"}
    assert "old took lib from" in problem(ran("old", loaded), ran("new", loaded))


@pytest.mark.parametrize(("place", "refused"), [("new/dist", True), ("new/wheels", False)])
def test_a_wheel_that_one_checkout_built_is_its_own(monkeypatch, place, refused):
    origin = {"url": Path(place, "ops.whl").resolve().as_uri(), "archive_info": {}}
    files = {"ops-1.dist-info/direct_url.json": json.dumps(origin), "_ops.so": ""}
    files |= {"ops-1.dist-info/RECORD": "_ops.so,,\n", "ops-1.dist-info/METADATA": "Name: ops\n"}
    write({f"site-packages/{name}": text for name, text in files.items()})
    write({"old/ops.cpp": "", "new/ops.cpp": ""})
    monkeypatch.syspath_prepend(Path("site-packages").resolve())
    loaded = {"_ops": "site-packages/_ops.so"}
    assert ("old took _ops" in problem(ran("old", loaded), ran("new", loaded))) == refused


@pytest.mark.parametrize(("dependency", "refused"), [(FAST, True), (SLOW, False)])
def test_two_environments_that_share_an_editable_install_must_differ_elsewhere(dependency, refused):
    sides = []
    for name, text in (("old", FAST), ("new", dependency)):
        venv.create(name, symlinks=True)
        site = next(Path(name).glob("lib/*/site-packages"))
        write({"work/lib.py": FAST, site / "dep.py": text})
        write({site / "lib.pth": str(Path("work").resolve())})
        loaded = {"lib": "work/lib.py", "dep": site / "dep.py"}
        sides.append(ran(name, loaded, python=Path(name, "bin/python")))
    assert ("both environments take lib" in problem(*sides)) == refused


def test_the_sitecustomize_of_debians_python_is_no_sides_code():
    sides = []
    for name in ("old", "new"):
        venv.create(name, symlinks=True)
        site = next(Path(name).glob("lib/*/site-packages"))
        write({"etc/sitecustomize.py": "", site / "etc.pth": str(Path("etc").resolve())})
        loaded = {"sitecustomize": "etc/sitecustomize.py"}
        sides.append(ran(name, loaded, python=Path(name, "bin/python")))
    assert not problem(*sides)
