import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from filelock import FileLock

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.text.reader import Text
from tests.samples import ptb


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "données 1").mkdir()
    ptb.write(tmp_path / "données 1")
    return tmp_path / "données 1"


def test_the_key_covers_contents_and_settings_but_not_the_path(root, monkeypatch):
    first = prepare(Text(root=str(root)))
    assert prepare(Text(root=str(root), unit="char")).path != first.path

    moved = shutil.copytree(root, root.parent / "elsewhere")
    with monkeypatch.context() as patch:
        patch.setattr(Text, "read", None)
        assert prepare(Text(root=str(moved))).path == first.path

    file = root / "ptb.valid.txt"
    before = file.stat()
    file.write_text(file.read_text().replace("cat", "dog"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepare(Text(root=str(root))).fingerprint != first.fingerprint


def test_arrays_are_mapped_and_aligned_and_no_handle_stays_open(root):
    inputs = prepare(Text(root=str(root))).splits["train"].tokens["inputs"]
    assert isinstance(inputs.base, np.memmap)
    assert inputs.flags.aligned
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == 0


@pytest.mark.filterwarnings("ignore:.*fork.* may lead to deadlocks")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_read_the_parents_corpus_and_open_the_cache_themselves(root, method):
    """An open HDF5 handle could not be sent to them."""
    reader = Text(root=str(root))
    data = prepare(reader)
    corpus = data.splits["train"]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        names = list(pool.map(corpus.name, range(len(corpus))))
        opened = list(pool.map(prepare, [reader] * 2))
    assert names == corpus.all_texts("id")
    for other in opened:
        assert other.path == data.path
        np.testing.assert_equal(other.splits["train"].tokens, corpus.tokens)


@pytest.mark.parametrize("damage", ["emptied", "cut", "flipped"])
def test_a_damaged_cache_is_rebuilt(root, damage, caplog):
    data = prepare(Text(root=str(root)))
    expected, content = data.splits["train"].tokens["inputs"].copy(), data.path.read_bytes()
    spoiled = {
        "emptied": b"",
        "cut": content[: len(content) // 2],
        "flipped": content.replace(expected.tobytes(), expected[::-1].tobytes()),
    }
    data.path.unlink()
    data.path.write_bytes(spoiled[damage])
    assert prepare(Text(root=str(root))).splits["train"].tokens["inputs"].tolist() == list(expected)
    assert "is damaged" in caplog.text


def test_parallel_jobs_build_it_once(root, caplog):
    with ThreadPoolExecutor(4) as pool:
        prepared = list(pool.map(lambda _: prepare(Text(root=str(root))), range(4)))
    assert len({data.fingerprint for data in prepared}) == 1
    assert caplog.text.count("Preparing the data") == 1


def test_a_failed_build_leaves_nothing_behind(root):
    (root / "ptb.valid.txt").write_bytes(b"caf\xe9\n")
    with pytest.raises(SeqexpError):
        prepare(Text(root=str(root)))
    assert {path.suffix for path in (root.parent / "cache").iterdir()} <= {".lock"}


def test_running_out_of_memory_names_the_data(root, monkeypatch):
    monkeypatch.setattr(Text, "fit", lambda *_: np.empty(2**62, np.uint8))
    with pytest.raises(SeqexpError, match=f"too little memory to prepare {root}"):
        prepare(Text(root=str(root)))


@pytest.mark.parametrize("change", ["edited", "edited and restored", "added"])
def test_files_that_change_while_they_are_read_are_not_cached(root, monkeypatch, change):
    file, read = root / "ptb.train.txt", Text.read
    before, hidden = file.read_text(), root.parent / "ptb.test.txt"
    (root / hidden.name).rename(hidden)
    os.utime(file, (0, 0))

    def changing(self, path):
        if change == "added":
            shutil.copy(hidden, root)
        else:
            file.write_text("other words\n" * 30)
        yield from read(self, path)
        if change == "edited and restored":
            file.write_text(before)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "read", changing)
        with pytest.raises(SeqexpError, match=r"ptb\.t\w+\.txt in .* changed while"):
            prepare(Text(root=str(root)))
    assert not list((root.parent / "cache").glob("*.h5"))


def test_what_killed_preparations_left_is_cleared_and_a_live_one_is_not(root):
    cache = prepare(Text(root=str(root))).path.parent
    for stem in ("speech-dead", "speech-live"):
        (cache / f".{stem}-scratch-x1").mkdir()
        (cache / f".{stem}-scratch-x1" / "all").touch()
        (cache / f".{stem}.h5.partial").touch()
    with FileLock(cache / "speech-live.lock"):
        prepare(Text(root=str(root)))
    left = sorted(path.name for path in cache.glob(".*"))
    assert left == [".speech-live-scratch-x1", ".speech-live.h5.partial"]
