import numpy as np
import pytest
from scipy import stats

from seqexp.metrics.definitions import metric
from seqexp.reporting import intervals
from seqexp.reporting.intervals import between_seeds, over_seeds, percentiles, resampled
from seqexp.utils.randomness import generator

A, B = [0.31, 0.35, 0.30], [0.20, 0.29, 0.22]


def ends(interval):
    return pytest.approx((interval.low, interval.high))


def test_seed_intervals_are_scipys():
    a, b = dict(enumerate(A)), dict(enumerate(B))
    assert stats.ttest_1samp(A, 0).confidence_interval() == ends(over_seeds(A))
    assert stats.ttest_rel(A, B).confidence_interval() == ends(between_seeds(a, b))
    welch = stats.ttest_ind(A, B[:2], equal_var=False).confidence_interval()
    assert welch == ends(between_seeds(a, dict(enumerate(B[:2]))))


def test_one_seed_gives_no_interval():
    assert not over_seeds([0.3]).known
    assert not between_seeds({0: 0.3}, dict(enumerate(B))).known


def test_the_paired_bootstrap_agrees_with_scipys():
    random = np.random.default_rng(0)
    words = random.integers(5, 50, 400)
    hard = random.binomial(words, random.uniform(0, 0.8, 400))
    worse = hard + random.binomial(1, 0.1, 400)
    draws = resampled([("wer", {"word_errors": e, "words": words}) for e in (worse, hard)])
    ours = percentiles(0, draws[0] - draws[1])
    theirs = stats.bootstrap(
        (worse, hard, words),
        lambda a, b, n, axis: (a - b).sum(axis) / n.sum(axis),
        paired=True,
        method="percentile",
        random_state=random,
    ).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, rel=0.05)
    # Unpaired, the spread between sequences would swamp so small a difference.
    assert ours.sign == 1 and ours.high < draws[0].std()


def test_each_draw_is_the_metric_of_its_rows(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 7)
    monkeypatch.setattr(intervals, "_BLOCK", 100)
    names = ["qwk", "r2", "rmse", "perplexity", "ser", "auroc"]
    random = np.random.default_rng(0)
    table = {column: random.integers(4, size=30) for n in names for column in metric(n).columns}
    draws = generator(0, 0, "bootstrap").integers(30, size=(7, 30))
    expected = [[metric(n)({k: v[d] for k, v in table.items()}) for d in draws] for n in names]
    np.testing.assert_allclose(resampled([(name, table) for name in names]), expected, atol=1e-12)
