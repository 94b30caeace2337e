"""The tasks for tables and arrays."""

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching.padded import Padded
from seqexp.data.codec import encode
from seqexp.data.corpus import Corpus
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.metrics.definitions import summarise
from seqexp.models.lstm import LSTM
from seqexp.tasks.baselines.markov import Markov
from seqexp.tasks.heads.class_scoring import ClassScorer
from seqexp.tasks.heads.classes import TagHead
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate
from seqexp.training.results import Baselines
from tests import harness

random = np.random.default_rng(0)
SERIES = [
    Series.of("", random.normal(size=(n, 2)), n % 4 == 0, random.choice([0, 1, 5, np.nan], n))
    for n in range(3, 15)
]


def build(kind, series=SERIES, label_column=None, **settings):
    codec = SeriesFitter(label_column=label_column).fit([Record("", s) for s in series], Counter())
    torch.manual_seed(0)
    return harness.task(kind, codec, partial(LSTM, hidden_size=4, num_layers=1), **settings)


def corpus(task, series=SERIES):
    records = (Record(f"s{number}", entry) for number, entry in enumerate(series))
    examples = (encode(record, task.codec, Counter()) for record in records)
    return task.objective.presented(Corpus.from_examples(examples))


def scored(task, series=SERIES):
    return evaluate(task, corpus(task, series), task.codec, Padded(batch_size=5), Machine())


def baseline(task, series=SERIES):
    rows = corpus(task, series)
    name, outputs = task.objective.baseline(rows, rows)
    return name, summarise(
        task.objective.metrics, {"targets": task.objective.targets(rows), **outputs}
    )


def answers(task, series):
    scores = scored(task, series).scores
    name = next(name for name in ("probabilities", "standard", "change") if name in scores)
    return scores[name].reshape(len(scores[name]), -1)


@pytest.mark.parametrize("kind", ["classification", "regression", "tagging", "token_regression"])
def test_no_label_changes_a_prediction(kind):
    task = build(kind, label_column="y")
    other = [replace(s, label=1 - s.label, tags=s.tags[::-1]) for s in SERIES]
    np.testing.assert_array_equal(answers(task, SERIES), answers(task, other))


@pytest.mark.parametrize("kind", ["next_tag", "forecasting"])
def test_a_label_changes_predictions_only_from_its_own_token_on(kind):
    task = build(kind, label_column="y")
    one, other = (
        answers(task, [replace(SERIES[1], tags=np.array([0.0, 1, tag, 1]))]) for tag in (0, 5)
    )
    assert (one != other).any(axis=1).tolist() == [False, False, True, True]


def test_tagging_scores_labelled_tokens_as_scikit_learn_does():
    sklearn = pytest.importorskip("sklearn.metrics")
    task = build("tagging")
    result, true = scored(task), corpus(task).tokens["tag"]
    p, true = result.scores["probabilities"][true >= 0], true[true >= 0]
    assert result.summary == pytest.approx(
        {
            "loss": sklearn.log_loss(true, p),
            "targets": sum(np.isfinite(s.tags).sum() for s in SERIES),
            "accuracy": sklearn.accuracy_score(true, p.argmax(axis=1)),
            "macro_f1": sklearn.f1_score(true, p.argmax(axis=1), average="macro"),
            "auroc": sklearn.roc_auc_score(true, p, multi_class="ovr"),
            "auprc": sklearn.average_precision_score(np.eye(3)[true], p),
            "brier": ((p - np.eye(3)[true]) ** 2).sum(axis=1).mean(),
        },
        rel=1e-5,
    )


@pytest.mark.parametrize(("positive", "share"), [(None, 0.25), ("0", 0.75), (False, 0.75)])
def test_the_majority_baseline_and_the_positive_class(positive, share):
    _, summary = baseline(build("classification", positive=positive))
    assert summary["loss"] == pytest.approx(-0.25 * np.log(0.25) - 0.75 * np.log(0.75))
    assert [summary[name] for name in ("accuracy", "auroc", "auprc")] == pytest.approx(
        [0.75, 0.5, share]
    )


