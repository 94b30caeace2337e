"""Promise 1: an epoch trains on every token exactly once, and what is left out is counted."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from seqexp import SeqexpError
from seqexp.batching.cutting import Order
from seqexp.batching.plan import Plan
from seqexp.config.assembly import assemble_strategy
from seqexp.data.cache import prepare
from seqexp.training import run as run_module
from seqexp.training.experiment import Experiment
from seqexp.training.trainer import Trainer
from tests import harness

STRATEGIES = harness.options("batching")


def times_trained(monkeypatch, folder, *case):
    """How often each training token reached the task with gradients on, in a real epoch."""
    experiment = harness.experiment(*case, "trainer.epochs=1")
    data = prepare(experiment.reader)
    splits = {
        name: replace(corpus, tokens={**corpus.tokens, "index": np.arange(corpus.size)})
        for name, corpus in data.splits.items()
    }
    counts = np.zeros(splits["train"].size, int)
    build = Experiment.build_task

    def note(task, inputs):
        if task.training and torch.is_grad_enabled():
            np.add.at(counts, inputs[0].real("index").numpy(), 1)

    def build_watched(self, codec):
        task = build(self, codec)
        task.register_forward_pre_hook(note)
        forward_packed = task.forward_packed

        def noted(*inputs):
            note(task, inputs)
            return forward_packed(*inputs)

        task.forward_packed = noted
        return task

    monkeypatch.setattr(run_module, "prepare", lambda reader, **_: replace(data, splits=splits))
    monkeypatch.setattr(Experiment, "build_task", build_watched)
    monkeypatch.setattr(Trainer, "_warm_up", lambda self: None)
    result = run_module.run(experiment, folder)
    return counts, result


@pytest.mark.parametrize(
    "strategy",
    [
        pytest.param(name, marks=() if name in ("bucketed", "stateful") else pytest.mark.slow)
        for name in STRATEGIES
    ],
)
@harness.each_case()
def test_every_dataset_trains_on_each_token_once(case, strategy, monkeypatch, tmp_path):
    counts, result = times_trained(monkeypatch, tmp_path, *case, f"batching={strategy}")
    assert (counts == 1).all()
    assert result["tokens"] == len(counts)
    assert result["status"] == "finished"
    assert np.isfinite(result["test"]["loss"])


@pytest.mark.parametrize("name", harness.SCHEMES)
def test_every_scheme_trains_on_each_token_once(name, monkeypatch, tmp_path):
    strategy, *settings = harness.scheme(name)
    counts, _ = times_trained(monkeypatch, tmp_path, "ptb", f"batching={strategy}", *settings)
    assert (counts == 1).all()


def test_a_plan_that_drops_its_last_step_is_caught(monkeypatch, tmp_path):
    whole = Plan.__getitem__

    def lossy(plan, step):
        return whole(plan, min(step, len(plan) - 2) if len(plan) > 5 else step)

    monkeypatch.setattr(Plan, "__getitem__", lossy)
    counts, _ = times_trained(monkeypatch, tmp_path, "ptb", "batching=padded")
    assert set(counts) == {0, 1, 2}


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(max_examples=60, deadline=None)
@given(
    lengths=st.lists(st.integers(0, 40), max_size=60),
    size=st.one_of(
        st.tuples(st.just("batch_size"), st.integers(1, 70)),
        st.tuples(st.just("max_tokens"), st.integers(40, 400)),
        st.tuples(st.just("tokens_per_step"), st.integers(1, 400)),
    ),
    window=st.integers(1, 40),
    seed=st.integers(0, 3),
)
def test_any_plan_serves_each_sequence_in_order_in_one_lane(strategy, lengths, size, window, seed):
    config = harness.config("ptb", f"batching={strategy}")
    config["batching"] |= {"batch_size": None, "window": window, size[0]: size[1]}
    plan = assemble_strategy(config).plan(lengths, seed, epoch=1)

    reached, holder, positions = {}, {}, 0
    for step, rows in enumerate(plan):
        assert 0 < len(rows) == len(set(rows.lane)) == plan.rows[step]
        assert rows.lengths.sum() == plan.tokens[step]
        assert rows.lengths.max() == plan.widths[step]
        held = rows.lengths.sum() if strategy == "packed" else len(rows) * rows.lengths.max()
        positions += held
        if size[0] == "batch_size":
            assert len(rows) <= size[1]
        if size[0] == "max_tokens":
            assert held <= size[1]
        for sequence, start, stop, lane in zip(
            rows.sequence, rows.start, rows.stop, rows.lane, strict=True
        ):
            assert start == reached.get(sequence, 0)
            assert start == 0 or holder[lane] == (sequence, step - 1)
            reached[sequence], holder[lane] = stop, (sequence, step)
    assert reached == dict(enumerate(lengths))
    assert plan.padding == pytest.approx(1 - sum(lengths) / positions if positions else 0)


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(max_examples=80, deadline=None)
@given(
    lengths=st.lists(st.integers(0, 20), max_size=40),
    size=st.sampled_from([("batch_size", 5), ("max_tokens", 60), ("tokens_per_step", 30)]),
    options=st.fixed_dictionaries(
        {
            "order": st.sampled_from(get_args(Order)),
            "cost": st.sampled_from(["linear", "linear", "quadratic"]),
            "best_fit": st.booleans(),
            "start_size": st.sampled_from([None, 0.1, 0.5]),
            "start_window": st.sampled_from([None, 1, 3]),
        }
    ),
    epoch=st.integers(0, 1),
)
def test_any_scheme_serves_each_token_in_order_in_one_lane(strategy, lengths, size, options, epoch):
    config = harness.config("ptb", f"batching={strategy}")
    config["batching"] |= {"batch_size": None, size[0]: size[1], "window": 7, **options}
    config["batching"] |= {"bin_size": 6, "quadratic_length": 10, "ramp_epochs": 1.5}
    try:
        plan = assemble_strategy(config).plan(lengths, epoch=epoch)
    except SeqexpError:
        reject()

    reached, holder = {}, {}
    for step, rows in enumerate(plan):
        assert 0 < len(rows) == len(set(rows.lane)) == plan.rows[step]
        assert (rows.lengths.sum(), rows.lengths.max()) == (plan.tokens[step], plan.widths[step])
        assert size[0] != "max_tokens" or plan.positions[step] <= size[1]
        for sequence, start, stop, lane in zip(
            rows.sequence, rows.start, rows.stop, rows.lane, strict=True
        ):
            assert start == reached.get(sequence, 0)
            assert holder[lane] == sequence if start else sequence not in reached
            reached[sequence], holder[lane] = stop, sequence
    assert reached == dict(enumerate(lengths))


@pytest.mark.parametrize("dataset", harness.options("dataset"))
def test_a_length_limit_is_counted_and_spares_evaluation(dataset):
    full = prepare(harness.experiment(dataset).reader).splits
    limit = int(np.median(full["train"].lengths))
    limited = prepare(harness.experiment(dataset, f"dataset.max_length={limit}").reader)

    lost = full["train"].size - limited.splits["train"].size
    assert lost == limited.notes["train"]["tokens dropped by max_length"] > 0
    assert limited.splits["train"].lengths.max() <= limit
    for split in ("valid", "test"):
        assert limited.splits[split].lengths.tolist() == full[split].lengths.tolist()
