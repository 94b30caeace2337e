"""Test figures by position and by length, and evaluation that resets the state."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.packed import Packed
from seqexp.batching.padded import Padded
from seqexp.batching.plan import Rows
from seqexp.batching.stateful import Stateful
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus
from seqexp.tasks.objective import TokenObjective
from seqexp.training.by_length import by_length_and_position
from seqexp.training.device import Machine
from seqexp.training.evaluation import Evaluation, evaluate
from seqexp.training.run import run
from tests import harness

STRATEGIES = [
    Padded(batch_size=3),
    Packed(batch_size=5),
    Stateful(batch_size=2, window=2, join=False),
]


def untrained(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    return experiment.build_task(data.codec).eval(), data.splits["test"], data.codec


def test_each_bin_has_the_mean_over_its_own_targets():
    task = untrained("tagged")[0]
    counted = np.array([1, 0, 1, 1, 0, 1, 1, 1, 1, 1, 0, 1, 1, 1])
    losses = np.array([1, 0, 2, 3, 0, 4, 5, 6, 7, 8, 0, 9, 10, 11.0])
    corpus = Corpus(np.array([0, 3, 9, 14]), {task.objective.counted: counted})
    outputs = {
        "loss": [3, 25, 38],
        "targets": [2, 5, 4],
        "correct": [2, 1, 2],
        "labelled": [2, 5, 4],
    }
    bins = by_length_and_position(task.objective, corpus, Evaluation({"loss": losses}, outputs, {}))
    assert [tuple(own.values()) for own in bins["by_position"]] == [
        (1, 1, 4, 3),
        (2, 2, None, 0),
        (3, 3, 5, 3),
        (4, 4, 7.5, 2),
        (5, 6, 8, 3),
    ]
    assert bins["by_length"] == [
        {"first": 3, "last": 3, "sequences": 1, "loss": 1.5, "targets": 2, "accuracy": 1},
        {"first": 5, "last": 6, "sequences": 2, "loss": 7, "targets": 9, "accuracy": 1 / 3},
    ]


@pytest.mark.parametrize("dataset", ["ptb", "tagged", "hawkes", "handwriting", "tidigits"])
def test_the_bins_make_up_the_loss_under_every_strategy(dataset):
    task, corpus, codec = untrained(dataset)
    first = None
    for strategy in STRATEGIES:
        evaluation = evaluate(task, corpus, codec, strategy, Machine())
        bins = by_length_and_position(task.objective, corpus, evaluation)
        assert ("by_position" in bins) == isinstance(task.objective, TokenObjective)
        for name, own in bins.items():
            total = sum((each["loss"] or 0) * each["targets"] for each in own)
            assert total == pytest.approx(evaluation.outputs["loss"].sum(), rel=1e-5)
            assert own == [pytest.approx(each, rel=1e-4) for each in (first or bins)[name]]
        first = first or bins


@pytest.mark.parametrize("case", [("ptb",), ("handwriting", "task=synthesis")], ids=" ".join)
@torch.no_grad()
def test_a_reset_scores_each_piece_from_fresh_state_under_every_strategy(case):
    task, corpus, codec = untrained(*case)
    expected = []
    for sequence in range(len(corpus)):
        for rows in Rows.whole(np.array([sequence]), corpus.lengths).windows(3):
            batch = collate(corpus, rows)
            expected += task.objective.score(task(batch, None)[0][0], batch)["loss"].tolist()
    for strategy in STRATEGIES:
        found = evaluate(task, corpus, codec, strategy, Machine(), reset_every=3)
        np.testing.assert_allclose(found.scores["loss"], expected, rtol=1e-4, atol=1e-5)
    whole = evaluate(task, corpus, codec, replace(strategy, window=3), Machine())
    assert not np.allclose(whole.scores["loss"], expected, rtol=1e-4, atol=1e-5)


def test_a_reset_is_labelled_wherever_its_figures_go(cli, tmp_path, caplog):
    result = run(harness.experiment("ptb", "trainer.eval_reset_every=2"), tmp_path / "run")
    assert result["valid"]["reset_every"] == result["test"]["reset_every"] == 2
    assert "reset the state every 2 tokens" in caplog.text
    assert "(state reset every 2)" in cli("report", "run").out

    again = json.loads(cli("evaluate", "run", "--by-length").out)
    assert again == {**result["test"], **{k: result[k] for k in ("by_length", "by_position")}}
    whole = json.loads(cli("evaluate", "run", "trainer.eval_reset_every=null").out)
    assert "reset_every" not in whole and whole["loss"] != again["loss"]


def test_a_loss_of_whole_sequences_cannot_be_reset():
    with pytest.raises(SeqexpError, match="task=ctc needs it whole"):
        harness.experiment("tidigits", "trainer.eval_reset_every=4")
