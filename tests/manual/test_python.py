"""Runs each `python` example against the installed package, with the names of given/names.py."""

import ast
import builtins
import sys

from pages import each, write_files, written_in
from running import GIVEN, must_work, run

_NAMES = ast.parse((GIVEN / "names.py").read_text()).body
NAMES = {node.name for node in _NAMES if isinstance(node, ast.FunctionDef)}


def completed(code):
    """Each name is made just before its first use, as some examples must precede CUDA's start."""
    statements, known = [], set()
    for statement in ast.parse(code).body:
        nodes = list(ast.walk(statement))
        used = {one.id for one in nodes if isinstance(one, ast.Name) and type(one.ctx) is ast.Load}
        statements += [f"{name} = _names.{name}()" for name in sorted(used & NAMES - known)]
        statements.append(ast.unparse(statement))
        known |= used | {one.id for one in nodes if isinstance(one, ast.Name)}
        known |= {one.name for one in nodes if isinstance(one, ast.FunctionDef | ast.ClassDef)}
        imported = (one.asname or one.name for one in nodes if isinstance(one, ast.alias))
        known |= {name.partition(".")[0] for name in imported}
    return "\n".join(statements)


def undefined_in(code):
    """Found without running it, which most examples need a GPU for."""
    nodes = list(ast.walk(ast.parse(code)))
    names = [one for one in nodes if isinstance(one, ast.Name)]
    defined = {one.id for one in names if type(one.ctx) is not ast.Load}
    for key in ("asname", "name", "arg"):  # imports, functions, classes and parameters
        given = (getattr(one, key, None) for one in nodes if not isinstance(one, ast.keyword))
        defined |= {name.partition(".")[0] for name in given if name}
    return {one.id for one in names} - defined - {"_names", *dir(builtins)}


def test_a_name_is_given_only_where_it_is_missing():
    text = completed("import torch\nbatch = torch.ones(1)\nmodel = f(model, batch)\nmodel()")
    assert [line for line in text.split("\n") if "_names" in line] == ["model = _names.model()"]
    assert undefined_in(text) == {"f"}


@each(written_in("python"))
def test_it_runs(example, tmp_path):
    write_files(example.page, tmp_path)
    code = completed(f"{example.given}\n{example.code}")
    assert not undefined_in(code), "define these in a <!-- given --> comment above the example"
    weights = "_names._write_weights()\n" * (".safetensors" in code)
    head = f"import sys\nsys.path.append({str(GIVEN)!r})\nimport names as _names\n{weights}"
    (tmp_path / "example.py").write_text(head + code, encoding="utf-8")
    command = ["-m", "pytest", "-q"] if "\ndef test_" in f"\n{code}" else []
    if command:
        must_work(example, *run([sys.executable, "-c", "import allocbench"], tmp_path))
    must_work(example, *run([sys.executable, *command, "example.py"], tmp_path))