@pytest.mark.parametrize("kind", ["classification", "tagging", "next_tag"])
@pytest.mark.parametrize("labels", [["neg", "pos"], ["Positive", "Negative", "Positive"]])
def test_a_class_named_positive_is_positive_unless_the_names_are_turned_off(kind, labels):
    series = [Series.of("", np.ones((3, 2)), label, [label] * 3) for label in labels]

    def positive(**settings):
        modules = build(kind, series, **settings).modules()
        scorer = next(module for module in modules if isinstance(module, ClassScorer))
        return scorer.classes[scorer.positive]

    negative, expected = sorted({*labels})
    assert positive() == expected
    assert positive(positive_names=None) == positive(positive=negative) == negative


@pytest.mark.parametrize("weights", ["balanced", {"1": 3}, {True: 3}])
def test_class_weights_have_a_mean_of_one(weights):
    result = scored(build("classification", class_weights=weights))
    true = np.array([s.label for s in SERIES], int)
    plain = -np.log(result.scores["probabilities"][np.arange(12), true])
    np.testing.assert_allclose(result.scores["loss"] / plain, np.where(true, 2, 2 / 3), rtol=1e-5)


def test_an_unlabelled_sequence_is_not_scored_and_an_unseen_label_is_wrong():
    task = build("classification")
    series = [*SERIES, replace(SERIES[0], label=None), replace(SERIES[0], label="new")]
    before, after = scored(task).summary, scored(task, series).summary
    assert (after["targets"], after["loss"]) == (12, pytest.approx(before["loss"]))
    assert after["accuracy"] == pytest.approx(before["accuracy"] * 12 / 13)
    given = scored(task).scores["probabilities"][0]
    assert 13 * after["brier"] == pytest.approx(12 * before["brier"] + (1 + given @ given) / 2)
    assert list(task.inspect_split(corpus(task, series), "test").values()) == [1, 1]


@pytest.mark.filterwarnings("error")
def test_a_split_of_one_sequence_has_no_auroc_but_all_else():
    summary = scored(build("classification"), SERIES[:1]).summary
    assert np.isnan([summary.pop("auroc"), summary.pop("auprc")]).all()
    assert np.isfinite(list(summary.values())).all()


def test_regression_is_measured_in_the_labels_unit():
    series = [Series.of("", [1.0, 2], label) for label in (1e6, 1e6 + 4, None)]
    expected = {"loss": 1, "targets": 2, "rmse": 2, "mae": 2, "r2": 0}
    assert baseline(build("regression", series), series) == (
        "training mean",
        pytest.approx(expected),
    )


@pytest.mark.parametrize("kind", ["regression", "token_regression", "forecasting"])
def test_a_prediction_of_nan_is_not_a_perfect_one(kind):
    task = build(kind)
    task.head.output.bias.data.fill_(np.nan)
    summary = scored(task).summary
    assert np.isnan([summary[name] for name in ("loss", "rmse", "mae")]).all()


def test_the_next_tags_baseline_knows_that_labels_repeat():
    series = [Series.of("", np.arange(4.0), tags=[tag] * 4) for tag in "ab"]
    name, summary = baseline(build("next_tag", series), series)
    assert (name, summary["accuracy"], summary["auroc"]) == ("Markov chain", 1, 1)
    # Three repeats, and one more transition that the two classes share.
    assert summary["loss"] == pytest.approx(-np.log((3 + 4 / 9) / (3 + 8 / 9)))


def test_the_next_tags_baseline_is_weighted_as_the_model_is():
    task = build("next_tag", class_weights={"5": 4})
    tokens = corpus(task).tokens
    true, before = tokens["next_tag"], np.where(tokens["past_tag"] < 0, 3, tokens["past_tag"])
    scores = task.head.scorer.markov_scores(
        Markov(before[true >= 0], true[true >= 0], 4), before, true
    )
    p = torch.tensor(scores["probabilities"])
    np.testing.assert_allclose(p.sum(dim=1), 1, rtol=1e-6)
    expected = task.head.scorer.loss(p.log(), lambda _: torch.tensor(true).long())
    np.testing.assert_allclose(scores["loss"], expected, rtol=1e-5)


