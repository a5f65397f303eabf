import json
import os

import pytest

from allocbench.torch.safetensors import lay_out
from allocbench.torch.shards import find_shards

FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "model.safetensors.index.json"
HOMES = {"c": SECOND, "a": FIRST, "b": FIRST}


def write_shard(path, *names):
    path.write_bytes(lay_out(dict.fromkeys(names, ("uint8", (1,))), None)[0] + bytes(len(names)))


def write_index(folder, homes, encoding="utf-8"):
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}, indent=2), encoding)


def names_in(path):
    return [entry.name for shard in find_shards(path) for entry in shard.entries]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my [model]").mkdir()
    write_shard(folder / FIRST, "a", "b")
    write_shard(folder / SECOND, "c")
    (folder / f"._{FIRST}").write_bytes(b"left by macOS")
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_or_its_folder_gives_the_shards_that_it_names(folder, encoding):
    write_index(folder, HOMES, encoding)
    write_shard(folder / "consolidated.safetensors", "other")
    write_shard(folder / SECOND, "a", "c")
    assert names_in(folder / INDEX) == names_in(folder) == ["a", "b", "c"]


def test_a_folder_with_no_index_gives_all_its_files_if_they_are_one_model(folder):
    assert names_in(folder) == ["a", "b", "c"]
    write_shard(folder / SECOND, "a")
    with pytest.raises(ValueError, match="both have 'a'"):
        names_in(folder)
    (folder / SECOND).unlink()
    with pytest.raises(ValueError, match="only 1 of the 2 shards"):
        names_in(folder)
    with pytest.raises(FileNotFoundError, match="has no safetensors file"):
        names_in(folder.parent)


def test_a_tensor_that_the_index_omits_is_taken_and_named(folder):
    write_index(folder, {"a": FIRST, "c": SECOND})
    with pytest.warns(UserWarning, match=rf"omits \['b'\], which '{FIRST}' has"):
        assert names_in(folder) == ["a", "b", "c"]


def test_a_shard_that_is_replaced_after_its_header_was_read_is_refused(folder):
    first = find_shards(folder)[0]
    write_shard(folder / "next", "x", "y")
    (folder / "next").replace(folder / FIRST)
    with pytest.raises(ValueError, match="changed while it was being loaded"), first.opened():
        pass


def test_shards_may_be_links_as_in_hugging_faces_cache(folder):
    write_index(folder, HOMES)
    (folder / SECOND).symlink_to((folder / SECOND).rename(folder.parent / "blob"))
    assert names_in(folder) == ["a", "b", "c"]


@pytest.mark.parametrize("shard", ["../outside", "sub/../../outside", "{parent}/outside"])
def test_a_shard_outside_the_folder_is_refused(folder, shard):
    write_shard(folder.parent / "outside", "c")
    write_index(folder, HOMES | {"c": shard.format(parent=folder.parent)})
    with pytest.raises(ValueError, match="outside its folder"):
        names_in(folder)


@pytest.mark.parametrize(
    ("homes", "cause"),
    [
        (HOMES | {"d": FIRST}, "puts 'd' in .* which lacks it"),
        (HOMES | {"c": "gone"}, "No such file.*gone"),
        (HOMES | {"c": "pipe"}, "pipe is not a regular file"),
        (HOMES | {"c": 2}, "needs a weight_map"),
        (None, "needs a weight_map"),
    ],
)
def test_a_bad_index_is_named(folder, homes, cause):
    os.mkfifo(folder / "pipe")
    write_index(folder, homes)
    with pytest.raises((ValueError, OSError), match=cause):
        names_in(folder)
