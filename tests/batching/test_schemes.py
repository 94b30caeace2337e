"""The orders, the quadratic cost, best fit, the ramps and reshuffled text."""

from functools import partial

import numpy as np
import pytest
import torch

import seqexp
from seqexp import BatchSampler, Bucketed, Chunked, Loader, Packed, Padded, SeqexpError, Stateful
from seqexp.batching.cutting import best_fit
from seqexp.batching.statistics import measure
from seqexp.data.cache import prepare
from seqexp.training.device import Machine
from seqexp.training.state_passing import check_steps
from seqexp.training.steps import make_step
from tests import harness

LENGTHS = np.random.default_rng(0).lognormal(3.3, 0.6, 3000).astype(int).clip(2, 200)
WINDOWED = [partial(Chunked, window=16), partial(Stateful, window=16)]
whole = pytest.mark.parametrize("kind", [Padded, Packed, Bucketed])


def steps(plan):
    return [rows.sequence.tolist() for rows in plan]


def as_entered(plan):
    return plan.lengths[np.lexsort([plan.lane, plan.entry])]


@pytest.mark.parametrize("kind", [Padded, Packed, *WINDOWED])
def test_sequences_enter_by_length_and_ties_are_drawn_anew(kind):
    up, down = (kind(batch_size=8, order=order) for order in ("ascending", "descending"))
    assert as_entered(up.plan(LENGTHS)).tolist() == sorted(LENGTHS)
    assert as_entered(down.plan(LENGTHS)).tolist() == sorted(LENGTHS, reverse=True)
    assert steps(up.plan(LENGTHS)) != steps(up.plan(LENGTHS, epoch=1))


@pytest.mark.parametrize("kind", [Padded, Packed, Bucketed, *WINDOWED])
def test_sortagrad_sorts_the_first_epoch_only(kind):
    def plan(order, epoch):
        return steps(kind(batch_size=32, order=order).plan(LENGTHS, epoch=epoch))

    assert plan("sortagrad", 0) == plan("ascending", 0) != plan("random", 0)
    assert plan("sortagrad", 1) == plan("random", 1)


