import numpy as np
import pytest

from seqexp.metrics.pseudovalues import auprc, auroc, macro_f1, pseudovalues

sklearn = pytest.importorskip("sklearn.metrics")

random = np.random.default_rng(0)
SEQUENCE = np.repeat(np.arange(80), random.integers(1, 20, size=80))
# Tokens of one sequence are alike, and scores tie.
POSITIVE = random.random(len(SEQUENCE)) < random.beta(1, 3, size=80)[SEQUENCE]
SCORES = (POSITIVE + random.normal(size=80)[SEQUENCE] + random.random(len(SEQUENCE))).round(1)
TRUE = random.integers(4, size=len(SEQUENCE))
PREDICTED = np.where(POSITIVE, 5, TRUE)


def f1(true, predicted, sample_weight=None):
    return sklearn.f1_score(true, predicted, average="macro", sample_weight=sample_weight)


CASES = {
    "auroc": (auroc, sklearn.roc_auc_score, POSITIVE, SCORES),
    "auprc": (auprc, sklearn.average_precision_score, POSITIVE, SCORES),
    "macro_f1": (macro_f1, f1, TRUE, PREDICTED),
}


@pytest.mark.parametrize(("own", "reference", "true", "given"), CASES.values(), ids=CASES)
def test_their_mean_is_the_metric_and_a_resample_follows_it(own, reference, true, given):
    values = pseudovalues([own(true, given)], SEQUENCE, 80)
    assert values.mean() == pytest.approx(reference(true, given), abs=1e-12)

    draws = np.random.default_rng(1).multinomial(80, np.ones(80) / 80, size=25)
    exact = np.array([reference(true, given, sample_weight=draw[SEQUENCE]) for draw in draws])
    assert np.std(draws @ values / 80 - exact) < 0.2 * exact.std()

    nudged = reference(true, given, sample_weight=1 + 1e-6 * (SEQUENCE == 7))
    slope = (nudged - values.mean()) / 1e-6
    assert values[7] == pytest.approx(values.mean() + 80 * slope, abs=1e-4)


def test_no_metric_is_nan():
    assert np.isnan(pseudovalues([], SEQUENCE, 80)).all()
