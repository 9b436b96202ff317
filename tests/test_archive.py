"""``save_cache``, ``load_cache`` and ``ninetoothed-spec cache``."""

import hashlib
import json
import pathlib
import zipfile

import pytest
import torch
from kernels import copy, tensors
from ninetoothed import block_size
from support import counting, flat, forget_kernels, strided

from ninetoothed_spec import archive, clear_cache, load_cache, make, save_cache
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.runtime import making, selection


def run_a_kernel():
    forget_kernels()
    make(flat(block_size(32, 64)), copy, tensors(1, 1))(x := counting(100), y := strided((100,)))

    assert torch.equal(x, y)


@pytest.fixture
def saved(clock, tmp_path):
    clock(lambda schedule: schedule.block_sizes[0][1])
    run_a_kernel()
    save_cache(path := tmp_path / "new" / "warm.zip")
    clear_cache()

    return path


def files_in_the_cache():
    return [path for path in cache.root().rglob("*") if path.is_file()]


def rewrite(path, edit):
    with zipfile.ZipFile(path) as file:
        files = {name: file.read(name) for name in file.namelist()}

    manifest = json.loads(files.pop("manifest.json"))
    edit(manifest, files)

    with zipfile.ZipFile(path, "w") as file:
        for name, content in {"manifest.json": json.dumps(manifest), **files}.items():
            file.writestr(name, content)


def test_a_loaded_cache_needs_no_generator_pass_or_timing(saved, clock, monkeypatch):
    counts, timed = load_cache(saved), clock(lambda schedule: 1)
    timed.clear()
    monkeypatch.setattr(making, "generate", None)
    monkeypatch.setattr(selection, "build", None)
    run_a_kernel()

    assert not timed and (counts["tuning"], counts["kernel"], counts["program"]) == (1, 1, 1)


@pytest.mark.parametrize(
    "what", ["GPU", "Triton", "NineToothed", "Python", "ninetoothed-spec source"]
)
def test_a_file_for_another_gpu_or_version_is_refused(saved, what):
    rewrite(saved, lambda manifest, files: manifest["made_for"].update({what: "other"}))

    with pytest.raises(ValueError, match=f"was saved for {what} other, not "):
        load_cache(saved)

    assert not files_in_the_cache()


NAME = "0" * 32 + ".json"


@pytest.mark.parametrize(
    "name",
    [f"tuning/../../a-{NAME}", f"/tuning/a-{NAME}", "host/../cuda_utils.so", "host/a/b.so", "a"],
)
def test_a_name_that_leads_outside_the_cache_is_refused(saved, name):
    def add(manifest, files):
        files[name], manifest["files"][name] = b"", hashlib.sha256(b"").hexdigest()

    rewrite(saved, add)

    with pytest.raises(ValueError, match="is no place in the cache"):
        load_cache(saved)

    assert not files_in_the_cache()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-99]), "is damaged, or not from"),
        (lambda path: path.write_text("{}"), "is damaged, or not from"),
        (lambda path: rewrite(path, lambda _, files: files.popitem()), "is damaged, or not from"),
        (
            lambda path: rewrite(path, lambda _, files: files.update({min(files): b""})),
            "has changed",
        ),
        (lambda path: rewrite(path, lambda m, _: m.update(format_version=9)), "format version 9"),
    ],
)
def test_a_damaged_file_is_refused_whole(saved, damage, cause):
    damage(saved)

    with pytest.raises(ValueError, match=cause):
        load_cache(saved)

    assert not files_in_the_cache()


def test_damaged_entries_are_not_saved(saved, tmp_path):
    load_cache(saved)

    for path in files_in_the_cache():
        path.write_bytes(path.read_bytes()[:-9])

    assert sum(save_cache(tmp_path / "again.zip")[kind] for kind in ("tuning", *cache.KINDS)) == 0


def test_format_version_1_is_read():
    manifest, contents = archive.read(pathlib.Path(__file__).parent / "stored" / "cache.zip")

    assert manifest["made_for"]["NineToothed"] == "0.26.0" and archive.counted(contents)["program"]


def test_the_command_loads_lists_saves_and_clears(saved, terminal):
    def programs(*arguments):
        return terminal("cache", *arguments, "--json").document["entries"]["program"]

    assert [programs("list"), programs("load", str(saved)), programs("list")] == [0, 1, 1]
    assert [programs("save", "b.zip"), programs("clear"), programs("list")] == [1, 1, 0]
    assert "Triton: " in terminal("cache", "list", "b.zip").out


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("text", "is damaged")])
def test_the_command_names_what_is_wrong_with_a_file(terminal, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "warm.zip").write_text(content)

    result = terminal("cache", "load", "warm.zip")

    assert result.status == 2 and cause in result.err
