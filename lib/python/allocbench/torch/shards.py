"""The safetensors files that hold one model: a lone file, an index's shards, or a folder's."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

from allocbench.torch.safetensors import MAX_HEADER_BYTES, StoredTensor, read_entries


class Shard(NamedTuple):
    """A file, and the tensors to take from it. It is kept closed, as a model may have thousands."""

    path: Path
    entries: list[StoredTensor]
    version: tuple[int, ...]

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Raises ValueError if the file is no longer the one whose header was read."""
        with self.path.open("rb") as file:
            yield file
            if _version(file) != self.version:
                raise ValueError(f"{self.path} changed while it was being loaded: load it again")


def find_shards(path: Path) -> list[Shard]:
    """The shards of a file, an index or a folder, all checked. Raises ValueError or OSError."""
    if path.is_dir():
        found = _models_in(path)
        if len(found) > 1:
            return _without_repeats([_read_shard(shard) for shard in found])
        path = found[0]
    return _indexed(path) if path.suffix.lower() == ".json" else [_read_shard(path)]


def _read_shard(path: Path) -> Shard:
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise ValueError(f"{path} is not a regular file")
    with path.open("rb") as file:
        version = _version(file)
        return Shard(path, read_entries(file), version)


def _version(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


def _indexed(index: Path) -> list[Shard]:
    """The index says which shard a tensor comes from. One that it omits is taken too."""
    homes = _read_index(index)
    listed = set().union(*homes.values())
    shards = []
    for home, names in homes.items():
        shard = _read_shard(index.parent / home)
        held = {entry.name for entry in shard.entries}
        if lacking := names - held:
            raise ValueError(f"{index} puts {min(lacking)!r} in {home!r}, which lacks it")
        if unlisted := held - listed:
            message = f"{index} omits {sorted(unlisted)}, which {home!r} has: they are loaded too"
            warnings.warn(message, stacklevel=4)
        wanted = names | unlisted
        shards.append(shard._replace(entries=[e for e in shard.entries if e.name in wanted]))
    return shards


def _models_in(folder: Path) -> list[Path]:
    """One index, or else the files. transformers' own names come first, in its own order."""
    for name in ("model.safetensors", "model.safetensors.index.json"):
        if (folder / name).exists():
            return [folder / name]
    # macOS leaves a hidden twin beside each file.
    indexes, shards = (
        sorted(folder.glob(f"[!.]*.safetensors{ending}")) for ending in (".index.json", "")
    )
    if len(indexes) > 1:
        raise ValueError(f"{folder} has several indexes: name one, such as {indexes[0].name}")
    if not (indexes or shards):
        raise FileNotFoundError(f"{folder} has no safetensors file")
    if not indexes:
        _check_numbering(shards)
    return indexes or shards


def _check_numbering(shards: list[Path]) -> None:
    parts = (shard.stem.rpartition("-of-") for shard in shards)
    series = Counter(
        (start.rpartition("-")[0], int(total))
        for start, of, total in parts
        if of and total.isdecimal()
    )
    for (_, total), found in series.items():
        if found < total:
            raise ValueError(f"{shards[0].parent} has only {found} of the {total} shards")


def _without_repeats(shards: list[Shard]) -> list[Shard]:
    homes: dict[str, Path] = {}
    for path, entries, _ in shards:
        for entry in entries:
            if (home := homes.setdefault(entry.name, path)) is not path:
                raise ValueError(
                    f"{home} and {path} both have {entry.name!r}: name one, or an index"
                )
    return shards


def _read_index(path: Path) -> dict[str, set[str]]:
    """The names of each shard's tensors."""
    if path.exists() and not (path.is_file() and path.stat().st_size <= MAX_HEADER_BYTES):
        raise ValueError(f"{path} must be a regular file of up to {MAX_HEADER_BYTES:,} bytes")
    try:
        index = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    homes = index.get("weight_map") if isinstance(index, dict) else None
    if not (isinstance(homes, dict) and all(isinstance(each, str) for each in homes.values())):
        raise ValueError(f"{path} is no index of shards: it needs a weight_map of file names")
    shards: dict[str, set[str]] = {}
    for name, shard in homes.items():
        shards.setdefault(shard, set()).add(name)
    for shard in shards:
        # By its name alone, since the files in Hugging Face's cache are links to another folder.
        if PurePath(shard).is_absolute() or ".." in PurePath(shard).parts or "\0" in shard:
            raise ValueError(f"{path} names a shard outside its folder: {shard!r}")
    return dict(sorted(shards.items()))
