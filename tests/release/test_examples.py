"""The released examples are unchanged, and in the projects that .ci/consumers builds."""

import hashlib

import pytest
from released import HERE

SUMS = [line.split() for line in (HERE / "examples.sha256").read_text().splitlines()]


@pytest.mark.parametrize(("checksum", "name"), SUMS, ids=[name for _, name in SUMS])
def test_an_example_is_as_released(checksum, name):
    source = HERE.parent / "consumer" / name
    assert hashlib.sha256(source.read_bytes()).hexdigest() == checksum, "add a new example instead"
    if source.suffix != ".hpp":
        project = (source.parent / "CMakeLists.txt").read_text()
        assert f"add_executable({source.stem} {source.name})" in project
