"""Trial passes that find out what a model has not declared."""

from bisect import bisect_left
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus
from seqexp.models.backbone import State, map_state
from seqexp.tasks.task import Task

TRIAL_WIDTH = 48


class Probe:
    """Runs a task on the start of a corpus's longest sequence, in evaluation mode.

    A user's encoder or backbone may subsample without saying so, and may round either way. The
    number of outputs is taken to depend on the number of tokens alone, and never to fall as that
    grows. So a few trials settle a whole corpus, and none is repeated.

    Args:
        half: The run's type for autocast, if it has one.
        window: The run's window. A model may take no longer input than that.
    """

    def __init__(
        self, task: Task, half: torch.dtype | None = None, window: int | None = None
    ) -> None:
        self.task = task
        self._half = half
        self._width = window or TRIAL_WIDTH
        self._counts: dict[int, int] = {}
        self._changes_lengths = False
        self._widest_trial = 0

    def subsamples(self, corpus: Corpus) -> bool:
        """Whether the longest sequence has fewer outputs than tokens."""
        longest = int(corpus.lengths.max())
        return self._may_subsample(corpus) and self._count(corpus, longest) < longest

    def has_outputs(self, corpus: Corpus, needed: np.ndarray) -> np.ndarray:
        """Whether each sequence has at least its `needed` number of outputs."""
        if not self._may_subsample(corpus):
            return corpus.lengths >= needed
        # A group's shortest and longest lengths settle most of it. The rest is halved by length.
        enough = np.zeros(len(corpus), bool)
        groups = [np.arange(len(corpus))]
        while groups:
            group = groups.pop()
            lengths = corpus.lengths[group]
            shortest, longest = int(lengths.min()), int(lengths.max())
            enough[group] = needed[group] <= self._count(corpus, shortest)
            unsure = ~enough[group] & (needed[group] <= self._count(corpus, longest))
            shorter = lengths <= (shortest + longest) // 2
            groups += filter(len, [group[unsure & shorter], group[unsure & ~shorter]])
        return enough

    def stride(self, corpus: Corpus) -> float:
        """The tokens from one output to the next. A ratio of lengths would carry their rounding,
        so this measures between two lengths at which a further output has just appeared."""
        if not self._may_subsample(corpus):
            return 1
        longest = int(corpus.lengths.max())
        count = partial(self._count, corpus)
        most = count(longest)
        if most < 2:
            return longest
        # Some models give one output however short the input, so the first is avoided.
        first = bisect_left(range(longest + 1), min(2, most - 1), lo=1, key=count)
        last = bisect_left(range(longest + 1), most, lo=1, key=count)
        if first == last:
            return longest / most
        return (last - first) / (count(last) - count(first))

    def windows_change_outputs(self, corpus: Corpus, window: int) -> bool:
        """A model that subsamples keeps its rhythm only in windows that its stride divides."""
        if not self.subsamples(corpus):
            return False
        longest = int(corpus.lengths.max())
        pieces, state = [], None
        for start in range(0, longest, window):
            batch = self._batch(corpus, start, min(start + window, longest))
            y, lengths, state = self._run(batch, state)
            pieces.append(y[0, : lengths[0]])
        joined = torch.cat(pieces)
        y, lengths, _ = self._run(self._batch(corpus, 0, longest))
        expected = y[0, : lengths[0]]
        return joined.shape != expected.shape or not torch.allclose(joined, expected, 0.05, 0.05)

    def state_grows(self, corpus: Corpus) -> bool:
        """Whether a second window leaves a larger state than the first, as with a KV cache."""
        batch = self._batch(corpus, 0, min(self._width, int(corpus.lengths.max())))
        _, _, first = self._run(batch)
        _, _, second = self._run(batch, first)
        return bool(map_state(Tensor.size, first) != map_state(Tensor.size, second))

    def _may_subsample(self, corpus: Corpus) -> bool:
        """A model that hands back the very tensor of lengths that it got needs no more trials."""
        if self.task.keeps_length:
            return False
        # A model may leave a very short input as it is, so that settles nothing for a longer one.
        width = min(self._width, int(corpus.lengths.max(initial=0)))
        if not self._changes_lengths and width > self._widest_trial:
            batch = self._batch(corpus, 0, width)
            self._changes_lengths = self._run(batch)[1] is not batch.lengths
            self._widest_trial = width
        return self._changes_lengths

    def _count(self, corpus: Corpus, tokens: int) -> int:
        """The outputs for so many tokens."""
        if tokens not in self._counts:
            # The padding keeps a short row wider than the kernel of a convolution.
            pad_to = min(TRIAL_WIDTH, int(corpus.lengths.max()))
            y, lengths, _ = self._run(self._batch(corpus, 0, tokens, pad_to))
            # The meta device, on which operations are counted, has shapes but no values.
            self._counts[tokens] = y.shape[1] if lengths.is_meta else int(lengths[0])
        return self._counts[tokens]

    def _batch(self, corpus: Corpus, start: int, stop: int, pad_to: int = 0) -> Batch:
        sequence = np.array([corpus.lengths.argmax()])
        rows = Rows(sequence, np.array([start]), np.array([stop]), np.array([0]), pad_to)
        batch = collate(corpus, rows, next(self.task.parameters()).device)
        # A trial that counts outputs stands for a whole sequence of that length.
        return replace(batch, last=np.ones(1, bool)) if pad_to else batch

    @torch.no_grad()
    def _run(self, batch: Batch, state: State = None) -> tuple[Tensor, Tensor, State]:
        """It leaves the task's mode and PyTorch's generators as they were."""
        device = batch.lengths.device
        autocast = torch.autocast(device.type, self._half) if self._half else nullcontext()
        was_training = self.task.training
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []), autocast:
                return self.task.eval()(batch, state)
        finally:
            self.task.train(was_training)
