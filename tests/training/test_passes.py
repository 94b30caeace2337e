import pytest
import torch

from seqexp.batching.chunked import Chunked
from seqexp.batching.padded import Padded
from seqexp.batching.stateful import Stateful
from seqexp.data.cache import prepare
from seqexp.training.machine import Machine
from seqexp.training.passes import TrainingPass
from tests import harness


def epoch_gradient(strategy, *case):
    """The gradient of the mean loss over an epoch in which the weights stand still."""
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    task, corpus = experiment.build_task(data.codec), data.splits["train"]
    plan = strategy.plan(corpus.lengths)
    run = TrainingPass(task, corpus, plan, Machine(), seed=0, epoch=0)
    targets = sum(run.backward(rows).targets for rows in plan)
    assert targets == task.targets(corpus).sum()
    assert run.pending == {}
    return {name: parameter.grad / len(plan) for name, parameter in task.named_parameters()}


@pytest.mark.parametrize("case", [["ptb"], ["tidigits"], ["tidigits", "task=seq2seq"]], ids=str)
@pytest.mark.parametrize(
    "strategy", [Padded(batch_size=5), Stateful(batch_size=3, window=99)], ids=["whole", "entering"]
)
def test_a_target_weighs_the_same_in_any_batch(case, strategy):
    expected = epoch_gradient(Padded(batch_size=99), *case)
    torch.testing.assert_close(epoch_gradient(strategy, *case), expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("kind", [Chunked, Stateful])
def test_short_windows_cut_only_the_gradient_through_time(kind):
    whole = epoch_gradient(Padded(batch_size=5), "tidigits")
    windows = epoch_gradient(kind(batch_size=3, window=2), "tidigits")
    torch.testing.assert_close(windows["head.weight"], whole["head.weight"], atol=1e-6, rtol=1e-4)
    recurrent = "backbone.layers.0.weight_hh_l0"
    assert windows[recurrent].abs().max() > 0
    assert not torch.allclose(windows[recurrent], whole[recurrent], rtol=0.05)
