import hashlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from seqexp.data import sources, stamps, store
from seqexp.data.cache import prepare
from seqexp.data.readers.text.reader import Text
from seqexp.data.stamps import Stamp
from tests.samples import ptb


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """Its files and columns count as large, and are old enough for their stamps to be trusted."""
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(stamps, "SMALL", 0)
    monkeypatch.setattr(stamps, "_devices_in_memory", set)
    (root := tmp_path / "data").mkdir()
    ptb.write(root)
    time.sleep(max(0, *(Stamp.of(path).unsettled() for path in root.iterdir())))
    return Text(root=str(root))


@pytest.fixture
def read(monkeypatch):
    """The names of the files and columns that are hashed."""
    names, digest, verify = [], sources._digest, store._verify
    monkeypatch.setattr(sources, "_digest", lambda path: names.append(path.name) or digest(path))
    monkeypatch.setattr(store, "_verify", lambda a, sums: names.extend(a) or verify(a, sums))
    return names


def overwrite(path, old, new):
    """In place, with the same size and the same time of modification."""
    before, content = path.stat(), path.read_bytes()
    assert old in content
    with path.open("rb+") as file:
        file.write(content.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_warm_start_reads_only_what_has_changed(reader, read):
    first = prepare(reader)
    assert read.count("ptb.train.txt") == read.count("train/tokens/inputs") == 1
    read.clear()
    assert prepare(reader).identity == first.identity
    assert read == []

    overwrite(reader.location() / "ptb.valid.txt", b"cat", b"dog")
    assert prepare(reader).fingerprint != first.fingerprint
    assert {name for name in read if name.endswith(".txt")} == {"ptb.valid.txt"}


def test_a_trusted_cache_that_is_written_to_is_checked_and_rebuilt(reader, caplog):
    data = prepare(reader)
    inputs = data.splits["train"].tokens["inputs"].copy()
    overwrite(data.path, inputs.tobytes(), inputs[::-1].tobytes())
    np.testing.assert_array_equal(prepare(reader).splits["train"].tokens["inputs"], inputs)
    assert "is damaged" in caplog.text


@pytest.mark.parametrize("doubt", ["asked", "a week later", "damaged stamps"])
def test_what_has_the_cache_checked_in_full(reader, read, doubt, monkeypatch):
    folder, later = prepare(reader).path.parent, time.time() + 8 * 24 * 3600
    if doubt == "asked":
        monkeypatch.setenv("SEQEXP_VERIFY", "1")
    elif doubt == "a week later":
        monkeypatch.setattr(time, "time", lambda: later)
    else:
        for path in (folder / "stamps").iterdir():
            path.write_bytes(path.read_bytes()[:-3])
    read.clear()
    prepare(reader)
    assert "train/tokens/inputs" in read
    assert ("ptb.train.txt" in read) == (doubt != "a week later")


def test_a_file_that_could_change_within_the_same_tick_is_not_trusted(reader, read, monkeypatch):
    written = min(Stamp.of(path).changed for path in reader.location().iterdir())
    monkeypatch.setattr(time, "time", lambda: written / 1e9)
    for _ in range(2):
        sources.Sources.of(reader)
    assert read.count("ptb.train.txt") == 2


@pytest.mark.parametrize("in_memory", [False, True])
def test_every_write_through_an_open_memory_map_is_seen(tmp_path, monkeypatch, in_memory):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(stamps, "SMALL", 0)
    if in_memory and not os.access("/dev/shm", os.W_OK):
        pytest.skip("There is no file system in memory.")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else tmp_path) as folder:
        path = Path(folder, "a.txt")
        mapped = np.memmap(path, np.uint8, "w+", shape=100)
        for letter in b"abc":
            mapped[:] = letter
            time.sleep(max(0, Stamp.of(path).unsettled()))
            ((_, digest),) = sources.Sources.of(Text(root=str(path))).hashes
            assert digest == hashlib.sha256(mapped).hexdigest()
