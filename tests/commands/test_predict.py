import csv
import json
import shutil
from pathlib import Path

import pytest

from seqexp.training.run import run
from tests import harness
from tests.samples import ptb, speech


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("task", ["ctc", "seq2seq"])
def test_audio_to_text_without_the_training_data(cli, tmp_path, monkeypatch, task):
    data = tmp_path / "data"
    data.mkdir()
    overrides = [*speech.write(data), f"task={task}", "optim.lr=0.05", "trainer.epochs=4"]
    run(harness.experiment("speech", *overrides), tmp_path / "run")
    tested = objects((tmp_path / "run" / "test_outputs.jsonl").read_text())[::-1]
    files = [shutil.copy(data / row["id"], tmp_path) for row in tested]
    shutil.rmtree(data)
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "no cache"))
    Path("broken.wav").write_bytes(b"RIFF")

    code, out, _ = cli("predict", "run", files[0], "broken.wav", *files[1:])
    lines = objects(out)
    assert (code, lines[1]["id"]) == (1, "broken.wav")
    assert "Cannot read the audio file" in lines.pop(1)["error"]
    assert [line["id"] for line in lines] == files
    assert [line["prediction"] for line in lines] == [row["prediction"] for row in tested]
    assert all(0 < line["probability"] <= 1 for line in lines)

    Path("all.csv").write_text(f"path\nbroken.wav\ngone.wav\n{files[0]}\n")
    for source, failed in [("all.csv", 2), (".", 1)]:
        lines = objects(cli("predict", "run", source).out)
        assert sum("error" in line for line in lines) == failed
        assert len(lines) == (3 if source == "all.csv" else len(files) + 1)


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    run(harness.experiment("ptb", "batching=stateful"), folder)
    return folder


def test_each_line_is_scored_by_itself_in_order(cli, language_model):
    Path("a.txt").write_text("the cat\n\nunheard of\nthe cat\n")
    lines = objects(cli("predict", language_model, "a.txt").out)
    assert [(line["id"], line["tokens"]) for line in lines] == [
        ("a.txt:1", 3),
        ("a.txt:2", 1),
        ("a.txt:3", 3),
        ("a.txt:4", 3),
    ]
    assert lines[0]["log_probability"] == pytest.approx(lines[3]["log_probability"])


def test_csv_has_what_json_lines_have(cli, language_model):
    Path("=a.txt").write_text("the cat\nthe\n")
    first, second, _ = objects(cli("predict", language_model, "=a.txt", "gone.txt").out)
    code, out, _ = cli("predict", language_model, "=a.txt", "gone.txt", "--format", "csv")
    rows = list(csv.DictReader(out.splitlines()))
    assert (code, [row["id"] for row in rows]) == (1, ["'=a.txt:1", "'=a.txt:2", "gone.txt"])
    scores = [float(row["log_probability"]) for row in rows[:2]]
    assert scores == [first["log_probability"], second["log_probability"]]
    assert rows[2]["error"] == "gone.txt does not exist."

    assert cli("evaluate", language_model, "--outputs", "rows.csv").code == 0
    tested = objects((language_model / "test_outputs.jsonl").read_text())
    rows = csv.DictReader(Path("rows.csv").read_text().splitlines())
    assert [float(row["loss"]) for row in rows] == pytest.approx([row["loss"] for row in tested])


def test_a_sampling_option_is_not_ignored(cli, language_model):
    code, out, err = cli("predict", language_model, "a.txt", "--out", "scores.jsonl")
    assert (code, out) == (1, "")
    assert "--out is for sampling" in err


def test_samples_follow_the_prompt_and_the_seed(cli, language_model):
    def draw(*more):
        return objects(cli("predict", language_model, "--text=the cat", "--count=3", *more).out)

    samples = [line["sample"] for line in draw()]
    assert len(set(samples)) == 3
    assert all(s.startswith("the cat") and set(s.split()) <= set(ptb.WORDS) for s in samples)
    assert draw() == draw("--seed=0") != draw("--seed=1")


def test_a_samples_probability_is_that_of_scoring_it(cli, language_model):
    (sample,) = objects(cli("predict", language_model).out)
    Path("drawn.txt").write_text(sample["sample"] + "\nthe\n")
    scored = objects(cli("predict", language_model, "drawn.txt").out)[0]
    assert scored["log_probability"] == pytest.approx(sample["log_probability"], rel=1e-5)


def test_the_next_event_as_of_a_given_moment(cli, tmp_path):
    run(harness.experiment("events", "trainer.epochs=1"), tmp_path / "run")
    Path("new.csv").write_text("id,time,mark\nz,2025-01-03,buy\na,2025-01-01,new\n")
    last = objects(cli("predict", "run", "new.csv").out)
    now = objects(cli("predict", "run", "new.csv", "dataset.end=2025-02-01").out)
    assert [(line["id"], line["after"][:10]) for line in last] == [
        ("z", "2025-01-03"),
        ("a", "2025-01-01"),
    ]
    assert {line["after"][:10] for line in now} == {"2025-02-01"}
    assert last[0]["probabilities"] == now[0]["probabilities"]
    assert last[0]["wait"] != now[0]["wait"]
