from dataclasses import replace

import numpy as np
import pytest
import torch

import seqexp
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.models.gru import GRU
from seqexp.training import prediction
from seqexp.training.device import Machine
from seqexp.training.embedding import embed
from tests import harness

STRATEGIES = [
    seqexp.Bucketed(batch_size=3),
    seqexp.Packed(batch_size=5),
    seqexp.Chunked(batch_size=3, window=4),
    seqexp.Stateful(batch_size=2, window=4),
]


def untrained(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec).eval()
    return task, task.objective.presented(data.splits["test"])


@harness.each_case()
def test_batching_does_not_change_an_embedding(case):
    task, corpus = untrained(*case)
    singly = embed(task, corpus, seqexp.Padded(batch_size=1), Machine())
    assert len(singly) == len(corpus)
    assert np.isfinite(singly).all() and np.ptp(singly, axis=0).any()
    carries = task.carries_state
    for strategy in (each for each in STRATEGIES if carries or not each.windowed):
        np.testing.assert_allclose(embed(task, corpus, strategy, Machine()), singly, atol=1e-5)


@pytest.mark.parametrize("dataset", ["ptb", "speech"])
def test_without_pooling_it_is_the_mean_of_the_backbones_outputs(dataset):
    task, corpus = untrained(dataset)
    outputs = []
    with task.backbone.register_forward_hook(lambda _, __, out: outputs.append(out[0][0])):
        task(collate(corpus, Rows.whole(np.array([1]), corpus.lengths), "cpu"), None)
    vectors = embed(task, corpus, STRATEGIES[0], Machine())
    np.testing.assert_allclose(vectors[1], outputs[0].mean(dim=0).detach(), atol=1e-5)


def test_an_input_is_embedded_as_the_task_presents_it():
    task, _ = untrained("arrays")

    def vector(values):
        records = [seqexp.Record("a", values, "test")]
        return prediction.Predictor(task, task.codec, STRATEGIES[0], Machine()).embed(records)

    values = np.random.default_rng(0).normal(size=(4, 3))
    expected = vector(values[::-1])
    task.head.presented = lambda c: replace(
        c, tokens={k: v[::-1].copy() for k, v in c.tokens.items()}
    )
    np.testing.assert_allclose(vector(values), expected, atol=1e-6)


@pytest.mark.usefixtures("without_pictures")
def test_a_classifiers_last_layer_reads_the_embedding(tmp_path, monkeypatch):
    model = seqexp.fit(*harness.arguments("arrays"), run_dir=tmp_path)
    inputs = [np.random.default_rng(length).normal(size=(length, 3)) for length in (9, 2, 5)]
    expected = [max(line["probabilities"].values()) for line in model.predict(inputs)]
    monkeypatch.setattr(prediction, "_BLOCK_TOKENS", 5)
    found = model.module.head.output(torch.from_numpy(model.embed(inputs))).exp().amax(dim=1)
    assert found.tolist() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(seqexp.SeqexpError, match="Sequence 1"):
        model.embed([inputs[0], np.zeros((4, 2))])
    with pytest.raises(seqexp.SeqexpError, match="nothing to embed"):
        model.embed([])


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda each: type(each).__name__)
def test_hidden_states_are_the_backbones_outputs_under_any_batching(strategy):
    task, _ = untrained("arrays", "model=gru")
    arrays = [np.random.default_rng(n).normal(size=(n, 3)) for n in (9, 2, 9, 5)]
    records = [seqexp.Record("a", values, "test") for values in arrays]
    alone = prediction.Predictor(task, task.codec, STRATEGIES[0], Machine())
    outputs = []
    with task.backbone.register_forward_hook(lambda _, __, out: outputs.append(out[0][0])):
        for record in records:
            list(alone.predict([record]))
    found = replace(alone, strategy=strategy).hidden_states(records)
    assert [len(states) for states in found] == [9, 2, 9, 5]
    for states, wanted in zip(found, outputs, strict=True):
        np.testing.assert_allclose(states, wanted, atol=1e-5)


@pytest.mark.usefixtures("without_pictures")
def test_a_texts_hidden_states_start_before_its_first_word(tmp_path):
    model = seqexp.fit(*harness.arguments("ptb"), run_dir=tmp_path)
    short, long = model.hidden_states(["the", "the cat sat"])
    assert (len(short), len(long)) == (2, 4)
    np.testing.assert_allclose(short, long[:2], atol=1e-6)
    np.testing.assert_allclose(long.mean(axis=0), model.embed(["the cat sat"])[0], atol=1e-6)
    assert model.hidden_states([]) == []


class Mine(GRU):
    def forward(self, x, lengths, state=None):
        return super().forward(x, lengths, None)


@pytest.mark.parametrize(
    ("model", "widest"),
    [("model=gru", 8), ("model=bilstm", 50), (f"model._target_={__name__}.Mine", 50)],
)
def test_a_long_input_runs_in_windows_only_where_that_changes_nothing(monkeypatch, model, widest):
    task, _ = untrained("arrays", *(["model=gru"] if "_target_" in model else []), model)
    records = [seqexp.Record("a", np.random.default_rng(0).normal(size=(50, 3)), "test")]
    predictor = prediction.Predictor(task, task.codec, STRATEGIES[0], Machine())
    whole, widths = predictor.hidden_states(records), []
    monkeypatch.setattr(prediction, "_SHORT_INPUT", 4)
    monkeypatch.setattr(prediction, "_WINDOW", 8)
    with task.backbone.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[1])):
        list(predictor.predict(records))
    assert max(widths) == widest
    np.testing.assert_allclose(predictor.hidden_states(records), whole, atol=1e-5)
