"""A backbone alone, on random input.

Its weights are perturbed, since a fault can hide behind a layer that starts at zero. Its input is
short and also long, since a fault can hide beyond a kernel's first chunk.
"""

import logging
import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import mask_of
from seqexp.batching.collate import collate
from seqexp.batching.stateful import Stateful
from seqexp.checks.finding import Finding, measure
from seqexp.checks.packed import PackedTrial, dropout_keys
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.models.aux_losses import AuxLosses
from seqexp.models.backbone import Backbone, BackboneFactory, State, keeping_buffers, reset
from seqexp.models.dropout import Layout, find_layouts, key_positions, keyed, keyed_at, replaying
from seqexp.models.trials import gradients, perturb, plain_pytorch, relative_gap
from seqexp.training.lanes import Lanes

log = logging.getLogger(__name__)

_LONG = 2304
_LONG_SUMS = 1e-4
"""The rounding allowed where that many tokens may be summed in another order."""
_CUTS = (1, 2, 3, 7, 16, 31, 32, 64, 65, 128, 200, 256, 512, 777, 1024, 1500, 2048, 2200)
"""At the ends of the usual chunks, and within them."""
_MOST_AT_ONCE, _MOST_IN_PIECES = 1 << 13, 1 << 16
_PIECES = (1, 1, 2, 5, 300, 64, 3, 1100, 37)


