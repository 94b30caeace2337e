from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.models.backbone import map_state
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import Machine
from seqexp.training.run import run
from seqexp.training.steps import make_step
from tests import harness
from tests.contracts import test_scale as scale
from tests.contracts.test_reproducibility import run_with_snapshots
from tests.training.test_lanes import Cache

PASSING = "trainer.state_passing=0.7"


def first_epoch(experiment, chance, seed=0):
    data = prepare(experiment.reader)
    task, corpus = experiment.build_task(data.codec), data.splits["train"]
    plan = experiment.strategy.plan(corpus.lengths)
    return make_step(task, corpus, plan, Machine(accumulate=2), seed, state_passing=chance)


def fresh_sequences(epoch):
    batches = (collate(epoch.corpus, rows, seed=epoch.loader.seed) for rows in epoch.plan)
    return {s for b in batches for s in b.rows.sequence[epoch.lanes.host_work()[0](b)["fresh"]]}


@pytest.mark.parametrize(
    "case",
    [
        ("ptb", "batching=padded"),
        ("ptb", "batching=packed"),
        ("ptb", "batching=packed", "model=transformer"),
        ("tidigits", "batching=bucketed"),
        ("tidigits", "batching=packed"),
    ],
    ids=" ".join,
)
def test_the_gradient_is_that_of_each_sequence_alone_from_its_lanes_last_state(case):
    epoch = first_epoch(harness.experiment(*case, "model.dropout=0"), 0.7)
    task, corpus, fresh = epoch.task, epoch.corpus, fresh_sequences(epoch)
    assert 0 < len(fresh) < len(corpus) / 2

    for rows in epoch.plan:
        for part in epoch.loader.parts(rows):
            epoch.backward(part)
    found = [parameter.grad for parameter in task.parameters()]
    task.zero_grad()

    states = {}
    for rows in epoch.plan:
        for sequence, lane in zip(rows.sequence, rows.lane, strict=True):
            batch = collate(corpus, Rows.whole(np.array([sequence]), corpus.lengths))
            y, lengths, state = task(batch, None if sequence in fresh else states.get(lane))
            loss = (
                task.objective.loss(y[0], batch)
                if case[0] == "ptb"
                else task.objective.loss(y, lengths, batch)
            )
            (loss.sum() * epoch.weight).backward()
            states[lane] = map_state(torch.Tensor.detach, state)
    torch.testing.assert_close(found, [p.grad for p in task.parameters()], rtol=1e-3, atol=1e-4)


def test_the_seed_picks_the_sequences_that_start_afresh():
    experiment = harness.experiment("ptb")
    one, same, other = (fresh_sequences(first_epoch(experiment, 0.5, s)) for s in (0, 0, 1))
    assert one == same != other
    assert not fresh_sequences(first_epoch(experiment, 1))


def test_an_encoders_state_stays_with_its_sequence():
    epoch = first_epoch(harness.experiment("handwriting", "task=synthesis"), 1)
    for rows in (epoch.plan[0], epoch.plan[1]):
        for part in epoch.loader.parts(rows):
            epoch.backward(part)
    (_, place_in_the_text), (hidden, *_) = epoch.lanes.state.values()
    assert not place_in_the_text.any() and hidden[0].any()


@pytest.mark.parametrize("strategy", ["bucketed", "packed"])
def test_it_changes_the_weights_and_survives_a_resume(strategy, tmp_path, monkeypatch):
    case = ["ptb", f"batching={strategy}", "trainer.checkpoint_every=4"]
    experiment = harness.experiment(*case, PASSING)
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    assert {run(experiment, s)["weights_sha256"] for s in snapshots} == {whole["weights_sha256"]}
    run(harness.experiment(*case), tmp_path / "fresh")
    with pytest.raises(AssertionError, match="not close"):
        scale.agree(*(Checkpoints(tmp_path / n).load_last()["weights"] for n in ("whole", "fresh")))


@pytest.mark.slow
def test_accumulation_and_processes_change_no_result(tmp_path):
    """The processes take over lanes that hold state."""
    scale.alone(tmp_path / "whole", "ptb", "packed", PASSING)
    case = ["ptb", scale.DATASETS["ptb"], *scale.SWEEP, "batching=packed", PASSING]
    run(harness.experiment(*case, "trainer.accumulate=2", "trainer.max_steps=5"), tmp_path / "run")
    scale.torchrun(2, [f"resume={tmp_path / 'run'}", "trainer.max_steps=20"], tmp_path)
    scale.agree(scale.outcome(tmp_path / "run"), scale.outcome(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model=bilstm"], "model=bilstm carries no state"),
        (["batching=stateful"], "last window. Use batching=packed"),
        (["batching=padded", "batching.pad_to=999"], "padding of batching.pad_to"),
    ],
)
def test_what_cannot_be_right_is_refused_before_the_data_is_read(settings, message, tmp_path):
    experiment = harness.experiment("tidigits", "dataset.root=nowhere", PASSING, *settings)
    with pytest.raises(SeqexpError, match=message):
        run(experiment, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_run_that_would_pass_nothing_is_refused(tmp_path):
    class Forgetful(Cache):
        def forward(self, x, lengths, state=None):
            return self.embed(x), lengths, None

    with pytest.raises(SeqexpError, match="returns no state"):
        run(replace(harness.experiment("ptb", PASSING), backbone=partial(Forgetful)), tmp_path)
    with pytest.raises(SeqexpError, match="An epoch is one step"):
        run(
            harness.experiment("ptb", PASSING, "batching=padded", "batching.batch_size=99"),
            tmp_path,
        )


def test_its_run_is_evaluated_under_any_strategy(cli, tmp_path):
    run(harness.experiment("ptb", PASSING, "trainer.epochs=1"), tmp_path / "run")
    assert cli("evaluate", "run", "batching=chunked").code == 0
