"""A step that is divided along time, with models and settings that the contract does not cover."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import seqexp
from seqexp.config.assembly import assemble
from seqexp.data.cache import prepare
from seqexp.training.device import Machine
from seqexp.training.division import Division
from seqexp.training.evaluation import score
from seqexp.training.memory import peak_tensor_bytes
from seqexp.training.run import run
from seqexp.training.steps import Step, make_step
from tests import harness
from tests.checks import gallery, gradient_gallery
from tests.contracts.test_scale import assert_same_step, built, first_steps
from tests.training.steps.test_packed import stretched
from tests.training.test_quick_check import Undeclared

CPU = torch.device("cpu")


class Penalised(gallery.Recurrent):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        self.add_loss(y.square().sum(dim=-1), lengths)
        return y, lengths, state


class Dropping(gallery.Recurrent):
    """It has one mask for all of a row's tokens, and one for each token inside a checkpoint."""

    def __init__(self, input_size):
        super().__init__(input_size)
        self.dropout = seqexp.Dropout(0.3)

    def forward(self, x, lengths, state=None):
        mask = self.dropout(torch.ones_like(x[:, 0]))
        y, lengths, state = super().forward(x * mask[:, None], lengths, state)
        return checkpoint(self.dropout, y, use_reentrant=False), lengths, state


class DrawsFromPyTorch(gallery.Recurrent):
    def forward(self, x, lengths, state=None):
        noisy = nn.functional.dropout(x, 0.5, self.training)
        self.seen = [*getattr(self, "seen", []), noisy.detach()]
        return super().forward(noisy, lengths, state)


class KeepsEveryFifth(gallery.Subsampling):
    def forward(self, x, lengths, state=None):
        y = self.recur(self.dropout(self.embed(x)[:, ::5]), state)
        return y, (lengths + 4) // 5, y[:, -1]


class ShiftsItsTargets(Undeclared):
    """This is sound as long as a row holds its whole sequence."""

    def loss(self, y, batch):
        following = nn.functional.pad(batch["inputs"][:, 1:], (0, 1))
        return (y[:, 0] - batch.real(following)) ** 2


def with_backbone(kind, *case):
    return replace(harness.experiment(*case), backbone=partial(kind))


def with_a_shifting_loss(*case):
    return assemble(harness.config(*case) | {"task": {"_target_": f"{__name__}.ShiftsItsTargets"}})


@pytest.mark.parametrize("dataset", ["ptb", "tidigits", "arrays"])
@pytest.mark.parametrize("kind", [Penalised, Dropping, gallery.HasAStateThatGrows])
def test_a_users_backbone(kind, dataset):
    assert_same_step(with_backbone(kind, dataset), Division(4))


@pytest.mark.parametrize("dataset", ["tidigits", "arrays"])
def test_a_backbone_that_subsamples(dataset):
    assert_same_step(with_backbone(gallery.Subsampling, dataset), Division(4))


def test_dropout_follows_any_stride():
    assert_same_step(with_backbone(KeepsEveryFifth, "arrays"), Division(5))


def test_both_passes_draw_the_same_numbers_and_no_two_windows_do():
    experiment = with_backbone(DrawsFromPyTorch, "tidigits", "batching.batch_size=1")
    task, corpus = built(experiment)
    plan = experiment.strategy.plan(corpus.lengths)
    first_steps(task, corpus, plan, Division(2), count=1)
    masks, count = [each != 0 for each in task.backbone.seen], -(-plan.widths[0] // 2)
    first, second = masks[-2 * count : -count], masks[-count:]
    torch.testing.assert_close(first, second[::-1])
    assert not first[0].equal(first[1])


@pytest.mark.parametrize(
    "settings",
    [["batching=stateful", "batching.window=7"], ["batching=padded", "trainer.state_passing=0.8"]],
    ids=["within a truncation window", "state passing"],
)
def test_the_state_reaches_the_next_step(settings):
    assert_same_step(harness.experiment("ptb", *settings), Division(3))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("dataset", ["ptb", "tidigits"])
def test_half_precision_changes_it_only_by_its_rounding(dataset, precision):
    experiment = harness.experiment(dataset, "model=mamba2", f"trainer.precision={precision}")
    assert_same_step(experiment, Division(4), tolerance=0.03)


def peak(case, tokens, window):
    experiment = harness.experiment(*case, "batching=padded", "model.hidden_size=32")
    task, corpus = built(experiment)
    corpus = stretched(corpus, [tokens, tokens // 2])
    plan = experiment.strategy.plan(corpus.lengths)
    step = make_step(task, corpus, plan, Machine(), division=Division(window))
    step.backward(step.loader.parts(plan[0])[0])
    return peak_tensor_bytes(lambda: [*map(step.backward, step.loader.parts(plan[0]))], CPU)


@pytest.mark.parametrize("case", [("ptb",), ("arrays", "model=lstm")], ids=["tokens", "pooled"])
def test_memory_is_that_of_a_window(case):
    assert peak(case, 4096, 128) < min(1.5 * peak(case, 512, 128), peak(case, 4096, None) / 10)


def test_full_attention_shares_one_cache():
    case = "ptb", "model=transformer", "model.context=null"
    assert peak(case, 512, 16) < 2.2 * peak(case, 256, 16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model=bilstm"], "model=bilstm this run needs each sequence whole"),
        (["batching=stateful"], "stale gradients, which trainer.recompute_window cannot"),
    ],
)
def test_what_cannot_be_exact_is_refused(settings, message):
    with pytest.raises(seqexp.SeqexpError, match=message):
        harness.experiment("tidigits", "trainer.recompute_window=2", *settings)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (gallery.Subsampling, "Make trainer.recompute_window a multiple"),
        (gallery.IgnoresTheState, "loses its state"),
        (gradient_gallery.DetachesWhatItReturns, "no exact gradient through its state"),
    ],
)
def test_so_is_a_users_backbone_that_would_give_another_gradient(kind, message, tmp_path):
    with pytest.raises(seqexp.SeqexpError, match=message):
        run(with_backbone(kind, "tidigits", "trainer.recompute_window=3"), tmp_path)


def test_so_is_a_loss_that_windows_would_change(tmp_path):
    with pytest.raises(seqexp.SeqexpError, match="must not read its neighbours"):
        run(with_a_shifting_loss("ptb", "trainer.recompute_window=3"), tmp_path)


def test_evaluation_refuses_a_window_that_breaks_the_stride():
    experiment = with_backbone(gallery.Subsampling, "tidigits")
    with pytest.raises(seqexp.SeqexpError, match="a multiple of its factor"):
        score(*built(experiment), experiment.strategy, Machine(recompute_window=3))


@pytest.mark.parametrize("strategy", ["padded", "packed"])
def test_the_padding_that_is_reported_is_that_of_the_windows(monkeypatch, strategy):
    seen, forward = [], Step.forward

    def counting(step, batch, state):
        if torch.is_grad_enabled():
            seen.append(len(batch) * batch.width)
        return forward(step, batch, state)

    experiment = harness.experiment("ptb", f"batching={strategy}")
    data = prepare(experiment.reader)
    train, task = data.splits["train"], experiment.build_task(data.codec)
    plan = experiment.strategy.plan(train.lengths)
    step = make_step(task, train, plan, Machine(CPU), division=Division(2))
    monkeypatch.setattr(Step, "forward", counting)
    for part in step.loader.parts(plan[0]):
        step.backward(part)
    assert step.loader.positions(0) == sum(seen) < plan.rows[0] * plan.widths[0]
