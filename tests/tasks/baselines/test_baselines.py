"""The baselines beyond the trivial ones, on data whose right figures are known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus
from seqexp.metrics.definitions import summarise
from seqexp.runs.directory import RunDirectory
from seqexp.tasks.baselines import linear
from seqexp.tasks.baselines.features import TfIdf
from seqexp.tasks.baselines.learners import Classes
from seqexp.tasks.baselines.seasonal import find_season
from seqexp.tasks.baselines.statistics import summary_statistics
from seqexp.tasks.heads.numbers import NumberHead
from seqexp.training.evaluation import presented
from seqexp.training.results import Baselines

STATISTICS, SVM = "summary statistics, logistic regression", "TF-IDF, linear SVM"
SPLITS = ["train"] * 3 + ["valid", "test"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))


def baselines_of(task, data):
    return Baselines(task.objective, data)


def opened(dataset, root, *overrides):
    config = compose([f"dataset={dataset}", f"dataset.root={root}", *overrides])
    experiment = assemble(config)
    data = prepare(experiment.reader)
    return experiment.build_task(data.codec), data


def figures(task, data):
    found = Baselines(task.objective, data)
    return {
        name: summarise(task.objective.metrics, entry) for name, entry in found.outputs.items()
    }, found.notes


def table(folder, label, per_row=False):
    """`label` is a function of a row's `x`, or of its mean in the sequence. `y` is noise."""
    random, frames = np.random.default_rng(0), []
    for n in range(100):
        x = random.normal(size=6) / 10 + random.choice([-1, 1], 6 if per_row else 1)
        labels = list(map(label, x)) if per_row else label(x.mean())
        rows = {"id": n, "time": range(6), "x": x, "y": random.normal(size=6), "label": labels}
        frames.append(pd.DataFrame(rows | {"split": SPLITS[n % 5]}))
    pd.concat(frames).to_csv(folder / "table.csv", index=False)
    return folder / "table.csv"


def texts(folder, label, columns=("text", "label")):
    """One word of each text tells its kind, from 0 to 2."""
    random = np.random.default_rng(0)
    rows = [
        (
            " ".join([*random.choice(list("abcdefgh"), 5), f"kind{n % 3}"]),
            label(n % 3),
            SPLITS[n % 5],
        )
        for n in range(120)
    ]
    pd.DataFrame(rows, columns=[*columns, "split"]).to_csv(folder / "texts.csv", index=False)
    return folder / "texts.csv"


def sign(x):
    return "up" if x > 0 else "down"


def signs(x):
    return f"{sign(x)}|any"


@pytest.mark.parametrize(
    ("task", "label", "name", "metric", "value"),
    [
        ("classification", sign, STATISTICS, "accuracy", 1),
        ("regression", lambda x: 50 + 10 * x, "summary statistics, ridge regression", "r2", 1),
        ("multilabel", signs, STATISTICS, "exact_match", 1),
        ("tagging", sign, "each row alone, logistic regression", "accuracy", 1),
        ("token_regression", lambda x: 5 + x, "each row alone, ridge regression", "mae", 0),
        ("token_multilabel", signs, "each row alone, logistic regression", "exact_match", 1),
    ],
)
def test_a_linear_model_finds_a_linear_rule_in_a_table(task, label, name, metric, value, tmp_path):
    root = table(tmp_path, label, per_row=task.startswith(("tag", "token")))
    found, _ = figures(*opened("table", root, f"task={task}"))
    linear_model, (trivial,) = found.pop(name), found.values()
    assert linear_model[metric] == pytest.approx(value, abs=0.01)
    assert linear_model["loss"] < trivial["loss"] / 10


@pytest.mark.parametrize(
    ("task", "label", "name", "metric"),
    [
        ("hierarchical", "xyz".__getitem__, SVM, "accuracy"),
        ("hierarchical", [1, 2, 5].__getitem__, "TF-IDF, ridge regression", "qwk"),
        ("regression", float, "TF-IDF, ridge regression", "r2"),
        ("multilabel", ["x", "x|y", "z"].__getitem__, SVM, "exact_match"),
    ],
)
def test_tf_idf_finds_the_word_that_tells(task, label, name, metric, tmp_path):
    found, _ = figures(*opened("documents", texts(tmp_path, label), f"task={task}"))
    assert found[name][metric] == pytest.approx(1, abs=0.01)
    assert 0 < found[name]["loss"] < next(iter(found.values()))["loss"] / 4