def check_backbone(
    factory: BackboneFactory,
    window: int = 12,
    input_size: int = 6,
    longest: int = 1,
    windowed: bool = False,
) -> Iterator[Finding]:
    """Test each claim. `longest` is the run's longest sequence, and `windowed` if it is cut."""
    with plain_pytorch():
        trial = _Trial(factory, window, input_size)
    claim = "it takes the run's longest sequence"
    yield measure("composition", claim, lambda: trial.runs_longest(longest, windowed))
    padding = "padding changes no output, gradient or statistic"
    yield measure("invariance", padding, trial.other_padding)
    yield measure("invariance", f"more {padding}", trial.more_padding, _LONG_SUMS)
    yield measure("invariance", "a row gives the same alone as in a batch", trial.alone, _LONG_SUMS)
    yield measure("invariance", "no state is left over from the batch before", trial.left_over)
    if trial.backbone.causal:
        claim = "no output depends on a later token"
        yield measure("composition", claim, trial.look_ahead, _LONG_SUMS)
    if trial.backbone.carries_state:
        claim = "windows with carried state equal the whole"
        yield measure("invariance", claim, trial.windows, _LONG_SUMS)
        yield measure("invariance", "a state that is reset to zeros starts afresh", trial.zeros)
        yield measure("invariance", "a row's state goes with it from batch to batch", trial.lanes)
    if trial.backbone.keeps_length:
        yield measure("composition", "it gives one output for each token", trial.output_counts)
    if trial.backbone.batch_first_dropout:
        yield measure("invariance", "all of its dropout is batch-first", trial.unusual_layouts)
    if trial.backbone.packs():
        packed = PackedTrial(trial.fresh, trial.run, trial.x[0, : trial.long // 2])
        claim = "nothing crosses from one packed sequence to another"
        yield measure("invariance", claim, packed.boundaries, _LONG_SUMS)
        claim = "packed outputs and gradients equal the padded ones"
        yield measure("invariance", claim, packed.as_padded, _LONG_SUMS)
        if trial.backbone.carries_state:
            claim = "each packed sequence has its own state, in and out"
            yield measure("invariance", claim, packed.state, _LONG_SUMS)


class _Trial:
    """Each claim's method yields the gaps that should be zero."""

    def __init__(self, factory: BackboneFactory, window: int, input_size: int) -> None:
        self.factory, self.window, self.input_size = factory, window, input_size
        self.long = -(-max(_LONG, 4 * window) // window) * window
        random = torch.Generator().manual_seed(0)
        self.x, self.other = torch.randn(2, 4, self.long + window, input_size, generator=random)

        self.noise = 1.0
        self.backbone = self.fresh()
        (first,) = self.outputs(self.backbone, self.x[:1, : 4 * window])
        self.stride = 1 if len(first) == 4 * window else window
        """Where it may be cut. The window is a multiple of any factor by which it subsamples."""
        if self._fails(self.long):
            widths = range(4 * window, self.long, window)
            self.long = widths[max(0, bisect(widths, False, key=self._fails) - 1)]
            log.warning("The backbone has a limit, so it is checked on %d tokens.", self.long)
        # A recurrence whose weights are not kept in bounds may overflow when they are moved.
        while self.noise > 1e-3 and not self._bounded():
            self.noise /= 10
            self.backbone = self.fresh()

    def _fails(self, tokens: int) -> bool:
        """Whether so many tokens and a window of padding raise, as a table of positions may."""
        with suppress(RuntimeError, IndexError, ValueError, AssertionError):
            self.outputs(self.backbone, self.x[:1, : tokens + self.window])
            return False
        return True

    def _bounded(self) -> bool:
        return bool(self.outputs(self.backbone, self.x[:1, : self.long])[0].abs().max() < 1e6)

    def fresh(self, training: bool = False) -> Backbone:
        torch.manual_seed(0)
        backbone = self.factory(self.input_size).train(training)
        perturb(backbone, self.noise)
        return backbone

    @cached_property
    def layouts(self) -> list[Layout]:
        return self._find_layouts(self.fresh(training=True), self.window)

    def _find_layouts(self, backbone: Backbone, tokens: int) -> list[Layout]:
        def forward(rows: int, width: int) -> None:
            with keyed(torch.zeros(rows, width, dtype=torch.long)):
                backbone(self.x[:rows, :width], torch.full((rows,), width), None)

        return find_layouts(backbone, forward, tokens)

    @cached_property
    def modes(self) -> list[Backbone]:
        """The backbone in evaluation, and in training without dropout.

        Only a whole-sequence loss needs masks that windows do not change, so its task checks that.
        """
        return [self.backbone, self.fresh(training=True)]

    @cached_property
    def repeatable_modes(self) -> list[Backbone]:
        """The `modes` in which the backbone does not draw from PyTorch's generator."""
        before = torch.get_rng_state()
        self.outputs(self.modes[1], self.x[:2, : self.window])
        return self.modes if torch.get_rng_state().equal(before) else self.modes[:1]

    def run(
        self, backbone: Backbone, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[list[Tensor], State]:
        """Each row's real outputs, and the state."""
        # Only `train_once` looks at keyed dropout, and at how training moves a norm's buffers.
        still = backbone.training and not torch.is_grad_enabled()
        layouts = self.layouts if backbone.training else []
        starts = np.zeros(len(x), int)
        positions = key_positions(starts, x.shape[1], layouts, starts)
        keys = {ratio: dropout_keys(np.arange(len(x)), at) for ratio, at in positions.items()}
        with keeping_buffers(backbone) if still else keyed_at(keys, layouts):
            returned = backbone(x.clone(), lengths, state)
        name = type(backbone).__name__
        size = getattr(backbone, "output_size", None)
        match returned:
            case (Tensor(ndim=3) as y, Tensor() as kept, state) if kept.shape == lengths.shape:
                pass
            case _:
                raise SeqexpError(
                    f"{name}.forward must return (y, lengths, state), with y as (rows, tokens, "
                    "size)."
                )
        if (len(y), y.shape[2]) != (len(x), size):
            raise SeqexpError(
                f"{name} gives y the shape {tuple(y.shape)} for {len(x)} rows, and its output_size "
                f"is {size}. y must be (rows, tokens, output_size)."
            )
        return [row[:length] for row, length in zip(y, kept.tolist(), strict=True)], state

    @torch.no_grad()
    def outputs(self, backbone: Backbone, x: Tensor) -> list[Tensor]:
        return self.run(backbone, x, torch.full((len(x),), x.shape[1]))[0]

    def batches(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """A short batch and a long one: the input, other input to pad it with, and the lengths."""
        window = self.window
        short = [window + 1, 4 * window, window, 2 * window + window // 2]
        for sizes in (short, [self.long * 5 // 9, self.long]):
            x, other = (values[: len(sizes), : max(sizes)] for values in (self.x, self.other))
            yield x, other, torch.tensor(sizes)

    def train_once(self, x: Tensor, lengths: Tensor) -> list[list[Tensor]]:
        """The real outputs, the gradients and the buffers after one pass."""
        _ = self.layouts  # Their trials seed PyTorch's generator, so they must come first.
        backbone = self.fresh(training=True)
        with replaying(), AuxLosses() as aux:
            rows, _ = self.run(backbone, x.requires_grad_(), lengths)
            if rows[0].requires_grad:
                aux.backward(torch.cat(rows).sin())
        return [rows, gradients(backbone.parameters()), list(backbone.buffers())]

    @cached_property
    def trained(self) -> list[list[list[Tensor]]]:
        return [self.train_once(x.clone(), lengths) for x, _, lengths in self.batches()]

    def runs_longest(self, longest: int, windowed: bool) -> Iterator[float]:
        tokens = min(longest, _MOST_IN_PIECES if windowed else _MOST_AT_ONCE)
        x = self.x[:1].repeat(1, 1 + tokens // self.x.shape[1], 1)[:, : max(tokens, self.window)]
        cuts = range(self.long, tokens, self.long) if windowed else []
        yield 0.0 if self.in_pieces(self.backbone, x, cuts)[0][0].isfinite().all() else math.inf

    @torch.no_grad()
    def output_counts(self) -> Iterator[float]:
        for x, _, lengths in self.batches():
            rows, _ = self.run(self.backbone, x, lengths)
            yield relative_gap([lengths], [torch.tensor([len(row) for row in rows])])

    def unusual_layouts(self) -> Iterator[float]:
        """The trial passes that the declaration would skip must find only the usual layout."""
        backbone: Any = self.fresh(training=True)
        backbone.batch_first_dropout = False
        layouts = self._find_layouts(backbone, 4 * self.window)
        yield float(any(layout != Layout() for layout in layouts))

    def other_padding(self) -> Iterator[float]:
        for plain, (x, other, lengths) in zip(self.trained, self.batches(), strict=True):
            refilled = torch.where(mask_of(lengths, x.shape[1])[..., None], x, 3 * other)
            yield from map(relative_gap, plain, self.train_once(refilled, lengths))

    def more_padding(self) -> Iterator[float]:
        """Zeroed padding still counts in a mean, which shows only when there is more of it."""
        for plain, (x, other, lengths) in zip(self.trained, self.batches(), strict=True):
            longer = torch.cat([x, other[:, : self.window]], dim=1)
            yield from map(relative_gap, plain, self.train_once(longer, lengths))

    @torch.no_grad()
    def alone(self) -> Iterator[float]:
        for x, _, lengths in self.batches():
            alone = [self.outputs(self.fresh(), x[i : i + 1, :n])[0] for i, n in enumerate(lengths)]
            yield relative_gap(self.run(self.fresh(), x, lengths)[0], alone)

    def left_over(self) -> Iterator[float]:
        for x, other, _ in self.batches():
            used = self.fresh()
            self.outputs(used, other)
            yield relative_gap(self.outputs(self.fresh(), x), self.outputs(used, x))

    def look_ahead(self) -> Iterator[float]:
        """What follows a cut is changed, and then taken away, since its length tells too."""
        x, other = self.x[:1, : self.long], self.other[:1, : self.long]
        cuts = {-(-cut // self.stride) * self.stride for cut in (self.window, *_CUTS)}
        # A backbone that needs sequences whole need not take very short ones.
        shortest = 1 if self.backbone.carries_state else self.window

        def seeded(backbone: Backbone, values: Tensor) -> Tensor:
            torch.manual_seed(0)
            return self.outputs(backbone, values)[0]

        for backbone in self.modes:
            uncut = seeded(backbone, x)
            for cut in sorted(cut for cut in cuts if cut < self.long):
                seen = cut * len(uncut) // self.long
                changed = seeded(backbone, torch.cat([x[:, :cut], other[:, cut:]], dim=1))
                yield relative_gap([uncut[:seen]], [changed[:seen]])
                if cut >= shortest and backbone in self.repeatable_modes:
                    yield relative_gap([uncut[:seen]], [seeded(backbone, x[:, :cut])[:seen]])

    @torch.no_grad()
    def in_pieces(
        self, backbone: Backbone, x: Tensor, cuts: Sequence[int], state: State = None
    ) -> tuple[list[Tensor], State]:
        pieces = []
        for start, stop in pairwise([0, *(cut for cut in cuts if cut < x.shape[1]), x.shape[1]]):
            lengths = torch.full((len(x),), stop - start)
            rows, state = self.run(backbone, x[:, start:stop], lengths, state)
            pieces.append(rows)
        return [torch.cat(row) for row in zip(*pieces, strict=True)], state

    def windows(self) -> Iterator[float]:
        x = self.x[:2, : self.long]
        uneven = np.cumsum(-(-np.array(_PIECES) // self.stride) * self.stride).tolist()
        for backbone in self.repeatable_modes:
            uncut = self.outputs(backbone, x)
            for cuts in (range(self.window, self.long, self.window), uneven):
                yield relative_gap(uncut, self.in_pieces(backbone, x, cuts)[0])

    def zeros(self) -> Iterator[float]:
        x, other, _ = next(self.batches())
        cuts = range(self.window, x.shape[1], self.window)
        every = torch.ones(len(x), dtype=torch.bool)
        _, state = self.in_pieces(self.backbone, other, cuts)
        fresh, _ = self.in_pieces(self.backbone, x, cuts)
        yield relative_gap(fresh, self.in_pieces(self.backbone, x, cuts, reset(state, every))[0])

    @torch.no_grad()
    def lanes(self) -> Iterator[float]:
        """Sequences enter and leave lanes at different steps, as under `batching=stateful`."""
        window = self.window
        lengths = np.ceil(window * np.array([4, 1, 1.5, 2.5, 1, 3.5, 2])).astype(np.int64)
        tokens = torch.cat([self.x, self.other])[:, : 4 * window]
        rows = [tokens[number, :length] for number, length in enumerate(lengths)]
        corpus = Corpus(np.append(0, lengths.cumsum()), {"x": torch.cat(rows).numpy()})
        plan = Stateful(batch_size=3, window=window).plan(lengths)
        lanes = Lanes(plan.lanes)
        pieces = defaultdict(list)
        for step in plan:
            batch = collate(corpus, step)
            ys, state = self.run(self.backbone, batch["x"], batch.lengths, lanes.take(batch))
            lanes.keep(batch, state)
            for sequence, y in zip(step.sequence.tolist(), ys, strict=True):
                pieces[sequence].append(y)
        for sequence, row in enumerate(rows):
            alone, _ = self.in_pieces(self.backbone, row[None], range(window, len(row), window))
            yield relative_gap(alone, [torch.cat(pieces[sequence])])
