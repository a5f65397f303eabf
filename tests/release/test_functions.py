"""Every call of a released Python function still binds as it did.

The package is really imported, so a function may live anywhere. Stand-ins take the place of the
libraries and of the compiled module.
"""

import inspect
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from inspect import Parameter
from unittest import mock

import pytest
from released import pinned

STOOD_IN_FOR = ("torch.", "cupy.", "numpy.", "allocbench._native.")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
FUNCTIONS = [
    pytest.param(name, arguments, id=f"{table.parent.name}-{name}")
    for table in pinned("python.txt")
    for name, arguments in (line[:-1].split("(", 1) for line in table.read_text().splitlines())
]


class StandIn(mock.MagicMock):
    def __call__(self, *arguments, **options):
        """As a decorator, it leaves the function alone."""
        if len(arguments) == 1 and inspect.isfunction(arguments[0]):
            return arguments[0]
        return super().__call__(*arguments, **options)


class StandInImporter:
    def find_spec(self, name, path, target=None):
        stands_in = f"{name}.".startswith(STOOD_IN_FOR)
        return ModuleSpec(name, self, is_package=True) if stands_in else None

    def create_module(self, spec):
        return StandIn(name=spec.name, __version__="2.11.0", dtype=type("dtype", (), {}))

    def exec_module(self, module):
        pass


@pytest.fixture(scope="module")
def stand_ins():
    """Other tests in this process get their own modules back afterwards."""

    def is_ours(name):
        return f"{name}.".startswith(("allocbench.", *STOOD_IN_FOR))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", [StandInImporter(), *sys.meta_path])
        for name in list(filter(is_ours, sys.modules)):
            patch.delitem(sys.modules, name)
        yield
        for name in list(filter(is_ours, sys.modules)):
            del sys.modules[name]


def positional(parameters):
    return [name for name, parameter in parameters.items() if parameter.kind in POSITIONAL]


@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize(("name", "arguments"), FUNCTIONS)
def test_a_function_keeps_its_arguments(name, arguments):
    then = inspect.signature(eval(f"lambda {arguments}: None")).parameters
    now = inspect.signature(pkgutil.resolve_name(name)).parameters

    assert now.keys() >= then.keys()
    assert positional(now)[: len(positional(then))] == positional(then)
    for argument, released in then.items():
        assert now[argument].kind == released.kind, argument
        assert released.default in (Parameter.empty, now[argument].default), argument
    added = [now[argument] for argument in now.keys() - then.keys()]
    assert not [new for new in added if new.default is Parameter.empty and new.kind not in VARIADIC]
