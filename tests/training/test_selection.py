"""Which checkpoint a small validation split keeps, and when it stops a run."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from seqexp.metrics.definitions import summarise
from seqexp.training.evaluation import Evaluation
from seqexp.training.progress import Progress


def kept(progress, losses, targets=1, level=0.05, margin=0):
    outputs = {"loss": np.multiply(losses, targets), "targets": np.full(len(losses), targets)}
    valid = Evaluation({}, outputs, summarise([], outputs))
    return bool(progress.record_validation(valid, "loss", level, margin, True))


def test_a_later_checkpoint_is_dropped_where_a_paired_t_test_finds_it_worse():
    random, verdicts = np.random.default_rng(0), []
    for _ in range(50):
        before, progress = random.uniform(1, 2, 6), Progress()
        after = before + random.normal(0.3, 0.4, 6)
        kept(progress, before)
        verdicts.append(kept(progress, after))
        assert verdicts[-1] == (ttest_rel(after, before, alternative="greater").pvalue > 0.05)
    assert 10 < sum(verdicts) < 40


def test_slow_overfitting_is_measured_from_the_best_and_uses_up_the_patience():
    progress, noise = Progress(), np.array([0.5, -0.5, 0.5, -0.5, 0])
    verdicts = [kept(progress, 1 + 0.2 * n + noise * (n > 0)) for n in range(6)]
    assert verdicts == [True, True, True, False, False, False]
    assert (progress.stale_validations, progress.best["loss"]) == (3, 1)


@pytest.mark.parametrize(
    ("sequences", "targets", "keeps"),
    [
        (99, 1, True),
        (100, 1, False),
        (4, 2499, True),
        (4, 2500, False),
        (1, 99, True),
        (1, 100, False),
    ],
)
def test_a_large_split_is_trusted_as_it_is(sequences, targets, keeps):
    progress, later = Progress(), np.ones(sequences)
    kept(progress, later, targets)
    later[0] += 0.1
    assert kept(progress, later, targets) == keeps


def test_without_a_level_any_lead_counts():
    progress = Progress()
    kept(progress, [1.0, 2.0])
    assert kept(progress, [1.1, 2.0])
    assert not kept(progress, [1.1, 2.0], level=None)


def test_a_loss_that_is_not_finite_is_never_within_the_error():
    progress = Progress()
    kept(progress, [1.0, 2.0])
    assert not kept(progress, [1.0, np.nan])


def test_a_margin_keeps_a_checkpoint_that_is_surely_but_slightly_worse():
    progress, losses = Progress(), np.linspace(1, 2, 500)
    verdicts = [kept(progress, factor * losses, margin=0.05) for factor in (1, 1.04, 1.06)]
    assert verdicts == [True, True, False]
