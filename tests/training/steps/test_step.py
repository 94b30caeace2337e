import pytest
import torch

from seqexp import Dropout, SeqexpError
from seqexp.batching.chunked import Chunked
from seqexp.batching.padded import Padded
from seqexp.batching.stateful import Stateful
from seqexp.data.cache import prepare
from seqexp.models.lstm import LSTM
from seqexp.tasks.heads.ctc import CTCHead
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.tasks.pooling import mean_and_last
from seqexp.training.device import Machine
from seqexp.training.run import run
from seqexp.training.steps import make_step
from tests import harness


def epoch_gradient(strategy, *case):
    """The gradient of the mean loss over an epoch in which the weights stand still."""
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    task, corpus = experiment.build_task(data.codec), data.splits["train"]
    plan = strategy.plan(corpus.lengths)
    epoch = make_step(task, corpus, plan, Machine(), seed=0, epoch=0)
    targets = sum(epoch.backward(rows).targets for rows in plan)
    assert targets == task.objective.targets(corpus).sum()
    assert not epoch.state_dict().get("pending")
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
    torch.testing.assert_close(
        windows["head.output.weight"], whole["head.output.weight"], atol=1e-6, rtol=1e-4
    )
    recurrent = "backbone.layers.0.weight_hh_l0"
    assert windows[recurrent].abs().max() > 0
    assert not torch.allclose(windows[recurrent], whole[recurrent], rtol=0.05)


def test_a_ctc_window_moves_its_present_outputs_towards_the_alignment_found_on_entry():
    """With PyTorch's CTC the outputs would be those on entry too, and short windows overshoot."""
    experiment = harness.experiment("tidigits", "dataset.delay=0")
    data = prepare(experiment.reader)
    corpus = data.splits["train"]
    plan = Chunked(batch_size=len(corpus), window=2).plan(corpus.lengths)
    first, second, *_ = plan

    def second_gradient(bias):
        task = experiment.build_task(data.codec)
        task.head.output.weight.data.zero_()
        task.head.output.bias.data.zero_()
        epoch = make_step(task, corpus, plan, Machine(), seed=0, epoch=0)
        epoch.backward(first)
        task.zero_grad()
        task.head.output.bias.data += bias
        epoch.backward(second)
        return task.head.output.bias.grad / (epoch.weight * second.lengths.sum())

    bias = torch.linspace(-1, 1, len(data.codec.symbols))
    moved = second_gradient(bias) - second_gradient(0)
    torch.testing.assert_close(moved, bias.softmax(0) - 1 / len(bias))


@pytest.mark.parametrize("spoil", [torch.mean, lambda losses: losses + losses[:, None]])
@pytest.mark.parametrize("strategy", [Padded(batch_size=5), Stateful(batch_size=3, window=2)])
@pytest.mark.parametrize(("dataset", "task"), [("ptb", NextSymbolHead), ("tidigits", CTCHead)])
def test_a_loss_of_the_wrong_shape_is_refused(dataset, task, strategy, spoil, monkeypatch):
    loss = task.loss
    monkeypatch.setattr(task, "loss", lambda *arguments: spoil(loss(*arguments)))
    with pytest.raises(SeqexpError, match="one loss for each"):
        epoch_gradient(strategy, dataset)


class Thinning(LSTM):
    """Keeps every third token, so that the rows of one window have outputs of several lengths."""

    def forward(self, x, lengths, state=None):
        seen, state = state or (torch.zeros_like(lengths), None)
        y, _, state = super().forward(x, lengths, state)
        first = -seen % 3
        places = (first[:, None] + 3 * torch.arange(x.shape[1])).clamp(max=x.shape[1] - 1)
        kept = y.take_along_dim(places[..., None], 1)
        return kept, (lengths - first + 2) // 3, (seen + lengths, state)


@pytest.mark.parametrize("backbone", [LSTM, Thinning])
@pytest.mark.parametrize("size", [{"batch_size": 3}, {"max_tokens": 12}], ids=["once", "pieces"])
def test_each_window_gets_its_own_part_of_the_gradient(backbone, size, monkeypatch):
    """A weight after the recurrence has the whole sequence's gradient, whatever the windows."""
    case = "tidigits", f"model._target_={backbone.__module__}.{backbone.__name__}"
    monkeypatch.setattr(
        CTCHead, "loss", lambda _, y, n, batch: mean_and_last(y, n).sin().sum(dim=1)
    )
    whole = epoch_gradient(Padded(batch_size=5), *case, "model.dropout=0")
    windows = epoch_gradient(Stateful(window=4, **size), *case, "model.dropout=0")
    torch.testing.assert_close(
        windows["head.output.weight"], whole["head.output.weight"], atol=1e-6, rtol=1e-4
    )


