from itertools import combinations

import numpy as np
import pytest

from seqexp import Bucketed, Padded
from seqexp.batching.chunked import Chunked
from seqexp.batching.stateful import Stateful
from seqexp.batching.statistics import measure, repeated_mates

LENGTHS = np.random.default_rng(0).integers(0, 40, 200)


def pairs(plan):
    return {pair for rows in plan for pair in combinations(sorted(rows.sequence), 2)}


@pytest.mark.parametrize(
    "strategy",
    [
        Padded(batch_size=16),
        Bucketed(max_tokens=200),
        Chunked(tokens_per_step=60, window=8),
        Stateful(batch_size=12, window=8),
    ],
)
def test_the_figures_are_those_of_the_steps_themselves(strategy):
    plan, following = strategy.plan(LENGTHS), strategy.plan(LENGTHS, epoch=1)
    shapes = [(len(rows), rows.lengths.max()) for rows in plan]
    found = measure(plan, following)
    assert (found.steps, found.shapes) == (len(shapes), len(set(shapes)))
    assert found.largest == max(shapes, key=np.prod)
    assert found.tokens_per_step == pytest.approx(LENGTHS.sum() / len(shapes))
    assert found.padding == pytest.approx(1 - LENGTHS.sum() / np.prod(shapes, axis=1).sum())
    assert found.repeated_mates == len(pairs(plan) & pairs(following)) / len(pairs(plan))


def test_a_billion_pairs_are_sampled():
    strategy, lengths = Padded(batch_size=20_000), np.ones(100_000, int)
    mates = repeated_mates(strategy.plan(lengths), strategy.plan(lengths, epoch=1))
    assert mates == pytest.approx(1 / 5, abs=0.003)


def test_lone_rows_have_no_mates():
    plan = Padded(batch_size=1).plan(LENGTHS)
    assert repeated_mates(plan, plan) is None
