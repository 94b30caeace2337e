"""What the heads for the next event share: the likelihood, forecasts, and sampled futures."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.io.times import format_time
from seqexp.data.kinds import NextEvent
from seqexp.tasks.baselines.poisson import gaps_of, median_gap_and_last_mark, poisson, poisson_times
from seqexp.tasks.heads.head import TokenHead
from seqexp.tasks.heads.pointer import Pointer, recent_marks
from seqexp.tasks.heads.sampling import Continuation, choose
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.events import draw_rescaling
from seqexp.tasks.protocols import Baseline, Sampling
from seqexp.utils.randomness import derive

_QUANTILES = {"10%": 0.1, "50%": 0.5, "90%": 0.9}
_MARKS_SHOWN = 5
_LOG_RANGE = 40.0
"""Waits are sought within this many powers of e of the mean gap."""
_SAMPLED_EVENTS = 10
_MOST_TOKENS = 100_000
"""Samples of one history are drawn together, up to so many tokens in all."""


class EventHead(TokenHead):
    """Given the history, the next gap and the next mark are independent.

    A subclass gives the gap's distribution, from P numbers for each token. All times are float64,
    and in the data's unit.
    """

    predicts = NextEvent
    counted = "event"
    label_parts = ()
    optional_parts = ("pointer",)
    metrics = ("time_loss", "mark_loss", "accuracy", "mae", "true_loss")
    loss_name = "event likelihood"

    def __init__(self, target: NextEvent, size: int, gap_parameters: int, copy_from: int) -> None:
        super().__init__()
        self.target = target
        self.gap_head = nn.Linear(size, gap_parameters)
        self.mark_head = nn.Linear(size, len(target.marks)) if target.marks else None
        self.copy_from = copy_from if target.marks else 0
        self.pointer = Pointer(size, copy_from) if self.copy_from else None
        unit = target.date_unit
        self._unit_seconds = timedelta(**{unit: 1}).total_seconds() if unit else 1
        self._forecasting = False

    @abstractmethod
    def log_survival(self, parameters: Tensor, time: Tensor) -> Tensor:
        """(N,) log P(gap > time), from `parameters` (N, P)."""

    @abstractmethod
    def log_mass(self, parameters: Tensor, low: Tensor, width: Tensor) -> Tensor:
        """(N,) log P(low < gap < low + width), however small the width."""

    @abstractmethod
    def median(self, parameters: Tensor) -> Tensor:
        """(N,) the median gap, given that an event comes. It has the least absolute error."""

    @abstractmethod
    def draw_wait(self, parameters: Tensor, waited: Tensor, uniform: Tensor) -> Tensor:
        """(N,) further waits after `waited` without an event, from (N, 2) uniform numbers.

        A wait is infinite where no event ever comes.
        """

    def presented(self, corpus: Corpus) -> Corpus:
        """Add `recent` (N, K), the marks that the pointer may copy."""
        if self.pointer is None:
            return corpus
        recent = recent_marks(corpus, self.copy_from, len(self.target.marks))
        return replace(corpus, tokens=corpus.tokens | {"recent": recent})

    def _terms(self, y: Tensor, batch: Batch) -> dict[str, Tensor]:
        is_event = batch.real("event") > 0
        low, width = batch.real("low"), batch.real("width")
        parameters = self.gap_head(y).double()
        survival = self.log_survival(parameters, low)
        mass = self.log_mass(parameters, low, width)
        terms = {"parameters": parameters, "log_survival": survival, "log_mass": mass}
        terms["loss"] = terms["time_loss"] = -torch.where(is_event, mass - width.log(), survival)
        if self.mark_head is not None:
            mark = batch.real("mark")
            terms["marks"] = self.mark_head(y).float().log_softmax(dim=-1)
            losses = nn.functional.nll_loss(terms["marks"], mark, reduction="none")
            if self.pointer is not None:
                losses = -self.pointer.log_prob(y, batch.real("recent"), mark, -losses)
            terms["mark_loss"] = losses * is_event
            terms["loss"] = terms["time_loss"] + terms["mark_loss"]
        return terms

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self._terms(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        terms = self._terms(y, batch)
        terms["median"] = self.median(terms["parameters"])
        if self.pointer is not None:
            terms["marks"] = self.pointer.log_probs(y, batch.real("recent"), terms["marks"])
        if "marks" in terms:
            # Id 0 stands for the marks that training never saw, so it is never the answer.
            terms["best"] = 1 + terms["marks"][:, 1:].argmax(dim=-1)
        # Whole distributions for every token of a split would take much memory.
        return {name: v for name, v in terms.items() if v.ndim == 1 or self._forecasting}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        outputs = super().outputs(corpus, scores)
        errors = np.where(corpus.tokens["event"], np.abs(scores["median"] - gaps_of(corpus)), 0)
        outputs["absolute_error"] = corpus.by_sequence(errors).sums()
        if "best" in scores:
            right = (scores["best"] == corpus.tokens["mark"]) * corpus.tokens["event"]
            outputs["correct"] = corpus.by_sequence(right).sums().astype(np.int64)
            outputs["labelled"] = self.targets(corpus)
        if "true_loss" in corpus.sequences and "loss" in scores:
            outputs["true_loss"] = corpus.sequences["true_loss"]
        return outputs

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        outputs = self.outputs(corpus, poisson(self.target, train, corpus))
        outputs.pop("true_loss", None)
        name = "Poisson with Markov marks" if self.target.marks else "Poisson"
        return name, outputs

    def baselines(self, data: Data) -> Iterator[Baseline]:
        scores = median_gap_and_last_mark(self.target, data.splits["train"], data.splits["test"])
        yield Baseline("median gap, last mark" if self.target.marks else "median gap", scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        draw_rescaling(corpus, scores, poisson_times(self.target, corpus), folder / "rescaling.png")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """Quantiles of the wait from the end of each sequence, and its likeliest next marks."""
        self._forecasting = True
        try:
            scores = score()
        finally:
            self._forecasting = False
        last = corpus.offsets[1:] - 1
        parameters = self._tensor(scores["parameters"][last])
        waited = self._tensor(corpus.tokens["low"][last])
        waits = {name: self._quantile(parameters, waited, q) for name, q in _QUANTILES.items()}
        for index, until in enumerate(corpus.sequences["until"]):
            forecast: dict[str, Any] = {"after": self._format(until)}
            forecast["wait"] = {name: values[index] for name, values in waits.items()}
            if self.target.date_unit:
                forecast["unit"] = self.target.date_unit
            if self.target.marks:
                names, probs = self.target.marks, np.exp(scores["marks"][last[index]])
                ranked = 1 + np.argsort(-probs[1:], kind="stable")[:_MARKS_SHOWN]
                forecast["mark"] = names[ranked[0]]
                forecast["probabilities"] = {names[i]: float(probs[i]) for i in ranked}
            yield forecast

    @torch.no_grad()
    def _quantile(self, parameters: Tensor, waited: Tensor, level: float) -> list[float | None]:
        """The further wait within which the event comes with the probability `level`.

        It is None where the probability that no event ever comes is too great.
        """
        goal = self.log_survival(parameters, waited) + np.log1p(-level)
        scale = self.target.mean_gap

        def too_early(log_wait: Tensor) -> Tensor:
            return self.log_survival(parameters, waited + scale * log_wait.exp()) > goal

        bound = torch.full_like(goal, _LOG_RANGE)
        _, log_waits = bisect(too_early, -bound, bound, steps=40)
        return [scale * math.exp(log) if log < _LOG_RANGE else None for log in log_waits.tolist()]

    def sample_after(self, history: Corpus, sampling: Sampling) -> Iterator[dict[str, Any]]:
        sampling.refuse_text_options()
        length = sampling.max_length or _SAMPLED_EVENTS
        until = history.sequences["until"][0]
        seeds = [derive(sampling.seed, history.name(0), n) for n in range(sampling.count)]
        together = max(1, _MOST_TOKENS // (history.size + length))
        for first in range(0, sampling.count, together):
            generators = map(np.random.default_rng, seeds[first : first + together])
            uniform = np.stack([random.random((length, 3)) for random in generators])
            for waits, marks in zip(*self._futures(history, uniform, sampling), strict=True):
                waits = waits[np.isfinite(waits.cumsum())]
                times = list(map(self._format, until + self._unit_seconds * waits.cumsum()))
                future = {"after": self._format(until), "times": times, "waits": waits}
                if self.target.date_unit:
                    future["unit"] = self.target.date_unit
                if self.target.marks:
                    future["marks"] = [self.target.marks[mark] for mark in marks[: len(waits)]]
                yield future

    def _futures(
        self, history: Corpus, uniform: np.ndarray, sampling: Sampling
    ) -> tuple[np.ndarray, np.ndarray]:
        """(B, L) waits and marks from (B, L, 3) noise. A wait is infinite if no event comes."""
        target, tokens = self.target, history.tokens
        count, length, _ = uniform.shape
        # The tick was found as a difference, and its last digits would show in the times.
        tick = float(f"{tokens['width'][-1] * self._unit_seconds:.9g}") / self._unit_seconds
        previous = tokens["previous"][None].repeat(count, axis=0)
        known_marks = tokens["previous_mark"] if target.marks else np.zeros(history.size)
        previous_mark = known_marks[None].repeat(count, axis=0).astype(np.int64)
        recent = np.tile(tokens["recent"][-1] if self.pointer else [], (count, 1))
        waited = np.full(count, float(tokens["low"][-1]))
        waits, marks = np.zeros((count, length)), np.zeros((count, length), np.int64)
        run = Continuation(self.model_probe.task)
        for step, noise in enumerate(self._tensor(uniform).unbind(dim=1)):
            y = run(previous=self._tensor(previous), previous_mark=self._tensor(previous_mark))
            drawn = self.draw_wait(self.gap_head(y).double(), self._tensor(waited), noise[:, :2])
            # The model learned from gaps as the data's clock records them, so it gets such gaps.
            gaps = waited + drawn.cpu().numpy()
            gaps = np.where(gaps < target.tie, 0, np.round(gaps / tick) * tick).clip(waited)
            waits[:, step] = gaps - waited
            if self.mark_head is not None:
                log_probs = self.mark_head(y).double().log_softmax(dim=-1)
                if self.pointer is not None:
                    log_probs = self.pointer.log_probs(y, self._tensor(recent), log_probs)
                logits = log_probs[:, 1:] / sampling.temperature
                marks[:, step] = 1 + choose(logits, noise[:, 2]).cpu().numpy()

            log_gaps = np.log(np.where(np.isfinite(gaps), gaps, 0).clip(target.tie))
            previous = np.zeros((count, 1, 2), np.float32)
            previous[:, 0, 0] = (log_gaps - target.log_mean) / target.log_deviation
            previous_mark = marks[:, step, None].copy()
            recent = np.hstack([previous_mark, recent])[:, :-1]
            waited = np.zeros(count)
        return waits, marks

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.gap_head.weight.device)

    def _format(self, time: float) -> Any:
        return format_time(time, bool(self.target.date_unit))


def bisect(
    too_low: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Narrow each interval from `low` to `high` around the point where `too_low` turns false."""
    for _ in range(steps):
        middle = (low + high) / 2
        raise_low = too_low(middle)
        low, high = middle.where(raise_low, low), high.where(raise_low, middle)
    return low, high
