"""Reading input within limits, and writing output without losing anything."""

import contextlib
import errno
import gzip
import io
import os
import re
import subprocess
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from allocbench._support.errors import InputError
from allocbench._support.units import byte_size

GZIP_MAGIC = b"\x1f\x8b"
MAX_EXPANSION = 400  # real files expand 10 to 100 times, and gzip's ceiling is about 1,000
_CHUNK = 1 << 24
_ACCESS_LIST = "system.posix_acl_access"


def read_input(path: Path, limit: int) -> bytes:
    """The content of a file or pipe, plain or gzipped, of at most `limit` bytes."""
    too_large = f"{path}: larger than the limit of {byte_size(limit)}"
    try:
        if path.stat().st_size > limit:
            raise InputError(too_large)
        with path.open("rb") as file:
            data = _read_at_most(file, limit, too_large)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    if data.startswith(GZIP_MAGIC):
        plausible = max(_CHUNK, MAX_EXPANSION * len(data))
        if plausible < limit:
            too_large = f"{path}: expands over {MAX_EXPANSION} times; unzip it first if it is sound"
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as unzipped:
                data = _read_at_most(unzipped, min(limit, plausible), too_large)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: truncated or damaged gzip data: {error}") from error
    if not data:
        raise InputError(f"{path}: the file is empty")
    return data


def _read_at_most(file: io.BufferedIOBase, limit: int, too_large: str) -> bytes:
    content = io.BytesIO()
    while chunk := file.read(_CHUNK):
        if content.tell() + len(chunk) > limit:
            raise InputError(too_large)
        content.write(chunk)
    return content.getvalue()


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any slow work, outputs that cannot be written or would destroy a file."""
    sources = [source for source in inputs if source.is_file()]
    seen: set[str] = set()
    for output in filter(None, outputs):
        if output.is_dir():
            raise InputError(f"{output}: is a folder; name a file to write")
        if not output.parent.is_dir():
            raise InputError(f"{output}: the folder {output.parent} does not exist")
        if output.exists() and any(output.samefile(source) for source in sources):
            raise InputError(f"{output}: is also an input, and would be overwritten")
        if os.path.realpath(output) in seen:
            raise InputError(f"{output}: is named for two outputs")
        seen.add(os.path.realpath(output))


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make the folder: {error.strerror}") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{folder}: cannot write in the folder")


def safe_name(text: str) -> str:
    """For part of a file's name: it leaves no folder, hides no file and looks like no flag."""
    return re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", text)[:100]


@contextlib.contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A draft, which takes the target's name and permissions only if the block ends well.

    If `durable`, its content is on the disk before that, and its name after. Where the file system
    allows, the draft has no name until it is whole. Raises OSError, which names the target.
    """
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file", str(target))
    path = target.absolute()
    draft = path.with_name(f".allocbench-{os.urandom(8).hex()}")
    mode = 0o600 if path.exists() else 0o666
    try:
        with _removed_at_last(draft):
            unnamed = _open_unnamed(path.parent, mode)
            create = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(draft, create, mode) if unnamed is None else unnamed
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                if path.exists():
                    _inherit_access(descriptor, path)
                if durable:
                    os.fsync(descriptor)
                os.close(os.dup(descriptor))  # NFS may report a failed write only here
                if unnamed is not None:  # only with a dir_fd does Python follow the link
                    os.link(f"/proc/self/fd/{unnamed}", draft, src_dir_fd=unnamed)
                draft.replace(path)
        if durable:
            _sync_folder(path.parent)
    except OSError as error:
        error.filename = error.filename and str(target)
        raise


def _open_unnamed(folder: Path, mode: int) -> int | None:
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with contextlib.suppress(OSError):  # NFS, for one, has no such files
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


@contextlib.contextmanager
def _removed_at_last(draft: Path) -> Iterator[None]:
    """Even if this process is killed: a shell outlives it, and sees its end of a pipe close."""
    script = 'trap "" HUP INT TERM USR1 USR2; read -r line || rm -f -- "$0"'
    with contextlib.ExitStack() as ending:
        with contextlib.suppress(OSError):  # the file matters more than the tidying
            command = ["/bin/sh", "-c", script, os.fspath(draft)]
            shell = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            ending.callback(ending.enter_context(shell).kill)
        ending.callback(draft.unlink, missing_ok=True)
        yield


def _inherit_access(descriptor: int, old: Path) -> None:
    """The old file's owner, group and permissions. A group that it cannot keep gets no access."""
    status = old.stat()
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # most files have no such list
            os.removexattr(descriptor, _ACCESS_LIST)
        with contextlib.suppress(OSError):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    has_group = os.fstat(descriptor).st_gid == status.st_gid
    os.fchmod(descriptor, status.st_mode & (0o777 if has_group else 0o707))


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL):  # not every folder allows it
            raise


def write_output(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one intact."""
    try:
        if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
            with path.open("ab") as stream:  # a pipe or /dev/stdout must not be replaced
                stream.write(content)
            return
        with replacing(Path(os.path.realpath(path))) as stream:
            stream.write(content)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