def test_bucketed_orders_its_steps_by_their_longest_sequence():
    up, down, both = (
        Bucketed(max_tokens=800, order=order).plan(LENGTHS).widths
        for order in ("ascending", "descending", "alternating")
    )
    assert (np.diff(up) >= 0).all()
    assert (np.diff(down) <= 0).all()
    first, second, third = np.split(both, [len(both) // 3, 2 * len(both) // 3])
    assert all((np.diff(part) >= 0).all() for part in (first, -second, third))


@pytest.mark.parametrize(("bin_size", "bins"), [(500, 6), (5000, 2)])
def test_alternating_sorts_random_bins_up_and_down(bin_size, bins):
    shuffled = as_entered(Padded(batch_size=8).plan(LENGTHS)).reshape(bins, -1)
    expected = np.sort(shuffled)
    expected[1::2] = expected[1::2, ::-1]
    plan = Padded(batch_size=8, order="alternating", bin_size=bin_size).plan(LENGTHS)
    assert as_entered(plan).tolist() == expected.ravel().tolist()


@whole
def test_fixed_batches_come_in_a_new_order(kind):
    strategy = kind(max_tokens=800, order="fixed")
    first, second = strategy.plan(LENGTHS), strategy.plan(LENGTHS, epoch=1)
    assert steps(first) != steps(second)
    assert sorted(steps(first)) == sorted(steps(second))
    assert measure(first, second).repeated_mates == 1
    assert first.padding < 0.1


@pytest.mark.parametrize("kind", [Padded, Packed, Bucketed, *WINDOWED])
@pytest.mark.parametrize("order", ["ascending", "descending", "alternating"])
def test_an_order_keeps_the_tokens_in_a_step(kind, order):
    tokens = kind(tokens_per_step=1000, order=order).plan(LENGTHS).tokens
    assert tokens.mean() == pytest.approx(1000, 0.05)
    if kind in (Padded, Packed):
        assert np.ptp(tokens) <= 2 * LENGTHS.max()


@whole
def test_evaluation_has_no_order_and_no_ramp(kind):
    plain, other = kind(batch_size=8), kind(batch_size=8, order="sortagrad", start_size=0.5)
    assert steps(plain.evaluation_plan(LENGTHS)) == steps(other.evaluation_plan(LENGTHS))


@whole
def test_a_quadratic_cost_gives_long_sequences_fewer_rows(kind):
    strategy = kind(max_tokens=600, cost="quadratic", quadratic_length=50)
    # Lengths of 10, 50 and 150 cost 12, 100 and 600.
    assert [strategy.plan([n] * 300).rows.max() for n in (10, 50, 150)] == [50, 6, 1]
    costs = [rows.lengths * (1 + rows.lengths / 50) for rows in strategy.plan(LENGTHS.clip(0, 150))]
    assert max(c.sum() if kind is Packed else len(c) * c.max() for c in costs) <= 600
    with pytest.raises(SeqexpError, match="608 tokens at cost=quadratic, over max_tokens=600"):
        strategy.plan([151])


@whole
def test_a_quadratic_cost_evens_out_steps_of_a_mean_size(kind):
    lengths = np.repeat([10, 50], [3000, 300])
    plan = kind(tokens_per_step=500, order="ascending", cost="quadratic", quadratic_length=10)
    plan = plan.plan(lengths)
    # The 90 steps share 3000 costs of 20 and 300 of 300.
    assert len(plan) == 90
    assert (plan.widths == 50).sum() == 54


def test_best_fit_takes_the_fullest_batch_that_has_room():
    assert best_fit(np.array([5, 7, 3, 6, 4, 5, 11, 1]), 10).tolist() == [0, 1, 1, 2, 2, 0, 3, 4]


@pytest.mark.parametrize("order", ["random", "fixed"])
def test_best_fit_fills_fewer_steps_of_one_shape(order):
    plan = Packed(max_tokens=256, best_fit=True, order=order).plan(LENGTHS)
    assert np.unique(plan.shapes, axis=0).tolist() == [[1, 256]]
    assert 0 < plan.padding < 0.015
    assert len(plan) < 0.95 * len(Packed(max_tokens=256).plan(LENGTHS))


def test_a_loader_pads_best_fit_to_one_shape():
    sequences = [np.full((n, 2), n, np.float32) for n in LENGTHS[:50]]
    for batch in Loader(seqexp.corpus({"x": sequences}), Packed(max_tokens=256, best_fit=True)):
        real = np.concatenate([sequences[i] for i in batch.rows.sequence])
        assert batch["x"].shape == (256, 2)
        assert batch.offsets[-1] == len(real)
        assert np.array_equal(batch.real("x"), real)
        assert torch.equal(batch.real(batch["x"]), batch.real("x"))
        assert not batch["x"][len(real) :].any()
        x = batch["x"].requires_grad_()
        batch.padded(x).sum().backward()
        assert x.grad[:, 0].tolist() == [1] * len(real) + [0] * (256 - len(real))


def test_a_ramp_divides_the_steps_by_where_they_lie_in_the_run():
    strategy = Padded(batch_size=12, start_size=0.25, ramp_epochs=1.5)
    first, second, third = (strategy.plan([5] * 48, epoch=epoch) for epoch in range(3))
    # The full steps' shares are 2/8, 3/8, ... and then 1.
    assert first.rows.tolist() == [3] * 4 + [4] * 3 + [6] * 4
    assert second.rows.tolist() == [6] * 4 + [12] * 2
    assert third.rows.tolist() == [12] * 4


def test_a_length_warm_up_fits_in_one_epoch_of_joined_text():
    strategy = Stateful(batch_size=2, window=12, start_window=3, ramp_epochs=0.75)
    plan = strategy.plan([48, 48], joined=True)
    assert plan.widths.tolist() == [3] * 4 + [6] * 4 + [12]
    assert set(plan.rows) == {2}


def epoch_without_updates(dataset, *settings):
    """The number of steps, the total loss, and the summed gradient."""
    experiment = harness.experiment(dataset, "batching=stateful", *settings)
    data = prepare(experiment.reader)
    corpus, task = data.splits["train"], experiment.build_task(data.codec)
    step = make_step(task.train(), corpus, experiment.strategy.plan(corpus.lengths), Machine())
    loss = sum(step.backward(rows).values.sum() for rows in step.plan)
    return len(step.plan), loss, [parameter.grad for parameter in task.parameters()]


@pytest.mark.parametrize(
    "case", [("ptb", "model=transformer", "model.context=null"), ("tidigits",)]
)
def test_a_ramp_leaves_each_targets_weight_and_state(case):
    few, *full = epoch_without_updates(*case)
    many, *divided = epoch_without_updates(*case, "batching.start_size=0.25")
    assert many > few
    torch.testing.assert_close(divided, full, rtol=1e-4, atol=1e-5)


def test_a_length_warm_up_cuts_the_gradient_but_carries_the_state():
    _, loss, gradient = epoch_without_updates("ptb")
    _, warming, shorter = epoch_without_updates("ptb", "batching.start_window=1")
    torch.testing.assert_close(warming, loss)
    assert not all(map(partial(torch.allclose, atol=1e-4), shorter, gradient))


def test_joined_text_is_dealt_anew_into_the_same_steps():
    lanes = np.array([1003, 1003, 1004])
    kept = Stateful(batch_size=3, window=10, reshuffle=False).plan(lanes, joined=True)
    assert kept.lengths.tolist() == lanes.tolist()

    def steps_of_tokens(epoch):
        plan = Stateful(batch_size=3, window=10).plan(lanes, epoch=epoch, joined=True)
        assert plan.tokens.tolist() == kept.tokens.tolist()
        assert 3 < len(plan.lengths) <= 12
        offsets, step_of = plan.lengths.cumsum() - plan.lengths, np.full(lanes.sum(), -1)
        for step, rows in enumerate(plan):
            tokens = rows.by_token()
            step_of[offsets[tokens.sequence] + tokens.start] = step
        assert step_of.min() == 0
        return step_of

    assert (steps_of_tokens(0) == steps_of_tokens(1)).mean() < 0.2


@pytest.mark.parametrize(
    "strategy",
    [
        Bucketed(max_tokens=800, order="sortagrad", cost="quadratic", start_size=0.3),
        Padded(batch_size=16, order="alternating", start_size=0.2, ramp_epochs=1.5),
        Packed(max_tokens=400, order="fixed", best_fit=True),
    ],
)
def test_a_sampler_resumes(strategy):
    sampler, resumed = (BatchSampler(strategy, LENGTHS) for _ in range(2))
    batches = iter(sampler)
    seen = [next(batches) for _ in range(5)]
    resumed.load_state_dict(sampler.state_dict())
    rest = list(resumed)
    assert sorted(i for batch in seen + rest for i in batch) == list(range(len(LENGTHS)))
    assert [rest, list(resumed)] == [list(batches), list(sampler)]


def test_a_state_from_another_ramp_is_refused():
    state = BatchSampler(Padded(batch_size=8, start_size=0.5), LENGTHS).state_dict()
    with pytest.raises(SeqexpError, match="another strategy"):
        BatchSampler(Padded(batch_size=8), LENGTHS).load_state_dict(state)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Padded(batch_size=2, order="laplace"), "order must be one of random, asc"),
        (lambda: Padded(max_tokens=2, cost="cubic"), "cost must be one of linear"),
        (lambda: Padded(batch_size=2, cost="quadratic"), "with max_tokens or tokens_per_step"),
        (lambda: Chunked(max_tokens=8, window=2, cost="quadratic"), "whole sequences"),
        (lambda: Stateful(batch_size=2, window=2, order="fixed"), "whole sequences"),
        (lambda: Packed(batch_size=2, best_fit=True), "as max_tokens"),
        (lambda: Packed(max_tokens=8, best_fit=True, start_size=0.5), "start_size=null"),
        (lambda: Padded(batch_size=8, start_size=2), "must be a share"),
        (lambda: Chunked(batch_size=2, window=2, start_window=4), "over window=2"),
        (lambda: WINDOWED[1](batch_size=2, order="ascending").plan([9, 9], joined=True), "join="),
    ],
)
def test_what_cannot_be_honoured_is_refused(make, message):
    with pytest.raises(SeqexpError, match=message):
        make()


def test_a_ramp_gives_a_lone_step_no_state_to_pass():
    with pytest.raises(SeqexpError, match="would pass nothing"):
        check_steps(None, Packed(batch_size=4, start_size=0.5).plan([3] * 4))


def test_a_length_warm_up_is_refused_for_a_whole_sequence_loss():
    with pytest.raises(SeqexpError, match="start_window=null"):
        harness.experiment("tidigits", "batching=chunked", "batching.start_window=2")


@pytest.mark.parametrize(
    "setting",
    ["bin_size=5", "quadratic_length=5", "ramp_epochs=1", "start_window=2", "best_fit=true"],
)
def test_a_setting_that_does_not_act_is_named(setting, caplog):
    with caplog.at_level("INFO"):
        harness.experiment("ptb", "batching=padded", f"batching.{setting}")
    assert f"batching.{setting.partition('=')[0]} is unused" in caplog.text


def test_fixed_batches_mix_a_file_that_is_sorted_by_label():
    labels = np.repeat([0, 1], 200)
    plan = Padded(batch_size=20, order="fixed").plan(np.full(400, 7))
    assert all(0 < labels[rows.sequence].mean() < 1 for rows in plan)
