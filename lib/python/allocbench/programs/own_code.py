"""The rule on what a side may load: code that it holds comes from that side alone.

Two sides that ran one copy of their code would agree, whatever had changed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import all_suffixes
from importlib.metadata import distributions
from pathlib import Path

from allocbench.programs.runner import Program, is_program
from allocbench.programs.suites import Suite

_CODE_SUFFIXES = (".py", ".pyx", ".so")
_MODULE_ENDINGS = ("", "/__init__.py", *all_suffixes())
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_VENDORED = {"third_party", "thirdparty", "3rdparty", "extern", "external", "vendor"}
# Debian's Python comes with a sitecustomize.
_NO_SIDES_CODE = {*sys.stdlib_module_names, "sitecustomize", "allocbench"}
_FIND_PACKAGES = """
import importlib.util, json, sys
specs = filter(None, map(importlib.util.find_spec, sys.argv[1:]))
print(json.dumps({one.name: list(one.submodule_search_locations or [one.origin]) for one in specs}))
"""
_CHECKOUT_REMEDY = (
    "build each checkout in place, and add the folder of its code to pytest's `pythonpath` setting"
)
_ENVIRONMENT_REMEDY = "pass --import-mode=append, or keep that copy out of the tests' path"


def foreign_code(program: Program | None, other: Program | None = None) -> str:
    """What `program`, which has run, loads against the rule, and the remedy. Empty if nothing."""
    if isinstance(program, Suite):
        return _foreign_module(program, other if isinstance(other, Suite) else None)
    return _foreign_library(program.path, other.path) if program and other else ""


def _foreign_library(program: Path, other: Path) -> str:
    """LD_LIBRARY_PATH can override each side's own, and a copied program keeps its old folder's."""
    if not (is_program(program) and is_program(other) and shutil.which("ldd")):
        return ""
    ours, theirs = (_libraries(one, LD_LIBRARY_PATH="") for one in (program, other))
    for name, file in sorted(_libraries(program).items() & _libraries(other).items()):
        built, rebuilt, linked = (one.stat().st_mtime for one in (program, file, other))
        is_theirs = built < rebuilt <= linked and file.is_relative_to(other.resolve().parent.parent)
        if is_theirs or (name in theirs and ours.get(name, file) not in (file, theirs[name])):
            return (
                f"{program} takes {name} from {file}, which is not its own: run each program where "
                "it was built, and keep that folder out of LD_LIBRARY_PATH"
            )
    return ""


def _libraries(program: Path, **variables: str) -> dict[str, Path]:
    command, environment = ["ldd", str(program.absolute())], os.environ | variables
    listing = subprocess.run(command, env=environment, capture_output=True, check=False).stdout
    found = re.findall(r"(\S+) => (/.*) \(0x", os.fsdecode(listing))
    return {name: Path(file).resolve() for name, file in found}


def _foreign_module(suite: Suite, other: Suite | None) -> str:
    """Where no other suite runs, an installed copy is as good as its source if they are equal."""
    if other and (other.checkout, other.python) == (suite.checkout, suite.python):
        other = None
    loaded = _loaded(suite)
    names = set(loaded.values())
    ours, theirs = _held(suite, other, names), _held(other, suite, names) if other else {}
    borrowed, changed = set(), set()
    if other and other.checkout and suite.checkout:
        borrowed = {*_sources(other.checkout, suite), *_installed_from(other.checkout)}
        changed = set(_changed_code(other.checkout, suite.checkout, suite))
    home = (suite.checkout or suite.python.parent.resolve().parent) if other else suite.scratch
    for file, name in loaded.items():
        own = ours.get(name, set())
        is_own = file in own or file.is_relative_to(home) or file.is_relative_to(suite.scratch)
        is_copy = own and not is_own and _is_copy(file, own, theirs.get(name, set()), suite, other)
        if changed and not is_own and file.suffix == ".py":  # an install may rename a package
            is_copy = is_copy or _content(file) in changed
        if is_copy or file in borrowed:
            remedy = _CHECKOUT_REMEDY if suite.checkout else _ENVIRONMENT_REMEDY
            return f"{suite.path} took {name} from {file}, which is not its own: {remedy}"
    for file in loaded.keys() & _loaded(other).keys() if other else ():
        if file.suffix == ".so" and file.stat().st_mtime > suite.created:
            return f"both sides build and load {file}: give each a build folder of its own"
    if other and not suite.checkout and (copy := _shared_working_copy(suite, other, ours, theirs)):
        return (
            f"both environments take {loaded[copy]} from {copy}, and load nothing that differs: "
            "install each version from a folder of its own, or without pip's -e"
        )
    return ""


def _shared_working_copy(
    suite: Suite, other: Suite, ours: Mapping[str, set[Path]], theirs: Mapping[str, set[Path]]
) -> Path | None:
    """One editable install may serve two environments only if something else is being compared."""
    files, others = ({name: file for file, name in _loaded(one).items()} for one in (suite, other))
    shared = [
        file
        for name, file in files.items()
        if file in ours.get(name, set()) & theirs.get(name, set())
        and not {"site-packages", "dist-packages"}.intersection(file.parts)
    ]
    if not shared or suite.python.resolve() != other.python.resolve():
        return None
    pairs = ((files[name], others[name]) for name in files.keys() & others.keys())
    is_same = files.keys() == others.keys() and all(_are_equal(*pair) for pair in pairs)
    return shared[0] if is_same else None


def _is_copy(
    file: Path, own: set[Path], others: set[Path], suite: Suite, other: Suite | None
) -> bool:
    """Whether `file` is a version of `own`, as PyTorch is not of some `examples/torch.py`.

    It is if half their lines are the same. Where the other side's differ from `own`, it is unless
    it came from a package index.
    """
    text = _content(file)
    ours, theirs = ({one.read_bytes() for one in files} for files in (own, others))
    if text in ours and not other:
        return False
    depth = len(suite.checkout.parts) if suite.checkout else 0
    if theirs == ours and all(_VENDORED.intersection(one.parts[depth:]) for one in own):
        return False
    used, *held = (set(one.splitlines()) - {b""} for one in (text, *ours))
    if any(2 * len(used & lines) >= max(len(used), len(lines), 1) for lines in held):
        return True
    return bool(theirs) and theirs != ours and not _is_from_an_index(file)


def _changed_code(theirs: Path, ours: Path, suite: Suite) -> Iterator[bytes]:
    """Their text of each module that differs from ours. One with no function could be anyone's."""
    for file in _sources(theirs, suite):
        own = ours / file.relative_to(theirs)
        differs = file.suffix == ".py" and own.is_file() and not _are_equal(file, own)
        if differs and b"def " in (text := file.read_bytes()):
            yield text


