import csv

import numpy as np
import pytest
from sklearn import metrics

from seqexp.metrics.definitions import summarise
from seqexp.reporting.comparison import compare
from seqexp.reporting.description import describe_data
from seqexp.reporting.differences import differences, from_simple_baselines
from seqexp.reporting.items import Items
from seqexp.reporting.loading import find_jobs
from seqexp.reporting.report import write_report
from seqexp.reporting.warnings import warnings_of
from seqexp.runs.directory import write_baseline_rows

TRUE = np.arange(60) % 4 == 0
NOISE = np.random.default_rng(0).normal(size=60)
# Each fold's model has a bias of its own, which only pooling sees.
CHANCES = 1 / (1 + np.exp(-(NOISE + TRUE + np.arange(60) // 20 - 2)))


def columns(true, p):
    names = np.array(["no", "yes"])
    return {
        "reference": names[true.astype(int)],
        "prediction": names[(p > 0.5).astype(int)],
        "probabilities": [{"no": 1 - x, "yes": x} for x in p],
        "positive": ["yes"] * len(p),
        "auroc_pseudovalue": np.full(len(p), metrics.roc_auc_score(true, p)),
    }


@pytest.fixture
def write_fold(write_run):
    def write(fold, settings=None, without="", positive="yes", **more):
        own = slice(20 * fold - 20, 20 * fold)
        ids = {"id": [f"s{n}" for n in range(60)[own]]}
        outputs = {k: v for k, v in columns(TRUE[own], CHANCES[own]).items() if k != without}
        outputs["positive"] = [positive] * 20
        simple = ids | columns(TRUE[own], 1 / (1 + np.exp(-NOISE[own] - 2 * TRUE[own])))
        result = {"baselines": [{"name": "linear", **summarise(["auroc"], simple)}]}
        result["held_out"] = {"test": f"fold {fold} of 3", "valid": "a tenth"}
        directory = write_run(
            {"dataset.folds": 3, "dataset.fold": fold, **(settings or {})},
            outputs=ids | outputs,
            monitor="auroc",
            result=result | more.pop("result", {}),
            **more,
        )
        write_baseline_rows(directory.baseline_outputs, {"linear": simple})

    return write


def test_folds_are_pooled_for_each_arm_and_seed_beside_their_spread(write_fold, tmp_path, drawn):
    for fold in (1, 2, 3):
        for model, seed in [("lstm", 0), ("lstm", 1), ("gru", 0), ("gru", 1)]:
            # A default may follow from the fold's data, and a sweep may end on another machine.
            settings = {"model": model, "seed": seed, "model.size": fold, "trainer.threads": fold}
            write_fold(fold, settings, environment={"overrides": [f"trainer.threads={fold}"]})
    text = write_report(tmp_path)
    rows = list(csv.DictReader((tmp_path / "report/folds.csv").read_text().splitlines()))
    own = [row for row in rows if row["metric"] == "auroc"]
    assert [(r["model"], r["baseline"]) for r in own] == [
        ("lstm", ""),
        ("gru", ""),
        ("lstm", "linear"),
    ]

    each = list(map(metrics.roc_auc_score, TRUE.reshape(3, 20), CHANCES.reshape(3, 20)))
    pooled = metrics.roc_auc_score(TRUE, CHANCES)
    assert abs(pooled - np.mean(each)) > 0.01
    keys = "pooled", "mean", "standard_deviation", "fold_1", "fold_2", "fold_3"
    expected = [pooled, np.mean(each), np.std(each, ddof=1), *each]
    assert [float(own[0][key]) for key in keys] == pytest.approx(expected, rel=1e-12)
    assert float(own[0]["pooled_low"]) < pooled < float(own[0]["pooled_high"])
    simple = metrics.roc_auc_score(TRUE, NOISE + 2 * TRUE)
    assert float(own[2]["pooled"]) == pytest.approx(simple)

    _, gap = csv.DictReader((tmp_path / "report/baseline_differences.csv").read_text().splitlines())
    assert (gap["baseline"], float(gap["difference"])) == ("linear", pytest.approx(pooled - simple))
    words = " ".join(text.split())
    assert f"gru {pooled - simple:+.4f}" in words
    assert 'The baseline "linear" is at least as good as [lstm, gru] in auroc.' in words
    assert "The folds differ in model.size." in words
    assert len((tmp_path / "report/runs.csv").read_text().splitlines()) == 13
    assert "probability of 'yes'" in (tmp_path / "report/calibration.svg").read_text()
    assert "mean of 2 seeds" in drawn["calibration"].texts[0].get_text()


@pytest.mark.parametrize(
    "change",
    [
        {"result": {"status": "interrupted"}},
        {"environment": {"data_source": "other files"}},
        {"settings": {"optim.lr": 1}, "environment": {"overrides": ["optim.lr=1"]}},
    ],
)
def test_a_fold_that_is_missing_or_of_another_experiment_is_not_pooled(
    write_fold, tmp_path, change
):
    write_fold(1)
    write_fold(2, **change)
    write_fold(3)
    comparison = compare(find_jobs(tmp_path))[0]
    assert comparison.title == "dataset=speech dataset.folds=3 dataset.fold=[1,3]"
    assert any("fold(s) 1, 3 of 3 alone" in text for text in warnings_of(comparison))
    assert not any("tested once" in line for line in describe_data(comparison))


def test_a_fold_that_was_run_again_counts_once(write_fold, tmp_path):
    for fold in (1, 2, 3):
        write_fold(fold, environment={"started": "2025"})
    write_fold(2, environment={"started": "2024"})
    (comparison,) = compare(find_jobs(tmp_path))
    assert (len(comparison.jobs[0].ids), [j.name for j in comparison.repeats]) == (60, ["job03"])


@pytest.mark.usefixtures("without_pictures")
def test_an_auroc_without_probabilities_is_not_passed_off_as_pooled(write_fold, tmp_path):
    for fold in (1, 2, 3):
        write_fold(fold, without="probabilities")
    (comparison,) = compare(find_jobs(tmp_path))
    assert np.isnan(comparison.arms[0].score("test", "auroc").mean)
    assert from_simple_baselines(comparison) == []
    assert "lack what is needed to pool auroc" in " ".join(write_report(tmp_path).split())


def test_the_runs_warnings_are_given_once(write_fold, tmp_path):
    for fold in (1, 2, 3):
        late = [f"It was still improving: by {fold}."] * (fold > 1)
        write_fold(fold, result={"warnings": ['It does not beat "linear".', *late]})
    found = [text for text in warnings_of(*compare(find_jobs(tmp_path))) if " It " in f" {text}"]
    assert found == ["2 of 3 runs [padded] gave a warning like this. It was still improving: by 2."]


def test_a_baseline_that_only_some_folds_have_is_named(write_fold, tmp_path):
    for fold in (1, 2, 3):
        write_fold(fold, result={"baselines": []} if fold == 2 else {})
    (comparison,) = compare(find_jobs(tmp_path))
    assert comparison.simple_baselines == []
    assert any("only some folds have them: linear." in text for text in warnings_of(comparison))


@pytest.mark.parametrize("first", ["yes", "no"])
def test_folds_that_disagree_on_the_positive_class_are_pointed_out(write_fold, tmp_path, first):
    for fold, positive in enumerate([first, "yes", "yes"], 1):
        write_fold(fold, positive=positive)
    found = " ".join(warnings_of(*compare(find_jobs(tmp_path))))
    assert ("The pooled one takes 'yes'. Set task.positive." in found) == (first == "no")


def test_folds_that_lack_a_third_class_give_the_whole_no_positive_one():
    def fold(classes, positive):
        chances = dict.fromkeys(classes, 1 / len(classes))
        row = {"prediction": "a", "probabilities": chances, "positive": positive}
        return Items.of([row | {"reference": name} for name in classes])

    assert Items.pooled([fold("ab", "b"), fold("ab", "b"), fold("abc", None)]).positive is None
    assert Items.pooled([fold("ab", "b"), fold("abc", "b")]).positive == "b"


def test_the_folds_of_a_users_own_reader_are_not_pooled(write_fold, tmp_path):
    """Nothing says that they are disjoint, or that they count from 1."""
    for fold in (1, 2, 3):
        write_fold(fold, result={"held_out": {}})
    assert [comparison.folds for comparison in compare(find_jobs(tmp_path))] == [[]] * 3


def figures(*folds):
    pooled = Items.pooled([Items.of(rows) for rows in folds])
    return summarise(["macro_f1", "auroc", "auprc"], pooled.columns())


def test_tokens_are_pooled_although_folds_lack_a_class_or_spell_it_otherwise():
    random = np.random.default_rng(1)
    true, p = random.integers(3, size=(2, 5, 6)), random.dirichlet([1, 1, 1], (2, 5, 6))
    p[1, ..., 2] = 0
    folds = [
        [
            {
                "reference": [*np.array(names)[t].tolist(), None],
                "prediction": [*np.array(names)[own.argmax(1)].tolist(), names[0]],
                "probabilities": {names[c]: [*own[:, c], 0.5] for c in classes},
            }
            for t, own in zip(true[fold], p[fold], strict=True)
        ]
        for fold, names, classes in [(0, [*"abc"], [0, 1, 2]), (1, [*"aBc"], [1, 0])]
    ]
    true, p = true.ravel(), p.reshape(-1, 3)
    assert figures(*folds) == pytest.approx(
        {
            "macro_f1": metrics.f1_score(true, p.argmax(1), average="macro"),
            "auroc": metrics.roc_auc_score(np.eye(3)[true], p),
            "auprc": metrics.average_precision_score(np.eye(3)[true], p),
        }
    )


def test_sets_of_labels_are_pooled():
    random, names = np.random.default_rng(2), np.array(["a", "b", "c"])
    true, p = random.random((30, 3)) < 0.4, random.random((30, 3))
    rows = [
        {
            "reference": names[t].tolist(),
            "prediction": names[own > 0.5].tolist(),
            "probabilities": dict(zip("abc", own, strict=True)),
            "sets_right": 0,
        }
        for t, own in zip(true, p, strict=True)
    ]
    unlabelled = rows[0] | {"reference": [], "targets": 0}
    assert figures(rows[:12], [*rows[12:], unlabelled]) == pytest.approx(
        {
            "macro_f1": metrics.f1_score(true, p > 0.5, average="macro"),
            "auroc": metrics.roc_auc_score(true, p),
            "auprc": metrics.average_precision_score(true, p),
        }
    )


@pytest.mark.parametrize(("speakers", "unit"), [(12, "speaker"), (3, "sequence")])
@pytest.mark.usefixtures("without_pictures")
def test_the_bootstrap_draws_whole_speakers_where_there_are_enough(
    write_run, tmp_path, speakers, unit
):
    """All that the second arm gains is from one speaker."""
    speaker = np.arange(240) % speakers
    outputs = {"words": [10] * 240, "group": speaker.astype(str)}
    # The first run is from a cache that knew no groups.
    write_run({"batching": "padded"}, [5] * 240)
    better = outputs | {"word_errors": 5 - (speaker == 0)}
    write_run({"batching": "chunked"}, outputs=better, environment={"data_grouped_by": "speaker"})
    (comparison,) = compare(find_jobs(tmp_path))
    wer = differences(comparison, {})[0]
    assert wer.verdict == ("unclear" if unit == "speaker" else "better on one seed")
    words = " ".join(write_report(tmp_path).split())
    assert f"95% over {unit}s" in words
    assert ("only 3 speaker(s), too few" in words) == (unit == "sequence")
