"""What the parts of a task declare of themselves, against what they do."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate
from seqexp.batching.padded import Padded
from seqexp.batching.plan import Rows
from seqexp.checks.finding import Finding, measure
from seqexp.data.corpus import Corpus
from seqexp.models.dropout import Layout, keyed
from seqexp.models.trials import relative_gap
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.steps import make_step


def check_declarations(task: Task, corpus: Corpus) -> Iterator[Finding]:
    """It uses up `task`. `check_backbone` tests the backbone's declarations on long input."""
    batch = collate(corpus, Rows.whole(np.arange(min(5, len(corpus))), corpus.lengths))
    if isinstance(task, ComposedTask):
        tokens = collate(corpus, batch.rows.by_token(), omit=corpus.sequences)
        y = torch.randn(len(tokens), task.backbone.output_size, generator=torch.Generator())
        gaps = partial(_tokenwise_gaps, task, [batch, tokens])

        def encoded(batch: Batch) -> list[Tensor]:
            return [task.encoder(batch, None)[0]]

        def from_head(batch: Batch) -> list[Tensor]:
            return [*task.head.feedback(batch), task.head.per_token(batch.padded(y))]

        if task.encoder.tokenwise:
            yield measure("invariance", "the encoder is tokenwise", partial(gaps, encoded))
        if task.head.tokenwise:
            yield measure("invariance", "the head is tokenwise", partial(gaps, from_head))
    if task.keeps_length:
        claim = "the whole task gives one output for each token"
        yield measure("composition", claim, lambda: _length_gaps(task, batch))
    if task.batch_first_dropout:
        claim = "all dropout of the whole task is batch-first"
        yield measure("invariance", claim, lambda: _layout_gaps(task, corpus))


@torch.no_grad()
def _tokenwise_gaps(
    task: Task, batches: list[Batch], run: Callable[[Batch], list[Tensor]]
) -> Iterator[float]:
    """The same tokens go in padded rows, and then each in a separate row."""

    def outputs(batch: Batch) -> list[Tensor]:
        with keyed(batch.tensor(batch.random("dropout", batch.positions))):
            return [batch.real(padded) for padded in run(batch)]

    for training in (False, True):
        task.train(training)
        yield relative_gap(*map(outputs, batches))


@torch.no_grad()
def _length_gaps(task: Task, batch: Batch) -> Iterator[float]:
    y, lengths, _ = task.eval()(batch, None)
    yield relative_gap([batch.lengths], [lengths])
    yield abs(y.shape[1] / batch.width - 1)


def _layout_gaps(task: Task, corpus: Corpus) -> Iterator[float]:
    """The trial passes that the declaration would skip must find only the usual layout."""
    task.batch_first_dropout = False
    step = make_step(task.train(), corpus, Padded(batch_size=1).plan(corpus.lengths), Machine())
    yield float(any(layout != Layout() for layout in step.layouts))