def test_no_pass_of_a_whole_sequence_loss_exceeds_the_budget(tmp_path, monkeypatch):
    forward, sizes = LSTM.forward, []

    def watched(self, x, lengths, state=None):
        sizes.append(x.shape[0] * x.shape[1])
        return forward(self, x, lengths, state)

    monkeypatch.setattr(LSTM, "forward", watched)
    budget = ["batching=stateful", "batching.batch_size=null", "batching.max_tokens=12"]
    run(harness.experiment("tidigits", *budget), tmp_path)
    assert max(sizes) == 12
    sizes.clear()
    run(harness.experiment("tidigits", *budget, "trainer.accumulate=3"), tmp_path / "parts")
    assert max(sizes) == 4


@pytest.mark.parametrize("merges", [False, True])
def test_a_backbone_sees_more_than_a_window_only_if_it_says_that_it_can(merges, monkeypatch):
    forward, widths = LSTM.forward, []

    def watched(self, x, lengths, state=None):
        widths.append(x.shape[1])
        return forward(self, x, lengths, state)

    monkeypatch.setattr(LSTM, "forward", watched)
    monkeypatch.setattr(LSTM, "merges_windows", merges)
    epoch_gradient(Stateful(batch_size=3, window=2), "tidigits")
    assert (max(widths) > 2) == merges


class Locked(LSTM):
    """Drops the same units all along a window."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.locked = Dropout(0.5)

    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y * self.locked(torch.ones_like(y[:, 0]))[:, None], lengths, state


def test_windows_that_each_have_one_mask_are_not_merged(monkeypatch):
    case = Stateful(batch_size=3, window=4), "tidigits", f"model._target_={__name__}.Locked"
    inherited = epoch_gradient(*case)
    monkeypatch.setattr(Locked, "merges_windows", False)
    torch.testing.assert_close(inherited, epoch_gradient(*case))


def test_a_process_that_has_had_no_rows_leaves_the_saved_state_of_the_others():
    experiment = harness.experiment("ptb")
    data = prepare(experiment.reader)
    task, corpus = experiment.build_task(data.codec), data.splits["train"]
    plan = Stateful(batch_size=1, window=2).plan(corpus.lengths)
    busy, idle, resumed = (make_step(task, corpus, plan, Machine(), 0, 0) for _ in range(3))
    busy.backward(plan[0])
    resumed.load_state_dict([busy.state_dict(), idle.state_dict()])
    torch.testing.assert_close(resumed.lanes.state, busy.lanes.state)


@pytest.mark.parametrize("dataset", ["ptb", "tidigits"])
def test_without_carry_only_evaluation_has_state(dataset, tmp_path, monkeypatch):
    forward, with_state = LSTM.forward, set()

    def watched(self, x, lengths, state=None):
        if state is not None:
            with_state.add("training" if self.training else "evaluation")
        return forward(self, x, lengths, state)

    monkeypatch.setattr(LSTM, "forward", watched)
    run(harness.experiment(dataset, "batching=stateful", "batching.carry=false"), tmp_path)
    assert with_state == {"evaluation"}


@pytest.mark.parametrize("dataset", ["ptb", "tidigits"])
@pytest.mark.parametrize("strategy", [Padded(batch_size=5), Stateful(batch_size=3, window=2)])
def test_a_backbones_own_loss_counts_each_real_token_once(dataset, strategy, monkeypatch):
    forward = LSTM.forward

    def penalised(self, x, lengths, state=None):
        self.add_loss(self.layers[0].bias_hh_l0[0].expand(x.shape[:2]), lengths)
        return forward(self, x, lengths, state)

    name = "backbone.layers.0.bias_hh_l0"
    plain = epoch_gradient(strategy, dataset)[name][0]
    monkeypatch.setattr(LSTM, "forward", penalised)
    experiment = harness.experiment(dataset)
    data = prepare(experiment.reader)
    corpus = data.splits["train"]
    expected = corpus.size / experiment.build_task(data.codec).objective.targets(corpus).sum()
    assert (epoch_gradient(strategy, dataset)[name][0] - plain).item() == pytest.approx(
        expected, 1e-4
    )