def test_validation_chooses_pairs_where_order_tells(tmp_path):
    rows = [
        (f"{n} " + ["dog bites man", "man bites dog"][n % 2], "xy"[n % 2], SPLITS[n % 5])
        for n in range(40)
    ]
    pd.DataFrame(rows, columns=["text", "label", "split"]).to_csv(tmp_path / "t.csv", index=False)
    found, notes = figures(*opened("documents", tmp_path / "t.csv"))
    assert found[SVM]["accuracy"] == 1
    assert "ngram_range=(1, 2)" in notes[SVM][0]


def test_spellings_are_read_whatever_the_models_vocabulary(tmp_path):
    root = texts(tmp_path, "xyz".__getitem__, ("source", "target"))
    cut = "task=classification", "dataset.max_vocabulary=2"
    found, notes = figures(*opened("pairs", root, *cut))
    assert (found[SVM]["accuracy"], len(notes[SVM])) == (1, 1)


def test_without_spellings_a_cut_vocabulary_is_announced():
    corpus = Corpus(np.array([0, 2, 4]), {"inputs": np.array([0, 1, 2, 1])})
    bag = TfIdf(lambda split: [split.by_sequence(split.tokens["inputs"])], 2, 0, False)
    assert "lacks 25.0% of the training text" in bag.notes(corpus)[0]
    # The terms are 1, 2 and the pair of them.
    assert bag.fit(corpus, np.arange(2), 2).getnnz(axis=1).tolist() == [1, 3]


def test_the_statistics_are_those_of_the_observed_values():
    values = np.array([[np.nan, np.nan], [1, np.nan], [5, np.nan], [3, np.nan], [7, 2.0]])
    flags = np.array([[1], [1], [1], [0], [1]], bool)
    rows = summary_statistics(values, flags, np.array([4, 1]))
    # The mean, deviation, least, greatest, first, last and three thirds; then what is missing.
    wanted = [3, np.std([1, 5, 3]), 1, 5, 1, 3, 1, 5, 3, np.log(4 / 5), 0]
    np.testing.assert_allclose(rows[0, :22:2], wanted)
    np.testing.assert_allclose(rows[0, 1:22:2], [np.nan] * 9 + [np.log(1 / 5), 1])
    np.testing.assert_allclose(rows[0, 22:], [0.75, 0, 4, np.log(4)])
    np.testing.assert_allclose(rows[1, :22:2], [7, 0, *[7] * 7, 0, 0])


@pytest.mark.parametrize("present", [[1], [0, 2], [0, 1, 3]])
def test_a_class_that_the_sample_lacks_keeps_its_column(present):
    y, learner = np.repeat(present, 5), Classes(False, [1.0] * 4)
    *_, (_, model) = learner.path(x := np.eye(4)[y], y)
    p = learner.link(model(x), y)(model(x))
    assert p.argmax(axis=1).tolist() == y.tolist()
    assert p.min() > 0


def test_a_word_gets_its_commonest_tag_by_its_spelling(tmp_path):
    known = "Bush N\nbush C\nbush C\nbush V\nruns V\nruns V\nruns V\nruns V\nOslo N\n"
    test = "Bush N\nbush C\nRUNS V\nLima N\nruns C\n"
    for name, text in {"train": known, "dev": known, "test": test}.items():
        (tmp_path / f"{name}.conll").write_text(text)
    task, data = opened("tagged", tmp_path, "dataset.max_vocabulary=2")
    outputs = Baselines(task.objective, data).outputs["each word's commonest tag"]
    assert outputs["prediction"] == [["N", "C", "V", "N", "V"]]


