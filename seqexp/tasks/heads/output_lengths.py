"""How many outputs a model gives for an input's length, found by running it."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus

_TRIAL_WIDTH = 48


class OutputLengths:
    """A user's encoder or backbone may subsample without saying so, and may round either way.

    Each trial pass runs the start of a corpus's longest sequence. The number of outputs is taken
    to depend on the number of tokens alone, and never to fall as that grows. So a few trials
    settle a whole corpus, and none is repeated.
    """

    def __init__(self, task: nn.Module, built_in: bool) -> None:
        self._task = task
        # One token fits in any window and any budget, but a user's model may leave so short an
        # input as it is. The second width is for a model that fails on the first.
        self._first_widths = (1, _TRIAL_WIDTH) if built_in else (_TRIAL_WIDTH, 1)
        self._counts: dict[int, int] = {}
        self._changes = False
        self._tried = 0

    def subsamples(self, corpus: Corpus) -> bool:
        """Whether the longest sequence has fewer outputs than tokens."""
        longest = int(corpus.lengths.max())
        return self._may_change(corpus) and self._count(corpus, longest) < longest

    def reach(self, corpus: Corpus, needed: np.ndarray) -> np.ndarray:
        """Whether each sequence has at least its `needed` number of outputs."""
        if not self._may_change(corpus):
            return corpus.lengths >= needed
        # A group's shortest and longest lengths settle most of it. The rest is halved by length.
        reached, groups = np.zeros(len(corpus), bool), [np.arange(len(corpus))]
        while groups:
            if not len(group := groups.pop()):
                continue
            lengths = corpus.lengths[group]
            shortest, longest = int(lengths.min()), int(lengths.max())
            reached[group] = needed[group] <= self._count(corpus, shortest)
            unsure = ~reached[group] & (needed[group] <= self._count(corpus, longest))
            shorter = lengths <= (shortest + longest) // 2
            groups += [group[unsure & shorter], group[unsure & ~shorter]]
        return reached

    def factor(self, corpus: Corpus) -> float:
        """The tokens from one output to the next. A ratio of lengths would carry their rounding,
        so this measures between two lengths at which a further output has just appeared."""
        if not self._may_change(corpus):
            return 1
        longest, count = int(corpus.lengths.max()), partial(self._count, corpus)
        if (most := count(longest)) < 2:
            return longest
        # Some models give one output however short the input, so the first is avoided.
        first, last = (
            bisect_left(range(longest + 1), outputs, lo=1, key=count)
            for outputs in (min(2, most - 1), most)
        )
        if first == last:
            return longest / most
        return (last - first) / (count(last) - count(first))

    def _may_change(self, corpus: Corpus) -> bool:
        """A model that hands back the very tensor of lengths that it got needs no more trials."""
        longest = int(corpus.lengths.max(initial=0))
        # A corpus of shorter sequences than the trial asks for settles nothing for a later one.
        if self._changes or self._tried >= (wanted := min(self._first_widths[0], longest)):
            return self._changes
        for width in self._first_widths:
            # A model may run only on its own device or in its own precision. Its real steps show
            # any other error.
            with suppress(Exception):
                given, _, lengths = self._trial(corpus, min(width, longest), width)
                self._changes, self._tried = lengths is not given, wanted
                break
        return self._changes

    def _count(self, corpus: Corpus, tokens: int) -> int:
        if tokens not in self._counts:
            _, y, lengths = self._trial(corpus, tokens)
            # The meta device, on which operations are counted, has shapes but no values.
            self._counts[tokens] = y.shape[1] if lengths.is_meta else int(lengths[0])
        return self._counts[tokens]

    @torch.no_grad()
    def _trial(
        self, corpus: Corpus, tokens: int, width: int = _TRIAL_WIDTH
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The input's lengths, `y` and its lengths. It leaves the task's mode and PyTorch's
        generators as they were."""
        task, zero = self._task, np.zeros(1, np.int64)
        device, training = next(task.parameters()).device, task.training
        # The padding keeps a short row wider than the kernel of a convolution.
        width = min(width, int(corpus.lengths.max()))
        rows = Rows(zero + corpus.lengths.argmax(), zero, zero + tokens, zero, width)
        batch = replace(collate(corpus, rows, device), last=np.ones(1, bool))
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                y, lengths, _ = task.eval()(batch, None)
        finally:
            task.train(training)
        return batch.lengths, y, lengths
