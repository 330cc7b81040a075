import errno
import multiprocessing
import os
import resource
import sys
import time

import pytest
from support.own_process import check_sum, in_own_process

import lanewise as lw
from lanewise.jit import disk_cache


def _sum_and_count(folder, prepare):
    os.environ["LANEWISE_CACHE_DIR"] = str(folder)
    prepare()
    check_sum()
    sys.exit(100 + lw.info().kernels_compiled)


def kernels_compiled(folder, prepare=lambda: None, processes=1):
    """By each of some new processes, which must get a sum right."""
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=_sum_and_count, args=(folder, prepare)) for _ in range(processes)]
    for child in children:
        child.start()
    for child in children:
        child.join()
        assert child.exitcode >= 100
    return [child.exitcode - 100 for child in children]


def flip_a_bit(entry, place):
    return entry[:place] + bytes([entry[place] ^ 16]) + entry[place + 1 :]


@in_own_process
def test_damaged_entries_are_compiled_again_and_replaced(tmp_path):
    [count] = kernels_compiled(tmp_path)
    paths = sorted(tmp_path.iterdir())
    entries = [path.read_bytes() for path in paths]
    assert count == len(paths) >= 3
    for damaged in (
        [entry[: len(entry) * n // count] for n, entry in enumerate(entries)],
        [flip_a_bit(entry, len(entry) * n // count) for n, entry in enumerate(entries)],
        entries[1:] + entries[:1],
    ):
        for path, entry in zip(paths, damaged):
            path.write_bytes(entry)
        assert kernels_compiled(tmp_path) == [count]
        assert kernels_compiled(tmp_path) == [0]


@in_own_process
def test_a_read_only_folder_is_read(tmp_path):
    def refuse_writes(event, arguments):  # root ignores permissions
        if event == "open" and str(arguments[0]).startswith(str(tmp_path)) and arguments[2] & os.O_ACCMODE:
            raise OSError(errno.EROFS, "Read-only file system")

    kernels_compiled(tmp_path)
    missing, *kept = tmp_path.iterdir()
    missing.unlink()
    assert kernels_compiled(tmp_path, lambda: sys.addaudithook(refuse_writes)) == [1]
    assert set(tmp_path.iterdir()) == set(kept)


@in_own_process
def test_a_full_disk_leaves_no_pieces(tmp_path):
    assert kernels_compiled(tmp_path, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))) > [0]
    assert list(tmp_path.iterdir()) == []


@in_own_process
def test_eight_processes_start_together(tmp_path):
    folder, together = tmp_path / "not" / "made", multiprocessing.get_context("fork").Barrier(8)
    counts = kernels_compiled(folder, together.wait, processes=8)
    assert kernels_compiled(folder) == [0] < [sum(counts)]
    assert {path.suffix for path in folder.iterdir()} == {".bin"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    disk_cache.write("kernel", b"code")
    assert (disk_cache.read("kernel"), lw.info().kernel_folder) == (b"code", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_not_used(folder, mode):
    folder.chmod(mode)
    assert disk_cache.read("kernel") is lw.info().kernel_folder is None
    assert "LANEWISE_CACHE_DIR" in repr(lw.info())


def test_a_file_in_place_of_the_folder_is_left_alone(folder, monkeypatch):
    (folder / "notes").write_text("mine")
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(folder / "notes"))
    disk_cache.write("kernel", b"code")
    assert (disk_cache.read("kernel"), (folder / "notes").read_text()) == (None, "mine")


def upgrade(monkeypatch, imported=True):
    monkeypatch.setattr(disk_cache, "_sources_digest", lambda: "f" * 64)
    if imported:
        monkeypatch.setattr(disk_cache, "_IMPORTED_SOURCES", "f" * 64)


def test_an_upgrade_under_a_running_program_stops_its_writes(folder, monkeypatch):
    upgrade(monkeypatch, imported=False)
    disk_cache.write("other", b"code")
    assert (disk_cache.read("kernel"), disk_cache.read("other")) == (b"code", None)


@pytest.mark.parametrize(("days", "entries"), [(1, 2), (40, 1)])
def test_another_version_is_not_read_and_goes_when_old(folder, monkeypatch, days, entries):
    (folder / "notes.bin").write_text("mine")
    for path in folder.iterdir():
        os.utime(path, (time.time() - days * 86400,) * 2)
    upgrade(monkeypatch)
    assert disk_cache.read("kernel") is None
    disk_cache.write("kernel", b"new code")
    assert len(list(folder.iterdir())) == entries + 1 and (folder / "notes.bin").exists()
