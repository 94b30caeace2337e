"""`add_loss` has the same gradient with and without activation checkpoints."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import seqexp
from seqexp.data.cache import prepare
from seqexp.training.compilation import Compiled, Shape
from seqexp.training.device import Machine
from seqexp.training.steps import make_step
from tests import harness

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs")

PLAIN, REENTRANT = {"use_reentrant": False}, {"use_reentrant": True}


class Routed(seqexp.Backbone):
    """Two blocks, each within its list of checkpoints, from the innermost outwards."""

    output_size = 8

    def __init__(self, input_size, checkpoints):
        super().__init__()
        self.embed, self.router, self.expert = (nn.Linear(n, 8) for n in (input_size, 8, 8))
        self.dropout, self.checkpoints = seqexp.Dropout(0.0), checkpoints

    def block(self, h, lengths):
        h = h.sin()
        self.add_loss(self.router(h).logsumexp(dim=-1) ** 2, lengths)
        y = self.dropout(self.expert(h)).tanh()
        self.add_loss(y.square().mean(dim=-1), lengths)
        return y

    def forward(self, x, lengths, state=None):
        h = self.embed(x)
        for around in self.checkpoints:
            block = self.block
            for settings in around:
                block = partial(checkpoint, block, **settings)
            h = block(h, lengths)
        return h, lengths, None


def gradients(checkpoints, case=("ptb",), dropout=0.0, frozen=(), compiled=False):
    backbone = partial(Routed, checkpoints=checkpoints)
    experiment = replace(harness.experiment(*case), backbone=backbone)
    data = prepare(experiment.reader)
    corpus, task = data.splits["train"], experiment.build_task(data.codec).train()
    task.backbone.dropout.p = dropout
    for name in frozen:
        task.get_submodule(name).requires_grad_(False)
    plan = experiment.strategy.plan(corpus.lengths)
    graphs = None
    if compiled:
        with patch(
            "torch.compile",
            lambda f, options, real=torch.compile, **more: real(f, backend="aot_eager", **more),
        ):
            graphs = Compiled(task, [plan], Machine())
        graphs.shapes = [Shape(6, int(corpus.lengths.max()))]
    step = make_step(task, corpus, plan, Machine(), compiled=graphs)
    for number in range(2):
        step.backward(plan[number], scale=3.0)
    return {name: parameter.grad for name, parameter in task.named_parameters()}


@pytest.mark.parametrize("settings", [PLAIN, REENTRANT], ids=["plain", "reentrant"])
@pytest.mark.parametrize("strategy", ["padded", "stateful"])
@pytest.mark.parametrize("dataset", ["ptb", "tidigits"])
def test_in_each_kind_of_step(dataset, strategy, settings):
    case = dataset, f"batching={strategy}"
    expected = gradients([[], []], case, dropout=0.3)
    assert expected["backbone.router.weight"].any()
    torch.testing.assert_close(gradients([[settings]] * 2, case, dropout=0.3), expected)


@pytest.mark.parametrize(
    "checkpoints",
    [
        [[PLAIN], [REENTRANT]],
        [[REENTRANT], [PLAIN]],
        [[], [REENTRANT | {"preserve_rng_state": False}]],
        [[PLAIN, PLAIN], [REENTRANT, REENTRANT]],
        [[REENTRANT, PLAIN], []],
    ],
)
def test_mixed_and_nested_checkpoints(checkpoints):
    torch.testing.assert_close(gradients(checkpoints), gradients([[], []]))


@pytest.mark.parametrize("settings", [PLAIN, REENTRANT], ids=["plain", "reentrant"])
def test_a_frozen_router_still_passes_its_gradient_back(settings):
    frozen = ["backbone.router"]
    expected = gradients([[]], frozen=frozen)
    torch.testing.assert_close(gradients([[settings]], frozen=frozen), expected)


def test_a_loss_that_would_be_lost_is_refused():
    with pytest.raises(seqexp.SeqexpError, match="use_reentrant=False"):
        gradients([[PLAIN, REENTRANT]])


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < (2, 7), reason="it compiles no such checkpoint")
@pytest.mark.parametrize("settings", [PLAIN, REENTRANT], ids=["plain", "reentrant"])
def test_the_rows_that_fill_a_compiled_shape_add_no_loss(settings):
    case = "ptb", "batching=padded"
    compiled = gradients([[settings]] * 2, case, compiled=True)
    torch.testing.assert_close(compiled, gradients([[], []], case))
