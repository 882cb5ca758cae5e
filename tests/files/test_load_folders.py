"""`load` finds the files of a checkpoint, and says which one is at fault."""

import json
import os
import shutil

import numpy as np
import pytest

import fbgemm_py as fb
from fbgemm_py._files.checkpoint import open_checkpoint

from checkpoint_files import file_parts, powers_of_two, random_codes, real_values, write_json, write_parts

CODES, GRID = random_codes((10, 14)), powers_of_two((2, 2))
INDEX = "model.safetensors.index.json"
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"


@pytest.fixture
def folder(tmp_path):
    """A weight in one shard, and its scale in another."""
    folder = tmp_path / "modèle 模型 [1]"
    folder.mkdir()
    write_parts(folder / FIRST, *file_parts({"é.weight": CODES}))
    write_parts(folder / SECOND, *file_parts({"é.weight_scale_inv": GRID, "é.bias": np.ones(10)}))
    write_json(
        folder / INDEX, {"weight_map": {"é.weight": FIRST, "é.weight_scale_inv": SECOND, "é.bias": SECOND}}
    )
    write_json(
        folder / "config.json", {"quantization_config": {"quant_method": "fp8", "weight_block_size": [8, 8]}}
    )
    return folder


def assert_right(tensors):
    assert tensors.keys() == {"é.weight", "é.bias"}
    np.testing.assert_array_equal(tensors["é.weight"].unpack().T, real_values(CODES, GRID, 8, 8))
    np.testing.assert_array_equal(tensors["é.bias"], np.ones(10))


def test_a_folder_and_its_index_load_by_any_kind_of_path(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for path in (folder, str(folder), os.fsencode(folder), folder / INDEX, ".", INDEX):
        assert_right(fb.load(path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_on_windows(folder, encoding):
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert_right(fb.load(folder))


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_the_hub_caches_links_are_followed(folder, tmp_path):
    for number, path in enumerate(list(folder.iterdir())):
        path.rename(tmp_path / f"blob{number}")
        path.symlink_to(f"../blob{number}")
    assert_right(fb.load(folder))
    assert_right(fb.load(folder / INDEX))


def test_a_scale_that_the_index_leaves_out_is_used(folder):
    write_json(folder / INDEX, {"weight_map": {"é.weight": FIRST, "é.bias": SECOND}})
    assert_right(fb.load(folder))


def test_the_result_outlives_the_files(folder):
    tensors = fb.load(folder)
    for name in (FIRST, SECOND):
        with (folder / name).open("rb+") as file:
            file.write(bytes((folder / name).stat().st_size))
    shutil.rmtree(folder)
    assert_right(tensors)
    assert tensors["é.bias"].flags.writeable
    assert tensors["é.bias"].flags.aligned


def test_a_file_replaced_during_loading_is_noticed(folder):
    contents = open_checkpoint(folder).contents
    write_parts(folder / SECOND, *file_parts({"other": np.zeros(100)}))
    with pytest.raises(ValueError, match="changed while it was being read"):
        contents["é.bias"].read()


def test_a_file_of_any_name_stands_for_its_folder_if_it_is_the_only_one(tmp_path):
    write_parts(tmp_path / "a.safetensors", *file_parts({"x": np.arange(3)}))
    (tmp_path / "._a.safetensors").write_text("macOS leaves these on foreign disks")
    assert fb.load(tmp_path)["x"].tolist() == [0, 1, 2]
    shutil.copy(tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    with pytest.raises(ValueError, match=r"several checkpoints \(a.safetensors, b.safetensors\)"):
        fb.load(tmp_path)


def test_every_truncation_is_refused(folder):
    content = (folder / FIRST).read_bytes()
    for length in [*range(12), 40, len(content) - CODES.size, len(content) - 1]:
        (folder / FIRST).write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"{FIRST}: truncated"):
            fb.load(folder)


@pytest.mark.parametrize("name", [FIRST, INDEX, "config.json"])
def test_a_git_lfs_pointer_is_named(folder, name):
    (folder / name).write_text(LFS_POINTER)
    with pytest.raises(ValueError, match=f"{name}: .*Git LFS pointer"):
        fb.load(folder)


@pytest.mark.parametrize("name", [INDEX, "config.json"])
@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 100_000], ids=["empty", "cut", "list", "deep"])
def test_bad_json_is_named(folder, name, text):
    (folder / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: .*JSON"):
        fb.load(folder)


@pytest.mark.parametrize(("name", "cause"), [(SECOND, "missing shard"), (INDEX, "no index")])
def test_a_missing_file_is_named(folder, name, cause):
    (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"{cause}.*{name}"):
        fb.load(folder)


def test_one_shard_alone_lacks_its_scale(folder):
    with pytest.raises(ValueError, match=r"scale.* is missing"):
        fb.load(folder / FIRST)
    (folder / "config.json").unlink()
    with pytest.raises(ValueError, match=f"{INDEX}.*weight_scale_inv"):
        fb.load(folder / FIRST)


def test_a_tensor_missing_from_its_shard_is_named(folder):
    write_json(folder / INDEX, {"weight_map": {"é.weight": FIRST, "é.bias": FIRST}})
    with pytest.raises(ValueError, match=f"{FIRST}: é.bias is missing"):
        fb.load(folder)


@pytest.mark.parametrize(
    "spelling", ["../{}", "a/../../{}", "..\\{}", "/{}", "C:{}", "C:\\{}", "\\\\?\\C:\\{}"]
)
def test_an_index_may_not_point_outside_its_folder(folder, spelling):
    shutil.copy(folder / FIRST, folder.parent)
    write_json(folder / INDEX, {"weight_map": {"é.weight": spelling.format(FIRST)}})
    with pytest.raises(ValueError, match=f"{INDEX}: .*outside"):
        fb.load(folder)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_hanging(folder):
    (folder / FIRST).unlink()
    os.mkfifo(folder / FIRST)
    with pytest.raises(ValueError, match="not a regular file"):
        fb.load(folder)


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        fb.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"No \.safetensors file"):
        fb.load(tmp_path)
    with pytest.raises(TypeError, match="path is of type int"):
        fb.load(3)
