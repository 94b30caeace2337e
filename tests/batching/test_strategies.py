from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqexp import Bucketed, Packed, Padded, SeqexpError
from seqexp.batching.chunked import Chunked
from seqexp.batching.edges import equal_count_edges, optimal_edges
from seqexp.batching.stateful import Stateful

LENGTHS = np.random.default_rng(0).lognormal(3.3, 0.6, 3000).astype(int).clip(2, 200)
ALL = {
    "padded": Padded,
    "packed": Packed,
    "bucketed": Bucketed,
    "chunked": lambda **size: Chunked(window=16, **size),
    "stateful": lambda **size: Stateful(window=16, **size),
}
every_strategy = pytest.mark.parametrize("make", ALL.values(), ids=ALL)


def steps(plan):
    return [rows.sequence.tolist() for rows in plan]


@every_strategy
@pytest.mark.parametrize("tokens", [100, 300, 1000])
def test_tokens_per_step_gives_every_strategy_the_same_mean(make, tokens):
    steps = [len(make(tokens_per_step=tokens).plan(LENGTHS, epoch=epoch)) for epoch in range(5)]
    assert LENGTHS.sum() / np.mean(steps) == pytest.approx(tokens, 0.05)


@every_strategy
def test_tokens_per_step_holds_for_large_steps_and_a_long_tail(make):
    lengths = np.random.default_rng(0).lognormal(3.5, 1, 200_000).astype(int).clip(1, 1500)
    assert make(tokens_per_step=10_000).plan(lengths).tokens.mean() == pytest.approx(10_000, 0.05)


@every_strategy
def test_batches_depend_on_seed_and_epoch_but_not_on_their_sum(make):
    strategy = make(batch_size=32)
    plans = [steps(strategy.plan(LENGTHS, *key)) for key in [(0, 0), (0, 1), (1, 0), (0, 0)]]
    assert plans[0] == plans[3]
    for one, other in combinations(plans[:3], 2):
        assert len(set(map(frozenset, one)) & set(map(frozenset, other))) < len(one) / 10


@every_strategy
def test_lengths_show_no_trend_across_an_epoch(make):
    plan = make(batch_size=8).plan(LENGTHS)
    assert abs(np.corrcoef(plan.entry, LENGTHS)[0, 1]) < 0.15


@every_strategy
def test_a_budget_is_mostly_used(make):
    plan = make(max_tokens=800).plan(LENGTHS)
    assert 700 < plan.positions.max() <= 800


@pytest.mark.parametrize("size", [{"batch_size": 32}, {"tokens_per_step": 500}])
def test_packed_has_the_steps_of_padded_without_their_padding(size):
    packed, padded = (kind(**size).plan(LENGTHS, 3, 1) for kind in (Packed, Padded))
    assert steps(packed) == steps(padded)
    assert packed.padding == 0 < padded.padding


def test_a_packed_step_takes_sequences_while_their_real_tokens_fit():
    plan = Packed(max_tokens=400).plan(LENGTHS)
    following = np.array([LENGTHS[step[0]] for step in steps(plan)[1:]])
    assert plan.tokens.max() <= 400 < (plan.tokens[:-1] + following).min()


@pytest.mark.parametrize("kind", [Padded, Packed, Bucketed])
def test_a_sequence_over_the_budget_is_refused_in_training_and_runs_alone_in_evaluation(kind):
    lengths = [3, 50, 4, 3]
    with pytest.raises(SeqexpError, match="Sequence 1 has 50 tokens, over max_tokens=10"):
        kind(max_tokens=10).plan(lengths)
    served = steps(kind(max_tokens=10).evaluation_plan(lengths))
    assert [1] in served
    assert sorted(i for step in served for i in step) == [0, 1, 2, 3]


def test_a_fixed_length_counts_against_the_budget():
    plan = Padded(max_tokens=20, pad_to=10).plan([1, 2, 3, 4])
    assert (plan.rows.tolist(), plan.widths.tolist(), plan.padding) == ([2, 2], [10, 10], 0.75)
    with pytest.raises(SeqexpError, match="over pad_to=10"):
        Padded(batch_size=2, pad_to=10).plan([11])


def test_chunked_waits_for_the_longest_row_and_stateful_does_not():
    lengths = [8, 2, 2, 2, 2]
    for seed in range(5):
        chunked = Chunked(batch_size=2, window=2).plan(lengths, seed)
        stateful = Stateful(batch_size=2, window=2).plan(lengths, seed)
        assert len(chunked) == 6
        assert (np.diff(stateful.rows) <= 0).all()


def positions(lengths, edges):
    return np.asarray(edges)[np.searchsorted(edges, lengths)].sum()


@given(st.lists(st.integers(1, 12), min_size=1, max_size=30), st.integers(1, 4))
def test_optimal_edges_match_an_exhaustive_search(lengths, buckets):
    *lower, top = sorted(set(lengths))
    choices = combinations(lower, min(buckets - 1, len(lower)))
    least = min(positions(lengths, [*choice, top]) for choice in choices)
    assert positions(lengths, optimal_edges(np.array(lengths), buckets)) == least


def test_default_buckets_keep_padding_low_on_many_distinct_lengths():
    lengths = np.random.default_rng(0).lognormal(5.3, 0.6, 200_000).astype(int).clip(20, 2000)
    assert Bucketed(max_tokens=8000).plan(lengths).padding < 0.025


def test_equal_count_edges():
    assert equal_count_edges(np.arange(1, 101), 4).tolist() == [25, 50, 75, 100]


def test_explicit_edges_keep_their_buckets_apart_and_lose_no_longer_sequence():
    plan = Bucketed(batch_size=16, edges=[10, 30]).plan(LENGTHS)
    assert all(len(set(np.searchsorted([10, 30], rows.lengths))) == 1 for rows in plan)
    assert plan.tokens.sum() == LENGTHS.sum()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Padded(), "exactly one"),
        (lambda: Padded(batch_size=2, max_tokens=9), "not batch_size and max_tokens"),
        (lambda: Padded(batch_size=0), "above 0"),
        (lambda: Bucketed(batch_size=2, edges=[5, 3]), "rising"),
        (lambda: Stateful(max_tokens=8, window=16), "over max_tokens"),
        (lambda: Padded(batch_size=2).plan([1.5]), "whole number"),
        (lambda: Padded(batch_size=2).plan([-1]), "0 or more"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(SeqexpError, match=message):
        make()
