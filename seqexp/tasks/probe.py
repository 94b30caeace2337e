"""Trial passes that find out what a model has not declared."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.models.backbone import State, keeping_buffers, map_state
from seqexp.models.trials import Outputs, gap_beyond_noise, gradients, largest_gap, plain_pytorch
from seqexp.tasks.objective import TokenObjective
from seqexp.tasks.task import Task
from seqexp.utils.declarations import is_users

TRIAL_WIDTH = 48
_LONGEST_TRIAL = 4096
GRADIENT_TOLERANCE = 5e-3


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
        longest = min(int(corpus.lengths.max()), _LONGEST_TRIAL)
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
        longest = min(int(corpus.lengths.max()), _LONGEST_TRIAL)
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

    def require_whole_strides(self, corpus: Corpus, window: int, key: str) -> None:
        if self.subsamples(corpus) and self.windows_change_outputs(corpus, window):
            raise SeqexpError(
                f"This backbone subsamples, and windows of {window} change its outputs. Make "
                f"{key} a multiple of its factor."
            )

    def windows_change_outputs(self, corpus: Corpus, window: int) -> bool:
        """They do with a lost state, a stride that does not divide them, or a loss that shifts."""
        stop = min(int(corpus.lengths.max()), max(2 * window, 8 * TRIAL_WIDTH))
        whole, joined = (self._outputs(corpus, stop, size) for size in (stop, window))
        return largest_gap([whole], [joined]) > (0.05 if self._half else 5e-3)

    def _outputs(self, corpus: Corpus, stop: int, window: int) -> list[Tensor]:
        """The joined outputs of these windows, and a user's loss for each token."""
        objective, pieces, state = self.task.objective, [], None
        for start in range(0, stop, window):
            batch = self._batch(corpus, start, min(start + window, stop))
            y, lengths, state = self._run(batch, state)
            pieces.append([y[0, : lengths[0]]])
            if isinstance(objective, TokenObjective) and is_users(type(objective)):
                with self._evaluating(y.device):
                    pieces[-1].append(torch.as_tensor(objective.score(y[0], batch)["loss"]))
        return [torch.cat(column).nan_to_num(0, 0, 0) for column in zip(*pieces, strict=True)]

    def state_grows(self, corpus: Corpus) -> bool:
        """Whether a second window leaves a larger state than the first, as with a KV cache."""
        batch = self._batch(corpus, 0, min(self._width, int(corpus.lengths.max())))
        _, _, first = self._run(batch)
        _, _, second = self._run(batch, first)
        return bool(map_state(Tensor.size, first) != map_state(Tensor.size, second))

    @plain_pytorch()
    def state_gradient(self, corpus: Corpus) -> tuple[float, str]:
        """The gap between the gradients of joined windows and of a whole pass, and its cause.

        This uses up the task, which runs in training mode without dropout.
        """
        stride = round(self.stride(corpus))

        def compare(window: int, joined: bool = True) -> tuple[Outputs, Outputs]:
            return self._gradients(corpus, window, False), self._gradients(corpus, window, joined)

        try:
            self.task.train()
            if largest_gap(*compare(stride, False)) > 0.05:
                for module in self.task.modules():  # Its own noise would hide a fault.
                    module.training = isinstance(module, nn.RNNBase)  # cuDNN's backward needs it.
            for window in (stride, 5 * stride, 70 * stride):
                if gap := gap_beyond_noise(self.task, partial(compare, window), GRADIENT_TOLERANCE):
                    return gap, self._cause
        except Exception as error:
            return np.inf, str(error) if isinstance(error, SeqexpError) else f"It raises {error!r}."
        return 0.0, ""

    def _gradients(self, corpus: Corpus, window: int, joined: bool) -> Outputs:
        """Those of the parameters, and of each window of the first row's inputs to the backbone.

        That row has a loss only at its end, so its inputs show a state however faint it is.
        """
        task, device = self.task, next(self.task.parameters()).device
        task.zero_grad()
        rows = Rows.whole(np.resize(corpus.lengths.argsort()[::-1], 3), corpus.lengths)
        rows = replace(rows, stop=np.minimum(rows.stop, [3 * window + 1, 5 * window // 2, window]))
        inputs, joints, first, others, state = [], [], [], [], None

        def hand_on(count: int, returned: Tensor) -> Tensor:
            leaf = torch.zeros_like(returned[:count], requires_grad=returned.requires_grad)
            joints.append((returned[:count], leaf, returned[:count] + leaf))
            return joints[-1][-1]

        def watch(_: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            inputs.append(torch.zeros_like(arguments[0], requires_grad=True))
            return arguments[0] + inputs[-1], *arguments[1:]

        backbone = nn.Module() if task.objective is task else task.get_submodule("backbone")
        autocast = torch.autocast(device.type, self._half, enabled=bool(self._half))
        for piece in rows.windows(window) if joined else [rows]:
            state = map_state(partial(hand_on, len(piece)), state)
            with backbone.register_forward_pre_hook(watch), keeping_buffers(task), autocast:
                y, lengths, state = task(collate(corpus, piece, device), state)
            first.append(y[0, : lengths[0]])
            others.append(y[1:][mask_of(lengths[1:], y.shape[1])])
        if not all(returned.equal(taken) for returned, _, taken in joints):
            raise SeqexpError("The model changes its given state in place. Return new tensors.")
        outputs = torch.cat([torch.cat(first)[-1:], *others]).requires_grad_()
        scale = 1 + float(torch.rand(()))  # So a kernel in half precision rounds anew each time.
        (outputs.float().nan_to_num(0, 0, 0).sin().sum() * scale).backward()
        self._cause = "A custom backward may lose a state's gradient, or a norm may span tokens."
        if any(t.is_floating_point() and not t.requires_grad for t, _, _ in joints):
            self._cause = "A tensor of the state that the model returns is detached."
        elif any(leaf.requires_grad and leaf.grad is None for _, leaf, _ in joints):
            self._cause = "A given state is ignored or detached, or a backward returns None for it."
        spans = torch.cat([g[0] for g in gradients(inputs)]).split(window) if inputs else ()
        # Each gradient is held to its own size, down to a floor where it is the others' rounding.
        found, floors = [], []
        for kind in filter(None, [gradients(task.parameters()), spans]):
            found += [gradient / scale for gradient in kind]
            floors += [1e-4 / scale * torch.cat([g.ravel() for g in kind]).abs().max()] * len(kind)
        return [found, floors]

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

    def _run(self, batch: Batch, state: State = None) -> tuple[Tensor, Tensor, State]:
        with self._evaluating(batch.lengths.device):
            return self.task(batch, state)

    @contextmanager
    def _evaluating(self, device: torch.device) -> Iterator[None]:
        """It leaves the task's mode and PyTorch's generators as they were."""
        autocast = torch.autocast(device.type, self._half) if self._half else nullcontext()
        was_training = self.task.training
        self.task.eval()
        gpus = [device] if device.type == "cuda" else []
        try:
            with torch.random.fork_rng(gpus), torch.no_grad(), autocast:
                yield
        finally:
            self.task.train(was_training)
