"""The one writer of files, with and without a file system that has unnamed files."""

import errno
import os
import signal
import stat
import struct
import subprocess
import sys

import pytest

from allocbench._support import files

ACCESS_LIST = "system.posix_acl_access"


@pytest.fixture(params=["unnamed", "named"])
def drafts(request, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(files, "_open_unnamed", lambda *_: None)
    return request.param


@pytest.fixture
def old(tmp_path, drafts):
    (path := tmp_path / "baseline").write_bytes(b"old")
    return path


def contents(folder):
    return [each.read_bytes() for each in folder.iterdir()]


def test_the_content_is_on_the_disk_before_it_takes_the_name_and_the_name_after(old, monkeypatch):
    seen = []

    def sync(descriptor):
        status = os.fstat(descriptor)
        is_folder = os.path.samestat(status, old.parent.stat())
        seen.append(("folder" if is_folder else status.st_size, old.read_bytes()))

    monkeypatch.setattr(os, "fsync", sync)
    files.write_output(old, b"newer")
    assert seen == [(5, b"old"), ("folder", b"newer")]
    assert contents(old.parent) == [b"newer"]


@pytest.mark.parametrize("call", ["fsync", "close"])
def test_an_error_that_is_reported_late_leaves_the_old_file(old, monkeypatch, call):
    real = getattr(os, call)

    def fail(descriptor):
        is_draft = stat.S_ISREG(os.fstat(descriptor).st_mode)
        real(descriptor)
        if is_draft:
            raise OSError(errno.EDQUOT, "over quota")

    monkeypatch.setattr(os, call, fail)
    with pytest.raises(files.InputError, match="over quota"):
        files.write_output(old, b"new")
    assert contents(old.parent) == [b"old"]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664], ids=oct)
def test_a_draft_is_private_and_the_file_keeps_its_permissions(old, mode):
    old.chmod(mode)
    with files.replacing(old) as draft:
        assert os.fstat(draft.fileno()).st_mode & 0o077 == 0
    assert old.stat().st_mode & 0o777 == mode


def test_a_new_file_has_the_usual_permissions(old):
    files.write_output(new := old.with_name("new"), b"new")
    assert new.stat().st_mode == old.stat().st_mode


def test_a_file_keeps_its_owner_and_its_access_list(old):
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # one other reader
    allowed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    try:
        os.chown(old, 1234, 5678)
        os.setxattr(old, ACCESS_LIST, allowed)
    except OSError:
        pytest.skip("needs root, and a file system with access lists")
    files.write_output(old, b"new")
    assert (old.stat().st_uid, old.stat().st_gid) == (1234, 5678)
    assert os.getxattr(old, ACCESS_LIST) == allowed


KILLED_WRITER = """
import os, pathlib, sys
from allocbench._support import files
path, drafts, number, call = sys.argv[1:]
if drafts == "named":
    files._open_unnamed = lambda *_: None
setattr(os if call == "fsync" else pathlib.Path, call, lambda *_: os.killpg(0, int(number)))
files.write_output(pathlib.Path(path), b"new")
"""


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_no_signal_leaves_a_draft(old, drafts, ending, call):
    command = [sys.executable, "-c", KILLED_WRITER, old, drafts, str(ending.value), call]
    # The output ends only when whatever removes the draft has ended too.
    done = subprocess.run(
        command,
        capture_output=True,
        start_new_session=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    assert (done.returncode, contents(old.parent)) == (-ending, [b"old"])
