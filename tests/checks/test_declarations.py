"""Encoders, heads and tasks that declare what they do not do, each beside a truthful one."""

import numpy as np
import pytest
import torch
from torch import nn

import seqexp
from seqexp.checks.task import check_task
from seqexp.data.cache import prepare
from tests import harness

ENCODER, HEAD = "the encoder is tokenwise", "the head is tokenwise"
ONE_OUTPUT = "the whole task gives one output for each token"
BATCH_FIRST = "all dropout of the whole task is batch-first"


class Embedding(seqexp.Encoder):
    reads = seqexp.kinds.Symbols
    tokenwise = True

    def __init__(self, source, backbone):
        super().__init__()
        self.output_size = 3
        self.embedding, self.dropout = nn.Embedding(len(source.symbols), 3), seqexp.Dropout(0.3)

    def forward(self, batch, state):
        return self.dropout(self.embedding(batch["inputs"])), batch.lengths, None


class Summing(Embedding):
    tokenwise = True

    def forward(self, batch, state):
        return self.embedding(batch["inputs"]).cumsum(dim=1), batch.lengths, None


class ChannelsFirst(Embedding):
    tokenwise = True

    def forward(self, batch, state):
        return self.dropout(self.embedding(batch["inputs"]).mT).mT, batch.lengths, None


class Halving(Embedding):
    keeps_length = True

    def forward(self, batch, state):
        return self.embedding(batch["inputs"])[:, ::2], (batch.lengths + 1) // 2, None


class Mean(seqexp.SequenceHead):
    predicts = seqexp.kinds.Transcript
    tokenwise = True

    def __init__(self, target, size):
        super().__init__()
        self.dropout = seqexp.Dropout(0.3)

    @classmethod
    def feedback_size(cls, target):
        return 1

    def feedback(self, batch):
        return [batch["inputs"][..., None] / 10]

    def per_token(self, y):
        return self.dropout(y)

    def targets(self, corpus):
        return np.ones(len(corpus), int)

    def loss(self, y, lengths, batch):
        return (y[..., 0] * (torch.arange(y.shape[1]) < lengths[:, None])).sum(dim=1).square()


class ShiftsItsFeedback(Mean):
    tokenwise = True

    def feedback(self, batch):
        return [nn.functional.pad(super().feedback(batch)[0], (0, 0, 1, -1))]


class SumsItsOutputs(Mean):
    tokenwise = True

    def per_token(self, y):
        return y.cumsum(dim=1)


class TimeFirst(seqexp.SequenceTask):
    codec_type = seqexp.Codec
    keeps_length = batch_first_dropout = True
    targets, loss = Mean.targets, Mean.loss

    def __init__(self, codec, backbone):
        super().__init__()
        self.backbone, self.dropout = backbone(1), seqexp.Dropout(0.3)

    def forward(self, batch, state):
        x = self.dropout(batch["inputs"].T[..., None] / 10).transpose(0, 1)
        return self.backbone(x, batch.lengths, state)


def false_declarations(**parts):
    config = harness.config("pairs")
    config |= {group: {"_target_": f"{__name__}.{kind.__name__}"} for group, kind in parts.items()}
    experiment = harness.assemble(config)
    data = prepare(experiment.reader)
    findings = check_task(experiment, data.codec, data.splits["train"].head(6))
    broken = {finding.claim for finding in findings if not finding.holds}
    return broken & {ENCODER, HEAD, ONE_OUTPUT, BATCH_FIRST}


@pytest.mark.parametrize(
    ("encoder", "head", "claims"),
    [
        (Embedding, Mean, set()),
        (Summing, Mean, {ENCODER}),
        (ChannelsFirst, Mean, {ENCODER, BATCH_FIRST}),
        (Embedding, ShiftsItsFeedback, {HEAD}),
        (Embedding, SumsItsOutputs, {HEAD}),
    ],
)
def test_a_part_that_is_not_tokenwise_is_named(encoder, head, claims):
    assert false_declarations(encoder=encoder, task=head) == claims


def test_an_encoder_that_subsamples_may_not_declare_that_it_keeps_the_length():
    assert false_declarations(encoder=Halving) == {ONE_OUTPUT}


def test_a_custom_tasks_declarations_are_checked():
    assert false_declarations(task=TimeFirst) == {BATCH_FIRST}
