from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import seqexp
from seqexp import Chunked, Padded
from seqexp.checks.task import check_task
from seqexp.data.cache import prepare
from seqexp.models.dropout import Dropout, find_layouts, keyed, replaying
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.training.device import Machine
from seqexp.training.lanes import Lanes
from seqexp.training.steps import make_step
from tests import harness

# The trial passes compute no gradient, and a reentrant checkpoint warns of that.
pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")

WHOLE = Padded(batch_size=3)


def test_keyed_masks_have_the_right_rate_and_are_independent_across_calls_and_tokens():
    keys = torch.randint(1 << 31, (50, 40), generator=torch.Generator().manual_seed(0))
    dropout, ones = Dropout(0.25), torch.ones(50, 40, 64)
    with keyed(keys):
        first, second = dropout(ones), dropout(ones)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert (first + second == 0).float().mean() == pytest.approx(0.0625, abs=0.01)
    assert (first[:, 1:] + first[:, :-1] == 0).float().mean() == pytest.approx(0.0625, abs=0.01)
    with keyed(keys[3:5, 10:]):
        assert dropout(ones[3:5, 10:]).equal(first[3:5, 10:])
    assert dropout.eval()(ones).equal(ones)


def in_conv_layout(dropout, x):
    return dropout(x.mT).mT


def time_first(dropout, x):
    return dropout(x.transpose(0, 1)).transpose(0, 1)


def by_head(dropout, x):
    return dropout(x.unflatten(-1, (2, -1)).transpose(1, 2)).transpose(1, 2).flatten(2)


def flattened(dropout, x):
    return dropout(x.flatten(0, 1)).view(x.shape)


def whole_tokens(dropout, x):
    return x * dropout(x.new_ones(x.shape[:2]))[..., None]


def subsampled(dropout, x):
    return dropout(dropout(x[:, ::2])[:, ::2])


def upsampled(dropout, x):
    return dropout(x.repeat_interleave(2, dim=1))[:, 1::2]


def recomputed(dropout, x, reentrant=False):
    for _ in range(2):
        x = checkpoint(lambda x: dropout(x).sin(), x, use_reentrant=reentrant)
    return x


class Using(seqexp.Backbone):
    """As many units as the window has tokens, so that no dimension can be told by its size."""

    output_size = 8

    def __init__(self, input_size, use):
        super().__init__()
        self.embed, self.dropout, self.use = nn.Linear(input_size, 8), Dropout(0.5), use

    def forward(self, x, lengths, state=None):
        y = self.use(self.dropout, self.embed(x))
        self.add_loss(y.square().sum(dim=-1), lengths)
        return y, -(-lengths // 4) if self.use is subsampled else lengths, None


def training_pass(use, strategy):
    experiment = replace(harness.experiment("tidigits"), backbone=partial(Using, use=use))
    data = prepare(experiment.reader)
    corpus, task = data.splits["train"], experiment.build_task(data.codec).train()
    return make_step(task, corpus, strategy.plan(corpus.lengths), Machine(), seed=0, epoch=0)


@pytest.mark.parametrize(
    "use", [in_conv_layout, time_first, by_head, flattened, whole_tokens, subsampled, upsampled]
)
@torch.no_grad()
def test_a_token_has_the_same_mask_in_windows_whatever_the_layout(use):
    whole, windowed = (training_pass(use, s) for s in (WHOLE, Chunked(batch_size=3, window=8)))
    batch = whole.loader.whole_sequences(np.arange(5))
    y, lengths, _ = whole.forward(batch, None)
    windowed.lanes = Lanes(5)
    pieces = dict(windowed.whole_outputs(batch.rows.windows(8)))
    assert batch.width > 8
    for sequence, length in enumerate(lengths):
        torch.testing.assert_close(pieces[sequence], y[sequence, :length])
    whole.task.backbone.dropout.p = 0
    assert not whole.forward(batch, None)[0].allclose(y)


def test_a_trial_that_fails_names_the_declaration_that_skips_it():
    def refuse(rows, tokens):
        raise RuntimeError("too short")

    class Declared(Using):
        batch_first_dropout = True

    with pytest.raises(RuntimeError, match="too short") as caught:
        find_layouts(Using(3, None), refuse, 8)
    assert "batch_first_dropout = True" in caught.value.__notes__[0]
    assert find_layouts(Declared(3, None), refuse, 8) == []


def gradient(use, compiled=False):
    run = training_pass(use, WHOLE)
    if compiled:
        run.task.backbone.compile(fullgraph=True, backend="aot_eager")
    for step in range(2):
        run.backward(run.plan[step])
    return run.task.backbone.embed.weight.grad


@pytest.mark.parametrize(
    ("reentrant", "compiled"), [(False, False), (True, False), (None, True), (False, True)]
)
def test_checkpoints_and_the_compiler_give_the_plain_gradient(reentrant, compiled):
    def plain(dropout, x):
        return dropout(dropout(x).sin()).sin()

    if compiled and reentrant is not None and torch.__version__ < (2, 7):
        pytest.skip("torch 2.6 compiles no checkpoint whose function has a side effect")
    torch.compiler.reset()
    use = plain if reentrant is None else partial(recomputed, reentrant=reentrant)
    torch.testing.assert_close(gradient(use, compiled), gradient(plain))


def test_a_compiled_module_inside_a_checkpoint_is_refused():
    block = torch.compile(lambda dropout, x: dropout(x).sin(), backend="aot_eager")
    with pytest.raises(seqexp.SeqexpError, match="Compile around the checkpoint"):
        gradient(lambda dropout, x: checkpoint(block, dropout, x, use_reentrant=True))


def test_dropout_in_a_loss_does_not_depend_on_accumulation():
    class Regularised(NextSymbolHead):
        def __init__(self, target, size, upstream, tied):
            super().__init__(target, size, upstream, tied)
            self.dropout = seqexp.Dropout(0.3)

        def loss(self, y, batch):
            return super().loss(self.dropout(y), batch)

    experiment = harness.experiment("ptb")
    experiment = replace(experiment, task=replace(experiment.task, objective=Regularised))
    data = prepare(experiment.reader)
    assert all(f.holds for f in check_task(experiment, data.codec, data.splits["train"]))


@pytest.mark.parametrize("shape", [(), (7,), (5, 3), (9, 2, 4), (3, 20, 4)])
def test_a_tensor_that_does_not_fit_the_batch_gets_plain_dropout(shape):
    with keyed(torch.arange(18).view(3, 6)):
        dropped = torch.stack([Dropout(0.5)(torch.ones(shape)) for _ in range(40)])
    assert dropped.shape[1:] == shape
    assert dropped.unique().tolist() == [0, 2]


def test_it_leaves_pytorchs_own_draws_as_they_were():
    torch.manual_seed(0)
    expected = torch.rand(2), torch.randn(3)
    torch.manual_seed(0)
    with replaying(), keyed(torch.arange(6).view(2, 3)):
        for draws, draw in zip(expected, (torch.rand, torch.randn), strict=True):
            Dropout(0.5)(torch.ones(2, 3, 4))
            assert draw(len(draws)).equal(draws)
