"""A run gets its own data back on another machine, and after its reader has been corrected."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.readers.speech import features
from seqexp.data.readers.speech.reader import Speech
from seqexp.training.run import run
from tests import harness


def train(folder, *overrides):
    return run(harness.experiment("speech", *overrides), folder)


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A run with a cache of its own."""
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    train(tmp_path / "run", "trainer.max_steps=2")
    return tmp_path / "run"


@pytest.fixture
def cold(stopped, tmp_path, caplog):
    shutil.rmtree(tmp_path / "cache")
    caplog.clear()
    return stopped


def change_features(monkeypatch, change):
    log_mel = features.log_mel
    monkeypatch.setattr(features, "log_mel", lambda *arguments: change(log_mel(*arguments)))


def correct(monkeypatch):
    monkeypatch.setattr(Speech, "version", Speech.version + 1)


def test_other_last_digits_are_the_same_data(cold, monkeypatch, caplog):
    change_features(monkeypatch, lambda values: np.nextafter(values, np.float32(np.inf)))
    monkeypatch.setattr(Speech, "fit", None)
    assert train(cold, "trainer.max_steps=4")["steps"] == 4
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    environment = json.loads((cold / "environment.json").read_text())
    (later,) = environment["resumed"]
    assert later["data_fingerprint"] != environment["data_fingerprint"]
    assert later["data_identity"] == environment["data_identity"]


def test_after_a_correction_a_run_keeps_its_cached_arrays(stopped, cli, monkeypatch):
    correct(monkeypatch)
    monkeypatch.setattr(Speech, "records", None)
    recorded = json.loads((stopped / "result.json").read_text())["test"]
    assert json.loads(cli("evaluate", stopped).out) == recorded


@pytest.mark.parametrize("announced", [True, False])
def test_without_them_it_is_told_what_differs(cold, monkeypatch, caplog, announced):
    if announced:
        correct(monkeypatch)
    change_features(monkeypatch, lambda values: values + 0.5)
    assert train(cold, "trainer.max_steps=4")["steps"] == 4
    assert ("its reader has changed" in caplog.text) == announced
    assert "frames in train (a value of" in caplog.text


def test_other_sequences_are_refused_with_the_difference(cold, monkeypatch):
    correct(monkeypatch)
    change_features(monkeypatch, lambda values: values[2:])
    tokens = json.loads((cold / "result.json").read_text())["splits"]["train"]["tokens"]
    with pytest.raises(SeqexpError, match=f"its reader has changed.*train had {tokens} tokens and"):
        train(cold, "trainer.max_steps=4")


def test_other_ids_in_splits_of_the_same_size_are_refused(cold, monkeypatch):
    read = Speech.read

    def renamed(self, root):
        return (replace(r, id=r.id + "x", group=r.group or r.id) for r in read(self, root))

    monkeypatch.setattr(Speech, "read", renamed)
    with pytest.raises(SeqexpError, match="the ids of the train sequences"):
        train(cold, "trainer.max_steps=4")


def test_one_changed_number_in_a_file_is_refused_and_another_line_ending_is_not(tmp_path):
    rows = [f"{row // 9},{row},{row % 112 + 0.5},{row // 9 % 2}\n" for row in range(900)]
    file, text = tmp_path / "all.csv", "id,time,x,label\n" + "".join(rows)

    def go_on(steps):
        settings = ["dataset=table", f"dataset.root={file}", "model=lstm", "trainer.epochs=9"]
        config = harness.compose(settings)
        config["trainer"]["max_steps"] = steps
        return run(harness.assemble(config), tmp_path / "run")

    file.write_text(text)
    go_on(1)
    file.write_text(text, newline="\r\n")
    assert go_on(2)["steps"] == 2
    file.write_text(text.replace("50,451,3.5,", "50,451,3.5001,"))
    with pytest.raises(SeqexpError, match=r"files have other contents.*values in"):
        go_on(3)


def test_cached_arrays_that_a_resume_used_stay_older_than_the_correction(
    stopped, tmp_path, monkeypatch, caplog
):
    correct(monkeypatch)
    change_features(monkeypatch, lambda values: values + 0.5)
    train(stopped, "trainer.max_steps=3")
    shutil.rmtree(tmp_path / "cache")
    train(stopped, "trainer.max_steps=4")
    assert "its reader has changed" in caplog.text