def test_the_last_label_is_carried_over_gaps_but_not_between_sequences(tmp_path):
    labels = {"train": "aaab", "valid": "ab", "test": "b-ba", "test ": "-bb"}
    rows = [
        (n, position, position, label.strip("-"), split.strip())
        for n, (split, entry) in enumerate(labels.items())
        for position, label in enumerate(entry)
    ]
    pd.DataFrame(rows, columns=["id", "time", "x", "label", "split"]).to_csv(
        tmp_path / "t.csv", index=False
    )
    outputs = baselines_of(*opened("table", tmp_path / "t.csv", "task=next_tag")).outputs
    assert outputs["last label"]["prediction"] == [list("bbba"), list("abb")]


@pytest.mark.parametrize(
    ("series", "season"),
    [
        (lambda t, noise: np.sin(2 * np.pi * t / 24) + noise / 10, 24),
        (lambda t, noise: 5 * (t % 7 == 0) + noise + t / 100, 7),
        (lambda t, noise: noise, None),
        (lambda t, noise: noise.cumsum(), None),
    ],
)
def test_a_season_is_found_only_where_there_is_one(series, season):
    random = np.random.default_rng(0)
    values = np.array([series(np.arange(201), random.normal(size=201)) for _ in range(10)])
    last, following = values[:, :-1].reshape(-1, 1), values[:, 1:].reshape(-1, 1)
    assert find_season(Corpus(np.arange(11) * 200, {}), last, following) == season


@pytest.mark.parametrize(
    ("series", "season"),
    [
        (lambda t, noise: np.sin(2 * np.pi * t / 12) + noise / 4, 12),
        (lambda t, noise: 5 * (t % 7 == 0) + noise, 7),
        (lambda t, noise: noise, None),
        (lambda t, noise: noise.cumsum(), None),
    ],
)
def test_chance_in_one_short_series_makes_no_season_and_no_multiple_of_one(series, season):
    """MASE's scale would follow it, and a random walk's is far larger at a long lag."""
    corpus, found = Corpus(np.array([0, 200]), {}), set()
    for noise in np.random.default_rng(0).normal(size=(12, 201)):
        values = series(np.arange(201), noise)[:, None]
        found.add(find_season(corpus, values[:-1], values[1:]))
    assert found == {season}


def test_the_seasonal_naive_forecast_repeats_the_last_season(tmp_path):
    rows = [(n, t, [0, 1, 9][t % 3], SPLITS[n]) for n in range(5) for t in range(21)]
    pd.DataFrame(rows, columns=["id", "time", "x", "split"]).to_csv(tmp_path / "t.csv", index=False)
    task, data = opened("table", tmp_path / "t.csv", "task=forecasting")
    found, notes = figures(task, presented(data, task.objective))
    assert found.keys() == {"last value", "mean so far", "seasonal naive"}
    # Only the first season's two forecasts, which repeat the last value, are wrong.
    assert found["seasonal naive"]["mae"] == pytest.approx((1 + 8) / 20)
    assert "season of 3 steps" in notes["seasonal naive"][0]


def test_the_test_labels_change_no_prediction(tmp_path):
    task, data = opened("table", table(tmp_path, sign))
    test = data.splits["test"]
    flipped = replace(test, sequences=test.sequences | {"label": 1 - test.sequences["label"]})
    other = replace(data, splits=data.splits | {"test": flipped}, fingerprint="other")
    ((first,), (second,)) = (task.head.baselines(d) for d in (data, other))
    np.testing.assert_array_equal(first.scores["probabilities"], second.scores["probabilities"])


def test_a_fit_is_cached_for_its_own_labels_and_survives_damage(tmp_path, caplog):
    def fitted(*arguments):
        caplog.clear()
        return figures(*arguments), "Fitting the baseline" in caplog.text

    root = table(tmp_path, sign)
    usual = opened("table", root)
    first, fresh = fitted(*usual)
    assert fresh
    assert fitted(*usual) == (first, False)
    (path,) = (tmp_path / "cache" / "baselines").glob("*.npz")
    path.write_bytes(path.read_bytes()[:100])
    assert fitted(*usual) == (first, True)
    assert fitted(*opened("table", root, "task.class_weights={up:5}"))[1]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    task, data = opened("table", table(tmp_path, sign))
    (tmp_path / "cache" / "baselines").touch()
    assert figures(task, data)[0][STATISTICS]["accuracy"] == 1


