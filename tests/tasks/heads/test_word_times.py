import json
from itertools import combinations

import numpy as np
import pytest
import torch

import seqexp
from seqexp.data.cache import prepare
from seqexp.data.record import Record
from seqexp.data.targets import Transcript
from seqexp.tasks.heads.ctc import CTCHead
from seqexp.tasks.heads.word_times import Speller
from seqexp.training.device import Machine
from seqexp.training.prediction import Predictor
from tests import harness
from tests.samples.speech import tones
from tests.tasks.heads.subsampling import Guarded, Pooled, Strided, subsampling


@pytest.mark.parametrize(
    ("unit", "path", "words"),
    [
        ("word", "|go|go||go|on|", [("go", 1, 3), ("go", 4, 5), ("on", 5, 6)]),
        ("char", " |a|a||a| || |<unk>|b|| ", [("aa", 1, 5), ("<unk>b", 8, 10)]),
        (
            "bpe",
            "c| ab| ab||c| ab| ||c|c",
            [("c", 0, 1), ("abc", 1, 5), ("ab", 5, 6), ("c", 8, 10)],
        ),
        ("char", "| |", []),
    ],
)
def test_a_word_runs_from_its_first_label_to_its_last(unit, path, words):
    """Bars part the outputs, and an empty one is a blank."""
    symbols = sorted({"", "<unk>", *path.split("|")})
    ids = [symbols.index(symbol) for symbol in path.split("|")]
    target = Transcript(symbols=symbols, unit=unit)
    assert Speller(target).ending(ids) == words
    for first, second in combinations(range(1, len(ids) + 1), 2):
        speller = Speller(target)
        found = speller.extend(ids[:first]) + speller.extend(ids[first:second])
        assert found + speller.ending(ids[second:]) == words


def planted(dataset, value, path, *overrides):
    """The prediction of a model whose outputs follow `path`, a label for each of some outputs."""
    experiment = harness.experiment(dataset, "batching=padded", *overrides)
    codec = prepare(experiment.reader).codec
    task = experiment.build_task(codec)

    def follow(_, __, y):
        logits = torch.zeros_like(y)
        logits[..., 0] = 10
        for output, label in path(codec).items():
            logits[:, output : output + 1, codec.symbols.index(label)] = 20
        return logits

    task.head.output.register_forward_hook(follow)
    record = Record("planted", codec.accept(value))
    (line,) = Predictor(task, codec, experiment.strategy, Machine()).predict([record])
    return [tuple(word.values()) for word in line["words"]], line["time_unit"]


@pytest.mark.parametrize("beam", ["null", 4])
@pytest.mark.parametrize(
    ("overrides", "delay", "seconds"),
    [
        (["dataset.stride=1", "dataset.delay=0"], 0, 0.01),
        (["dataset.stride=3", "dataset.delay=5", "dataset.unit=word"], 5, 0.03),
        (["dataset.stride=2", "dataset.delay=3", "dataset.unit=bpe"], 3, 0.02),
        (["dataset.stride=2", "dataset.delay=0", *subsampling(Strided, 3)], 0, 0.06),
        (["dataset.stride=1", "dataset.delay=0", *subsampling(Pooled, 4)], 0, 0.04),
    ],
    ids=["plain", "words", "subwords", "strided", "pooled"],
)
def test_times_follow_the_delay_the_stride_and_subsampling(overrides, delay, seconds, beam):
    def path(codec):
        first, second = codec.spell("ab"), codec.spell("bca")
        labels = {2: first[0], 3: first[0], 4: first[-1]} | dict(
            enumerate(second, 12 - len(second))
        )
        labels |= {6: " "} if codec.unit == "char" else {}
        starts.append(12 - len(second))
        return {delay + output: label for output, label in labels.items()}

    starts = []
    words, unit = planted("speech", (np.zeros(8090), 8000), path, *overrides, f"task.beam={beam}")
    wanted = [("ab", 2, 5), ("bca", starts[0], 12)]
    assert words == [
        (w, pytest.approx(a * seconds), pytest.approx(b * seconds)) for w, a, b in wanted
    ]
    assert unit == "seconds"


@pytest.mark.parametrize("kind", [Strided, Guarded])
def test_features_are_timed_in_tokens_and_no_word_outlasts_the_input(kind):
    overrides = "dataset.stride=1", *subsampling(kind, 4)
    found = planted("tidigits", np.zeros((18, 5)), lambda _: {1: "one", 4: "two"}, *overrides)
    assert found == ([("one", 4, 8), ("two", 16, 18)], "tokens")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = ["optim.lr=0.05", "trainer.epochs=25", "model.dropout=0", "model.num_layers=1"]
    seqexp.fit(*harness.arguments("speech", *settings, "model.hidden_size=16"), run_dir=folder)
    return folder


@pytest.mark.parametrize("overrides", [[], ["task.beam=4"], ["task.beam=4", "batching=stateful"]])
def test_a_trained_model_times_the_tones_alike_whole_and_streamed(trained, overrides):
    model, signal = seqexp.load(trained, *overrides), tones("bca ab")
    whole, _ = model.predict([(signal, 8000), (tones("cc cc cc cc"), 8000)])
    assert [word["word"] for word in whole["words"]] == ["bca", "ab"]
    times = [word[end] for word in whole["words"] for end in ("start", "end")]
    assert times == pytest.approx([0, 0.18, 0.24, 0.36], abs=0.085)
    stream = model.stream()
    for piece in np.array_split(signal, 7):
        stream.feed((piece, 8000))
    assert stream.end()["words"] == whole["words"]


def test_test_outputs_count_edits_and_hold_no_spans(trained):
    line = json.loads((trained / "test_outputs.jsonl").read_text().splitlines()[0])
    assert {"substitutions", "deletions", "insertions"} <= line.keys()
    assert "word_spans" not in line


def test_a_score_without_spans_still_predicts(trained, monkeypatch):
    """As that of a subclass with a search of its own."""
    entry = {"prediction": ["mine"], "log_probability": torch.zeros(1)}
    monkeypatch.setattr(CTCHead, "score", lambda *_: entry)
    (line,) = seqexp.load(trained).predict([(tones("ab"), 8000)])
    assert line["prediction"] == "mine"
    assert "words" not in line
