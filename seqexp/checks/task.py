"""A task with its backbone, on some of its data."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, mask_of
from seqexp.batching.bucketed import Bucketed
from seqexp.batching.chunked import Chunked
from seqexp.batching.collate import collate
from seqexp.batching.packed import Packed
from seqexp.batching.padded import Padded
from seqexp.batching.plan import Rows
from seqexp.batching.stateful import Stateful
from seqexp.batching.strategy import Strategy
from seqexp.checks.declarations import check_declarations
from seqexp.checks.finding import Finding, measure
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Ragged
from seqexp.errors import SeqexpError
from seqexp.models.trials import gradients, perturb, relative_gap
from seqexp.tasks.probe import GRADIENT_TOLERANCE, Probe
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate, score, view
from seqexp.training.experiment import Experiment
from seqexp.training.loading import BatchLoader
from seqexp.training.steps import WindowedSequenceStep, make_step

_ROWS = 5


def check_task(experiment: Experiment, codec: Codec, corpus: Corpus) -> Iterator[Finding]:
    """Test each claim. `corpus` should be small, since it is run a dozen times on the CPU."""

    def fresh() -> Task:
        task = experiment.build_task(codec)
        perturb(task)
        return task

    padded = Padded(batch_size=_ROWS)
    window = window_of(experiment)
    others: list[Strategy] = [Padded(batch_size=1), Bucketed(batch_size=3), Packed(batch_size=4)]
    windows = experiment.carries_state
    if windows:
        others += [
            Chunked(batch_size=3, window=window),
            Stateful(batch_size=2, window=window, join=False),
        ]
    task = fresh()
    corpus = task.objective.presented(corpus)
    joined = view(corpus, codec, experiment.strategy, task.objective) is not corpus
    if not joined:
        others.append(experiment.strategy)
    if not task.objective.targets(corpus).sum():
        raise SeqexpError(
            f"The first {len(corpus)} training sequences have nothing to predict, so the task "
            "cannot be checked on them. Check on data that begins with labelled sequences."
        )

    def losses() -> Iterator[float]:
        scored = (evaluate(task, corpus, codec, s, Machine()) for s in [padded, *others])
        yield _spread([each.summary["loss"] for each in scored])

    yield measure("invariance", "the evaluation loss is the same under every strategy", losses)
    if joined:
        claim = "joined text has the same loss in windows as whole"
        yield measure("invariance", claim, lambda: _joined_gaps(fresh(), corpus, window))

    yield from check_declarations(fresh(), corpus)
    if task.objective.predicts_next:
        claim = "no output of the whole task depends on a later token"
        yield measure("invariance", claim, lambda: _prefix_gaps(fresh(), corpus))

    @cache
    def plain() -> list[list[Tensor]]:
        return _step(fresh(), corpus, padded)

    def against(parts: int = 1, refill: bool = False) -> Iterator[float]:
        gaps = map(relative_gap, plain(), _step(fresh(), corpus, padded, parts, refill))
        return gaps if parts == 1 else islice(gaps, 1)

    claim = "padding changes no loss, gradient or statistic"
    yield measure("invariance", claim, lambda: against(refill=True))
    claim = "a step in parts has the gradient of the whole step"
    yield measure("scale", claim, lambda: against(parts=3), 1e-4)

    def packed() -> Iterator[float]:
        step = _step(fresh(), corpus, Packed(batch_size=_ROWS))
        return map(relative_gap, plain()[:2], step)

    yield measure("invariance", "a packed step has the padded one's gradient", packed, 1e-4)
    claim = "the same seed gives the same gradient"
    yield measure("reproducibility", claim, against, 0.0)

    if windows:
        claim = "the gradient through the state equals the whole one"
        gap, cause = Probe(fresh()).state_gradient(corpus)
        # A windowed strategy detaches the state in any case.
        needed = not (gap and experiment.strategy.windowed)
        yield Finding("scale", claim, gap, GRADIENT_TOLERANCE, cause, needed)
    if windows and not experiment.has_token_loss:
        chunked = Chunked(batch_size=_ROWS, window=window)
        claim = "in training, windows see the noise that the whole saw"
        yield measure(
            "invariance", claim, lambda: [_two_pass_gap(fresh(), corpus, chunked)], dropout=True
        )


def _spread(losses: list[float]) -> float:
    # A log-density can lie near zero, where a relative gap says nothing.
    gap = np.ptp(losses) / max(abs(losses[0]), 1.0)
    return float(np.inf if np.isnan(gap) else gap)


def _joined_gaps(task: Task, corpus: Corpus, window: int) -> Iterator[float]:
    """Two lanes make the few lines at hand as long a text as they can be."""
    lanes = corpus.joined(2)
    stateful = Stateful(batch_size=2, window=window)
    scores = (score(task, lanes, s, Machine())["loss"] for s in (Padded(batch_size=2), stateful))
    yield _spread([float(each.mean(dtype=np.float64)) for each in scores])
    _step(task, lanes, stateful)


@torch.no_grad()
def _prefix_gaps(task: Task, corpus: Corpus) -> Iterator[float]:
    """The longest sequence's first outputs, with and without the tokens that follow."""
    rows = Rows.whole(np.array([corpus.lengths.argmax()]), corpus.lengths)
    uncut, _, _ = task.eval()(collate(corpus, rows), None)
    for count in {1, 2, (int(rows.lengths[0]) + 1) // 2}:
        y, lengths, _ = task(collate(corpus, next(rows.windows(count))), None)
        yield relative_gap([uncut[:, : lengths[0]]], [y[:, : lengths[0]]])


def window_of(experiment: Experiment) -> int:
    """The window that the config sets, or that a windowed strategy would take from it."""
    config = experiment.config
    return config["batching"].get("window") or config["dataset"]["suggests"]["window"]


class _RefillingLoader(BatchLoader):
    """Fills all padding with values from elsewhere in the corpus."""

    def gather(self, rows: Rows, omit: Collection[str] = ()) -> Batch:
        batch = super().gather(rows, omit)
        random = np.random.default_rng(0)
        for name, field in (self.corpus.tokens | self.corpus.sequences).items():
            ragged = isinstance(field, Ragged)
            values = field.values if ragged else field
            tensor = batch[name]
            if (ragged or name in self.corpus.tokens) and len(values):
                lengths = batch[f"{name}_lengths"] if ragged else batch.lengths
                padding = ~mask_of(lengths, tensor.shape[1])
                filling = values[random.integers(len(values), size=int(padding.sum()))]
                tensor[padding] = torch.from_numpy(filling).to(tensor.dtype)
        return batch


def _step(
    task: Task, corpus: Corpus, strategy: Strategy, parts: int = 1, refill: bool = False
) -> list[list[Tensor]]:
    """The gradients, the loss and the buffers after the first step's backward pass."""
    torch.manual_seed(0)
    plan = strategy.plan(corpus.lengths)
    rows = replace(plan[0], pad_to=int(plan.widths[0]) + 3)
    step = make_step(task.train(), corpus, plan, Machine(accumulate=parts))
    if refill:
        step.loader = _RefillingLoader(**vars(step.loader))
    loss = torch.cat([step.backward(part).values for part in step.loader.parts(rows)]).sum()
    return [gradients(task.parameters()), [loss], list(task.buffers())]


@torch.no_grad()
def _two_pass_gap(task: Task, corpus: Corpus, strategy: Strategy) -> float:
    step = make_step(task.train(), corpus, strategy.plan(corpus.lengths), Machine())
    assert isinstance(step, WindowedSequenceStep)
    batch = step.loader.whole_sequences(step.plan[0].sequence)
    y, lengths, _ = step.forward(batch, None)
    uncut = [row[:length] for row, length in zip(y, lengths, strict=True)]
    windows = dict(step.whole_outputs(batch.rows.windows(step.plan.window)))
    return relative_gap(uncut, (windows[sequence] for sequence in batch.rows.sequence))