def test_a_large_corpus_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_ITEMS", 15)
    monkeypatch.setattr(linear, "_BLOCK", 7)
    found, notes = figures(*opened("table", table(tmp_path, sign)))
    assert "a random 15 of the 60 labelled training sequences" in notes[STATISTICS][-1]
    assert (found[STATISTICS]["targets"], found[STATISTICS]["accuracy"]) == (20, 1)


def test_one_that_is_too_large_is_left_out_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_PREDICTIONS", 39)
    found = baselines_of(*opened("table", table(tmp_path, sign)))
    assert list(found.outputs) == ["majority class"]
    assert found.warnings == [
        f'Some baselines are left out: "{STATISTICS}" would make over 39 test predictions. '
        "trainer.baselines=true fits it even so."
    ]


@pytest.mark.usefixtures("without_pictures")
def test_one_that_fails_does_not_cost_the_run_or_those_before_it(tmp_path, monkeypatch):
    def baselines(head, data, usual=NumberHead.baselines):
        yield from usual(head, data)
        yield seqexp.Baseline("ones", {"standard": np.ones(len(data.splits["test"]))})
        raise ValueError("Input X contains infinity")

    monkeypatch.setattr(NumberHead, "baselines", baselines)
    settings = "dataset=table", f"dataset.root={table(tmp_path, float)}", "task=regression"
    model = seqexp.fit(*settings, "model=rocket", run_dir=tmp_path / "run")
    assert [entry["name"] for entry in model.result["baselines"]][::2] == ["training mean", "ones"]
    assert "ValueError('Input X contains infinity')" in model.result["warnings"][0]
    assert "Traceback" in (model.path / "train.log").read_text()


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_a_run_records_them_for_each_test_set_and_warns(task, cli, tmp_path):
    rows = pd.read_csv(table(tmp_path, sign, per_row=task == "tagging"))
    wrong = (rows.split == "test") & (rows.id < 30)
    rows.loc[wrong, "label"] = rows.label[wrong].map({"up": "down", "down": "up"})
    (tmp_path / "data").mkdir()
    for name, entry in rows.groupby(rows.split.mask(wrong, "test_wrong")):
        entry.drop(columns="split").to_csv(tmp_path / "data" / f"{name}.csv", index=False)
    settings = "dataset=table", "dataset.root=data", f"task={task}", "trainer.monitor=accuracy"
    code, _, err = cli(*settings, "model=rocket", "trainer.max_steps=1", "hydra.run.dir=run")
    assert code == 0, err

    run = RunDirectory(tmp_path / "run")
    result = json.loads(run.result.read_text())
    trivial, best = result["baselines"]
    assert (trivial["name"], result["baseline"]) == ("majority class", best)
    assert best["accuracy"] == pytest.approx(0.7)
    each = {name: entry["baseline"]["accuracy"] for name, entry in result["test_sets"].items()}
    assert each == {"test": 1, "test_wrong": 0}
    lines, model = (run.read_lines(p) for p in (run.baseline_outputs, run.outputs))
    of_best = [line for line in lines if line["baseline"] == best["name"]]
    assert [line["id"] for line in of_best] == [line["id"] for line in model]
    assert model[0].keys() - of_best[0].keys() <= {"test_set", "group"}
    assert not any(
        line["correct"] for line in run.read_lines(run.baseline_outputs_of("test_wrong"))[6:]
    )

    (warning,) = (text for text in result["warnings"] if best["name"] in text)
    assert "does not beat" in warning and "against 70.00%" in warning
    assert err.count(warning) == 1
    assert warning in (run.path / "train.log").read_text()


def test_on_real_data_the_statistics_are_as_strong_as_the_known_ones(real_data):
    found, _ = figures(*opened("arrays", real_data / "japanesevowels"))
    assert found[STATISTICS]["accuracy"] > 0.975
