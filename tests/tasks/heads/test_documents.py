import json
from collections import Counter

import numpy as np
import pytest
import torch

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.codec import encode
from seqexp.data.corpus import Corpus
from seqexp.data.readers.documents.codec import Document
from seqexp.data.record import Record
from seqexp.metrics.definitions import summarise
from seqexp.runs.checkpoints import Checkpoints
from seqexp.tasks.heads import class_scoring
from seqexp.tasks.plots.confusion import confusion
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate
from seqexp.training.run import run
from tests import harness

LEARNING = ("trainer.epochs=8", "model.num_layers=1", "model.dropout=0.0", "optim.lr=0.03")


def untrained(*overrides):
    experiment = harness.experiment("documents", *overrides)
    return experiment.build_task(prepare(experiment.reader).codec), experiment.strategy


def labelled(task, labels):
    names = map(str, labels)
    records = (Record("id", Document("Cat dog!", name, ""), label=name) for name in names)
    return Corpus.from_examples(encode(record, task.codec, Counter()) for record in records)


def scored(task, probabilities):
    log_p = torch.tensor(probabilities).log()
    scores = task.head.scorer.score(log_p, lambda _: torch.zeros(len(log_p), dtype=torch.long))
    return {name: values.numpy() for name, values in scores.items()}


def summary(true, predicted):
    task, _ = untrained()
    corpus = labelled(task, true)
    scores = scored(task, np.eye(3)[np.array(predicted) - 1]) | {"loss": np.zeros(len(true))}
    return summarise(
        task.objective.metrics,
        task.objective.outputs(corpus, scores) | {"targets": task.objective.targets(corpus)},
    )


@pytest.mark.parametrize(
    ("overrides", "metric", "least"),
    [
        (["batching=stateful"], "qwk", 0.6),
        (["dataset.ordinal=false", "model=bilstm"], "accuracy", 0.85),
    ],
)
def test_it_learns_from_the_words(tmp_path, overrides, metric, least):
    experiment = harness.experiment("documents", *LEARNING, "task.sizes=false", *overrides)
    result = run(experiment, tmp_path)
    assert result["test"][metric] >= least
    majority = result["baselines"][0]
    assert result["test"]["loss"] < 0.8 * majority["loss"]
    assert ("qwk" in result["test"]) == (metric == "qwk")
    assert majority["accuracy"] == pytest.approx(1 / 3)
    assert majority["loss"] == pytest.approx(np.log(3))
    assert (tmp_path / "pictures" / "confusion.png").exists()


def test_metrics_with_an_unseen_label():
    # Squared errors 0, 0, 1 and 4, against 3.25 between a true and a predicted label at random.
    assert summary([1, 2, 3, 5], [1, 2, 2, 3]) == pytest.approx(
        {
            "brier": 1.0,
            "loss": 0,
            "targets": 3,
            "accuracy": 0.5,
            "macro_f1": 5 / 12,
            "qwk": 1 - 1.25 / 3.25,
        }
    )


def test_an_unseen_score_is_drawn_in_its_order(monkeypatch, tmp_path):
    drawn = []
    monkeypatch.setattr(class_scoring, "draw_confusion", lambda pairs, *_: drawn.append(pairs))
    task, _ = untrained()
    task.head.draw(labelled(task, [1, 1.5, 3]), scored(task, np.eye(3)), tmp_path)
    assert confusion(*drawn)[0] == ["1", "1.5", "2", "3"]


def test_metrics_agree_with_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    random = np.random.default_rng(0)
    true = random.choice([0, 1, 2, 3, 6], 60)
    predicted = (true + random.integers(-1, 2, 60)).clip(1, 3)
    ours = summary(true, predicted)
    kappa = metrics.cohen_kappa_score(true, predicted, labels=range(7), weights="quadratic")
    assert ours["qwk"] == pytest.approx(kappa)
    assert ours["macro_f1"] == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(true, predicted))


@pytest.mark.parametrize(("ordinal", "expected"), [("true", "2"), ("false", "1")])
def test_a_score_is_the_median_and_a_class_the_likeliest(ordinal, expected):
    task, _ = untrained(f"dataset.ordinal={ordinal}")
    scores = scored(task, [[0.45, 0.15, 0.4]])
    assert (
        next(task.objective.predict(labelled(task, [1]), lambda: scores))["prediction"] == expected
    )


def test_an_unseen_label_adds_no_loss():
    task, strategy = untrained()
    known, both = (
        evaluate(task, labelled(task, labels), task.codec, strategy, Machine()).summary
        for labels in ([1], [1, 9])
    )
    assert both["loss"] == pytest.approx(known["loss"])


def test_there_is_a_paragraph_level_only_where_there_are_paragraphs():
    assert untrained("model=lstm")[0].head.pooling.paragraphs is not None
    assert untrained("model=lstm", "dataset.columns.text=text1")[0].head.pooling.paragraphs is None


def test_a_run_predicts_every_document_without_its_vectors_file(cli, tmp_path):
    glove = tmp_path / "glove.txt"
    glove.write_text("cat 1 2 3 4\nunused 0 0 0 0\n")
    overrides = (f"task.vectors={glove}", "task.freeze_vectors=true", "trainer.epochs=1")
    run(harness.experiment("documents", *overrides), tmp_path / "run")
    best = Checkpoints(tmp_path / "run").load_best()
    cat = best["weights"]["encoder.sentences.embedding.weight"][
        best["codec"]["symbols"].index("cat")
    ]
    assert cat.tolist() == [1, 2, 3, 4]

    glove.unlink()
    rows = "".join(f"d{n},{'Cat dog! ' * (5 - n)}\n" for n in range(5))
    (tmp_path / "new.csv").write_text("id,text\n" + rows)
    (tmp_path / "one.txt").write_text("Cat dog!")
    outcome = cli("predict", "run", "new.csv", "one.txt")
    lines = [json.loads(line) for line in outcome.out.splitlines()]
    assert [line["id"] for line in lines] == ["d0", "d1", "d2", "d3", "d4", "one.txt"]
    assert lines[4]["probabilities"] == pytest.approx(lines[5]["probabilities"], abs=1e-6)
    (direct,) = seqexp.load(tmp_path / "run").predict(["Cat dog!"])
    assert direct["probabilities"] == pytest.approx(lines[5]["probabilities"], abs=1e-6)
    for line in lines:
        assert sum(line["probabilities"].values()) == pytest.approx(1)
        mean = sum(int(label) * p for label, p in line["probabilities"].items())
        assert line["score"] == pytest.approx(mean)


def test_vectors_for_other_words_are_refused(tmp_path):
    (tmp_path / "glove.txt").write_text("chat 1 2 3 4\n")
    task, _ = untrained(f"task.vectors={tmp_path / 'glove.txt'}")
    with pytest.raises(SeqexpError, match="none of the training words"):
        task.initialise_parts()
