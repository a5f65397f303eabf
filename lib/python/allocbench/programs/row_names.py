"""The two names of a pytest row.

Its short name, `test_speed/test_step[32]`, has no folder, so it survives a move of its file. Where
two tests would share that, each goes by its path name, `conv/test_speed.py/test_step[32]`.
"""

import re
from collections.abc import Iterable

PATH_NAMES_KEY = "python_tests"  # in a run's context: the path name of each row, one to a line
_FILE = re.compile(r"(?:[^/]+/)*?([^/]+)\.py/")


def short_name(name: str) -> str:
    """From either name."""
    head, bracket, parameters = name.partition("[")
    return _FILE.sub(r"\1/", head, count=1) + bracket + parameters


def shared_names(names: Iterable[str]) -> set[str]:
    """The short names that the rows with these names could not keep."""
    return {short for name in names if (short := short_name(name)) != name}
