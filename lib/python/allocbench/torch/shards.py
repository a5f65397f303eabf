"""The safetensors files that hold one model: a lone file, an index's shards, or a folder's."""

import json
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import BinaryIO

from allocbench.torch.safetensors import MAX_HEADER_BYTES, Entry, read_entries

Shard = tuple[BinaryIO, list[Entry]]


def open_shards(path: Path, files: ExitStack) -> list[Shard]:
    """Each open file, with the tensors to take from it. Raises ValueError or OSError."""

    def opened(shard: Path) -> Shard:
        if shard.exists() and not shard.is_file():  # opening a pipe would wait for ever
            raise ValueError(f"{shard} is not a regular file")
        file = files.enter_context(shard.open("rb"))
        return file, read_entries(file)

    if path.is_dir():
        found = _models_in(path)
        if len(found) > 1:
            return _without_repeats([opened(shard) for shard in found])
        path = found[0]
    if path.suffix.lower() != ".json":
        return [opened(path)]
    shards = []
    for shard, names in _read_index(path).items():
        file, entries = opened(path.parent / shard)
        if lacking := names - {entry.name for entry in entries}:
            raise ValueError(f"{path} puts {min(lacking)!r} in {shard!r}, which lacks it")
        shards.append((file, [entry for entry in entries if entry.name in names]))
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
    for shard in shards:
        start, of, total = shard.stem.rpartition("-of-")
        if of and total.isdecimal():
            stem = start.rpartition("-")[0]
            found = sum(
                each.stem.startswith(stem) and each.stem.endswith(of + total) for each in shards
            )
            if found < int(total):
                raise ValueError(f"{shard.parent} has only {found} of the {int(total)} shards")


def _without_repeats(shards: list[Shard]) -> list[Shard]:
    homes: dict[str, BinaryIO] = {}
    for file, entries in shards:
        for entry in entries:
            if (home := homes.setdefault(entry.name, file)) is not file:
                raise ValueError(
                    f"{home.name} and {file.name} both have {entry.name!r}: name one, or an index"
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
