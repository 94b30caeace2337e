"""Ridge regression by leave-one-out, against plain refits and known probabilities."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from seqexp.tasks.baselines import ridge
from seqexp.tasks.baselines.learners import Classes, LabelSets, Numbers


def solved(x, y, learner, groups=None):
    part = ridge.Part(x.__getitem__, np.ones(x.shape[1]))
    return ridge.solve([part], y, np.arange(len(y)) if groups is None else groups, learner)


def regression(rows, columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 4)) @ random.normal(size=(4, columns))
    x = 5 + x + random.normal(size=x.shape)
    return x, x[:, :3].sum(axis=1) + random.normal(size=rows)


@pytest.mark.parametrize("shape", [(30, 80), (80, 10)], ids=["dual", "primal"])
def test_the_penalty_the_loss_and_the_model_are_scikit_learns(shape):
    x, y = regression(*shape)
    scaled = x / (x.std(axis=0) + 0.05 * np.sort(x.std(axis=0))[(shape[1] - 1) // 2])
    expected = RidgeCV(ridge._PENALTIES).fit(scaled / shape[1] ** 0.5, y)
    model, penalty, loss = solved(x, y, Numbers(False))
    assert penalty == expected.alpha_
    assert loss == pytest.approx(-expected.best_score_, rel=1e-3)
    assert model(x)[:, 0] == pytest.approx(expected.predict(scaled / shape[1] ** 0.5), abs=1e-3)


def test_a_large_set_is_read_once_in_blocks_and_all_of_it_is_fitted(monkeypatch):
    x, y = regression(400, 6)
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([1e-6]))
    whole = solved(x, y, Numbers(False)).model
    monkeypatch.setattr(ridge, "_LEAST_BLOCK", 50)
    asked = []
    part = ridge.Part(lambda rows: asked.append(rows) or x[rows], np.ones(6))
    found = ridge.solve([part], y, np.arange(400), Numbers(False))
    assert max(map(len, asked)) == 50 and sorted(np.concatenate(asked)) == list(range(400))
    assert found.model(x) == pytest.approx(whole(x), abs=1e-4)


@pytest.mark.parametrize("shape", [(30, 80), (80, 10)], ids=["dual", "primal"])
def test_the_loss_is_that_of_refits_without_each_group(shape):
    x, y = regression(*shape)
    groups = np.random.default_rng(0).integers(12, size=len(y))
    scaled = x / (x.std(axis=0) + 0.05 * np.sort(x.std(axis=0))[(shape[1] - 1) // 2])
    _, penalty, loss = solved(x, y, Numbers(False), groups)
    refits = cross_val_predict(
        Ridge(penalty), scaled / shape[1] ** 0.5, y, groups=groups, cv=LeaveOneGroupOut()
    )
    assert loss == pytest.approx(np.mean((refits - y) ** 2), rel=1e-3)


def test_a_group_is_not_divided_among_blocks(monkeypatch):
    monkeypatch.setattr(ridge, "_LEAST_BLOCK", 100)
    random, groups = np.random.default_rng(0), np.arange(400) % 40
    x = random.normal(size=(40, 80))[groups] + random.normal(0, 0.1, (400, 80))
    y = random.normal(size=40)[groups]
    assert solved(x, y, Numbers(False), groups).loss > 0.3 > 10 * solved(x, y, Numbers(False)).loss


def test_without_a_feature_that_varies_it_predicts_the_mean():
    model = solved(np.ones((4, 3)), np.arange(4.0), Numbers(False)).model
    assert model(np.zeros((1, 3))) == pytest.approx(1.5, abs=0.05)


@pytest.mark.parametrize("weights", [[1, 1, 1], [0.5, 0.5, 4]])
def test_probabilities_are_the_true_ones_times_the_class_weights(weights):
    """The second class lies between the others, where least squares alone never predicts it."""
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 3))
    logits = x[:, :1] * [-2, 0, 2] + [0, 1, -1]
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    model = solved(x, y, Classes(False, weights)).model
    assert np.abs(softmax(model(x), 1) - softmax(logits + np.log(weights), 1)).mean() < 0.015


def test_each_label_of_a_set_gets_its_true_probability():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 3))
    probs = expit(x * [3, 1, 0] + [0, -3, 1])
    model = solved(x, random.random(x.shape) < probs, LabelSets(False, 3)).model
    assert np.abs(expit(model(x)) - probs).mean(axis=0).max() < 0.015


def test_random_labels_that_it_could_memorise_give_no_confidence():
    x = np.random.default_rng(0).normal(size=(400, 300))
    model = solved(x[:60], np.arange(60) % 2, Classes(False, [1, 1])).model
    assert softmax(model(x[60:]), 1).max(axis=1).mean() < 0.6


def test_one_example_of_each_class_is_enough():
    random = np.random.default_rng(0)
    x = random.normal(size=(8, 200))
    model = solved(x, np.arange(8), Classes(False, [1] * 8)).model
    assert model(x + random.normal(size=x.shape)).argmax(axis=1).tolist() == list(range(8))
