"""Reading input within limits, and writing output without losing anything."""

import contextlib
import errno
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from allocbench._support.errors import InputError
from allocbench._support.units import byte_size

GZIP_MAGIC = b"\x1f\x8b"
MAX_EXPANSION = 400  # real files expand 10 to 100 times, and gzip's ceiling is about 1,000
_CHUNK = 1 << 24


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
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A draft beside the target, which takes its place only if the block ends well."""
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file", str(target))
    draft = target.with_name(f".allocbench-{os.urandom(8).hex()}")
    try:
        with draft.open("wb") as stream:
            yield stream
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        error.filename = error.filename and str(target)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one intact."""
    try:
        if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
            with path.open("ab") as stream:  # a pipe or /dev/stdout must not be replaced
                stream.write(content)
            return
        with replacing(Path(os.path.realpath(path))) as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())  # or a crash could leave the name with half the content
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