def test_token_regression_masks_what_is_unlabelled():
    series = [Series.of("", [1.0, 2, 3], tags=[10, np.nan, 16])]
    task = build("token_regression", series)
    assert baseline(task, series)[1] == pytest.approx(
        {"loss": 1, "targets": 2, "rmse": 3, "mae": 3}
    )
    result = scored(task, series)
    (line,) = task.objective.predict(corpus(task, series), lambda: result.scores)
    first, _, last = line["prediction"]
    assert result.summary["mae"] == pytest.approx((abs(first - 10) + abs(last - 16)) / 2)


@pytest.mark.parametrize(
    ("values", "name", "mae"),
    [([10, 13, np.nan, 14, 20, 22], "last value", 3), ([5, 9, 5, 9], "training mean", 2)],
)
def test_forecasting_has_the_better_of_two_baselines(values, name, mae):
    series = [Series.of("", values)]
    task = build("forecasting", series)
    rows = corpus(task, series)
    data = SimpleNamespace(splits={"train": rows, "test": rows}, test_sets={}, allowance=1)
    found = Baselines(task.objective, data)
    best = min((found.figures(*each) for each in found.outputs.items()), key=lambda f: f["loss"])
    assert (best["name"], best["mae"]) == (name, pytest.approx(mae))


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("classification", {"label": None}, "use task=tagging"),
        ("classification", {"label": None, "tags": None}, "dataset.columns.label"),
        ("classification", {"label": "a"}, "Every training label is 'a'"),
        ("regression", {"label": "high"}, "labels include 'high'"),
        ("tagging", {"tags": None}, "use task=classification"),
        ("forecasting", {"values": np.ones((3, 1)), "tags": None}, "No numeric column changes"),
    ],
)
def test_a_task_names_what_the_data_lacks(kind, change, message):
    with pytest.raises(SeqexpError, match=message):
        build(kind, [replace(s, **change) for s in SERIES])


def test_a_label_that_changes_within_a_sequence_is_refused():
    task = build("classification", label_column="y")
    with pytest.raises(SeqexpError, match=r"y changes within 1 test sequence\(s\) \(s0\)"):
        task.inspect_split(corpus(task, [replace(SERIES[0], label=None, mixed=True)]), "test")


@pytest.mark.parametrize("kind", ["next_tag", "forecasting"])
def test_the_next_label_is_not_predicted_without_the_earlier_ones(kind):
    task, series = build(kind, label_column="y"), [SERIES[5], replace(SERIES[5], tags=None)]
    known, unknown = task.objective.predict(
        corpus(task, series), lambda: scored(task, series).scores
    )
    assert "prediction" in known
    assert "s1 has no y" in unknown["error"]


def test_a_model_that_looks_ahead_may_tag_but_not_predict_the_next():
    assert harness.experiment("table", "task=tagging", "model=bilstm").task.objective is TagHead
    for task in ("next_tag", "forecasting"):
        with pytest.raises(SeqexpError, match="looks ahead"):
            harness.experiment("table", f"task={task}", "model=bilstm")


def test_from_a_table_to_probabilities_for_each_new_row(cli, tmp_path):
    settings = [
        "task=tagging",
        "dataset.columns.label=state",
        "dataset.columns.ignore=[label,cost]",
    ]
    assert cli(*harness.arguments("table", *settings, "hydra.run.dir=run")).code == 0
    (tmp_path / "new.csv").write_text(
        "id,time,pulse,site\nn,2024-02-02,,site1\nn,2024-02-01,70,x\n"
    )
    line = json.loads(cli("predict", "run", "new.csv").out)
    assert (line["id"], line["rows"]) == ("n", [3, 2])
    for label, probs in zip(line["prediction"], line["probabilities"], strict=True):
        assert probs.keys() == {"calm", "sore", "ill"}
        assert sum(probs.values()) == pytest.approx(1)
        assert probs[label] == max(probs.values())
