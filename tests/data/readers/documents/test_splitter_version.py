"""The sentence splitter's version is recorded with the documents that it cut."""

import json
import shutil
from pathlib import Path

import pytest
import sentencex

from seqexp import SeqexpError
from seqexp.data import sources
from seqexp.data.cache import prepare
from seqexp.data.reader import Reader
from seqexp.training.run import run
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

DIFFERENCE = "prepared with sentencex 1.0, but 2.0 is installed"


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """From version 1.0 to a version 2.0 that may find no end to a sentence."""
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sources, "version", {"sentencex": "1.0"}.get)

    def install(same_rules):
        monkeypatch.setattr(sources, "version", {"sentencex": "2.0"}.get)
        if not same_rules:
            monkeypatch.setattr(sentencex, "segment", lambda language, text: [text])

    return install


def train(folder, steps):
    return run(harness.experiment("documents", f"trainer.max_steps={steps}"), folder / "run")


@pytest.mark.parametrize("same_rules", [True, False])
def test_another_version_does_not_take_the_cache(upgrade, same_rules):
    reader = harness.experiment("documents").reader
    first = prepare(reader)
    before = first, prepare(reader, first.codec)
    upgrade(same_rules)
    for old, new in zip(before, (prepare(reader), prepare(reader, first.codec)), strict=True):
        assert old.path != new.path
        assert old.identity != new.identity
        assert new.store.about["packages"] == {"sentencex": "2.0"}
        assert (old.fingerprint == new.fingerprint) == same_rules


def test_a_run_keeps_its_cached_sentences_and_every_command_is_told(
    upgrade, tmp_path, cli, monkeypatch
):
    train(tmp_path, 1)
    text = tmp_path / "new.txt"
    text.write_text("Cat dog! Sun river!")
    assert "sentencex" not in cli("predict", "run", text).err
    upgrade(same_rules=False)
    monkeypatch.setattr(Reader, "records", None)
    for command in (["resume=run", "trainer.max_steps=2"], ["predict", "run", text]):
        code, _, err = cli(*command)
        assert (code, err.count(DIFFERENCE)) == (0, 1), err
    code, out, err = cli("evaluate", "run")
    assert (code, err.count(DIFFERENCE)) == (0, 1)
    assert json.loads(out) == json.loads(Path("run/result.json").read_text())["test"]


@pytest.mark.parametrize("same_rules", [True, False])
def test_without_its_cache_a_run_needs_the_same_sentences(upgrade, tmp_path, same_rules):
    train(tmp_path, 1)
    shutil.rmtree(tmp_path / "cache")
    upgrade(same_rules)
    if same_rules:
        assert train(tmp_path, 2)["steps"] == 2
    else:
        with pytest.raises(SeqexpError, match=f"{DIFFERENCE}.*sentencex==1.0.*train had"):
            train(tmp_path, 2)


def test_a_released_run_recorded_no_version(upgrade, tmp_path, cli):
    shutil.unpack_archive(harness.REPOSITORY / "tests/formats/1.zip", tmp_path)
    code, _, err = cli("evaluate", "runs/hierarchical")
    assert code == 0
    assert "sentencex" not in err