def _are_equal(one: Path, other: Path) -> bool:
    return one == other or _content(one) == _content(other)


def _archive_of(file: Path) -> Path | None:
    """The zip file or egg that a module is in."""
    return next(filter(Path.is_file, file.parents), None)


def _content(file: Path) -> bytes:
    if not file.is_file() and (archive := _archive_of(file)):
        with zipfile.ZipFile(archive) as members:
            return members.read(str(file.relative_to(archive)))
    return file.read_bytes()


def _loaded(suite: Suite) -> dict[Path, str]:
    """The names of its modules and libraries by their files, less Python's and ours."""
    loaded: dict[str, str] = {}
    for listing in suite.scratch.glob("loaded-*.json"):
        loaded |= json.loads(listing.read_text())
    return {
        Path(file): name
        for file, name in sorted(loaded.items())
        if name.partition(".")[0] not in _NO_SIDES_CODE
        and (Path(file).is_file() or zipfile.is_zipfile(_archive_of(Path(file)) or file))
    }


def _held(suite: Suite, other: Suite | None, names: Collection[str]) -> dict[str, set[Path]]:
    """The side's own files for each of these modules."""
    if not suite.checkout:
        return _held_by_environment(suite.python, names)
    held: dict[str, set[Path]] = {}
    for file in _sources(suite.checkout, other):
        parts = [*file.parent.relative_to(suite.checkout).parts, file.name.partition(".")[0]]
        for start in range(len(parts)):  # any folder could be on the path, but for a package's
            if (name := ".".join(parts[start:]).removesuffix(".__init__")) in names:
                above = (suite.checkout.joinpath(*parts[: end + 1]) for end in range(start))
                if not any((folder / "__init__.py").exists() for folder in above):
                    held.setdefault(name, set()).add(file.resolve())
    return held


def _held_by_environment(python: Path, names: Collection[str]) -> dict[str, set[Path]]:
    """What its Python finds with nothing added to the path."""
    tops = {top for name in names if (top := name.partition(".")[0]).isidentifier()}
    command = [str(python.absolute()), "-I", "-c", _FIND_PACKAGES, *tops]
    places = json.loads(subprocess.check_output(command).splitlines()[-1])
    held = {}
    for name in names:
        top, *rest = name.split(".")
        stems = [Path(place, *rest) for place in places.get(top, ()) if place]
        files = (Path(f"{stem}{end}") for stem in stems for end in _MODULE_ENDINGS)
        held[name] = {file.resolve() for file in files if file.is_file()}
    return held


def _sources(checkout: Path, other: Suite | None) -> Iterator[Path]:
    """Its code, without any environment or other checkout that lies inside it."""
    for folder, inner, files in os.walk(checkout):
        is_other = other and Path(folder) == other.checkout
        if is_other or (Path(folder) != checkout and _ENVIRONMENT_MARKS & {*inner, *files}):
            inner.clear()
            continue
        inner[:] = [name for name in inner if name[0] != "." and name != "site-packages"]
        for file in (Path(folder, name) for name in files if name.endswith(_CODE_SUFFIXES)):
            if file.is_file():
                yield file


def _installed_from(checkout: Path) -> Iterator[Path]:
    """What pip built from it, such as an extension, of which the checkout has only the source."""
    for package in distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        place = checkout if "dir_info" in origin else checkout / "dist"  # where its wheels go
        if f"{origin.get('url')}/".startswith(f"{place.as_uri()}/"):
            yield from (Path(file.locate()).resolve() for file in package.files or ())


def _is_from_an_index(file: Path) -> bool:
    return any(
        f"\n{file.relative_to(folder)}," in f"\n{package.read_text('RECORD')}"
        for folder in file.parents
        for package in distributions(path=[str(folder)])
        if not package.read_text("direct_url.json")
    )
